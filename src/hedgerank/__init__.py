"""A ranking stage for feeds and search pages."""

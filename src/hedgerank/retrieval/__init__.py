"""Candidates from the whole catalogue, and the numbers by which a model of events ranks them."""

"""The checks on a feed: what is refused before it can spoil a model."""

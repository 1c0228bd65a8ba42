"""The value model and the steps that turn signals into an order."""

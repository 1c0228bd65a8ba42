"""The HTTP service. `hedgerank.server.run.serve` starts it."""

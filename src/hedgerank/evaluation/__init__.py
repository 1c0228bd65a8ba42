"""Metrics, off-policy estimates and A/B analysis."""

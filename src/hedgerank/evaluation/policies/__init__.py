"""Comparing policies offline: what each would show, and what each would earn."""

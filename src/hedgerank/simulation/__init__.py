"""Simulated platforms whose truth is known."""

"""Timings and long statistical checks. Run each as ``python -m benchmarks.NAME``."""

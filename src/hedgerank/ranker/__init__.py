"""The multi-task deep and cross network."""

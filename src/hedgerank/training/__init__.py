"""The loop that learns a log one period at a time."""

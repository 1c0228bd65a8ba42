"""What `init` guesses from a log."""

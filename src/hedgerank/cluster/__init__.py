"""Training and scoring on a Ray cluster that the user names. None is ever started from here."""

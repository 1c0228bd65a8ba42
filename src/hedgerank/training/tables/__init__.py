"""The user and item tables: which are read, how they are checked, and what is kept."""

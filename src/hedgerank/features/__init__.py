"""From typed columns to the arrays that a network reads."""

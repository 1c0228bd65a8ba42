"""How the uplift estimates and their rule do on held-out rows."""

"""How the uncertainty estimates do on held-out rows."""

"""How a debias branch does on held-out rows."""

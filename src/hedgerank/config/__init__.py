"""The TOML schema."""

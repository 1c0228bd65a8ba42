"""The TOML schema: strict, with a class to a section."""

from hedgerank.config.root import Config

__all__ = ["Config"]

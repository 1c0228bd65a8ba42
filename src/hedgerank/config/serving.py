"""The config of the server."""

from hedgerank.schema import Table


class Serving(Table):
    """`[serving]`."""

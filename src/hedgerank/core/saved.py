"""The arrays in which a model is saved."""

from collections.abc import Mapping
from typing import Self

from hedgerank.core.arrays import Array


class SavedArrays(dict[str, Array]):
    """Arrays by path, such as ``network/tables/ranker/rows``. Each part names its own."""

    @classmethod
    def of(cls, parts: Mapping[str, Mapping[str, Array]]) -> Self:
        """The arrays of several parts, each under the name of its part."""
        return cls(
            (f"{prefix}/{name}", array)
            for prefix, arrays in parts.items()
            for name, array in arrays.items()
        )

    def under(self, prefix: str) -> Self:
        """The arrays of one part, by the names that it gave them."""
        start = f"{prefix}/"
        return type(self)(
            (path.removeprefix(start), array)
            for path, array in self.items()
            if path.startswith(start)
        )

    def writable(self) -> Self:
        """A copy that may be changed in place."""
        return type(self)((path, array.copy()) for path, array in self.items())

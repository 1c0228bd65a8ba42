"""The names of the fields that are read from a request."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hedgerank.core.errors import DataError
from hedgerank.io.header import loose


class FieldNames:
    """Tells the fields that are read from those that are ignored, and from near misses.

    Args:
        names: Every field that is read.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self._read = frozenset(self.names)
        self._by_loose_name = {loose(name): name for name in self.names}
        self._paths = {name: name.split(".") for name in self.names if "." in name}
        self.parents = frozenset(path[0] for path in self._paths.values())  # "props" of "props.x"

    def check(self, mappings: Sequence[Mapping[str, Any]]) -> set[str]:
        """Refuse a near miss, such as ``Duration_MS`` for ``duration_ms``: it was meant to count.

        A mapping that also has the right name is let through, as a file with both columns is.

        Args:
            mappings: The fields of candidates, or of a context.

        Returns:
            Every field that any of them has.
        """
        fields: set[str] = set().union(*mappings)
        misses = {
            field: meant
            for field in fields - self._read
            if (meant := self._by_loose_name.get(loose(str(field))))
        }
        for mapping in mappings if misses else ():
            for field in mapping:
                if field in misses and misses[field] not in mapping:
                    raise DataError(f'Field "{field!s:.80}": spell it "{misses[field]}".')
        return fields

    def unnested(self, mapping: Mapping[str, Any]) -> Mapping[str, Any]:
        """The fields, with ``{"props": {"price": 1}}`` also as ``props.price`` if that is read."""
        if self.parents.isdisjoint(mapping):
            return mapping
        found = {}
        for name, path in self._paths.items():
            value: Any = mapping
            for part in path:
                if value is None:  # every part of a null is null
                    continue
                if not isinstance(value, Mapping) or part not in value:
                    break
                value = value[part]
            else:
                found[name] = value
        return {**found, **mapping}

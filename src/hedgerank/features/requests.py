"""One request, as Python or JSON values, as `Rows`: what `Parser` does for a file."""

import struct
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache, reduce
from operator import iadd, itemgetter
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, absent_like, count, take
from hedgerank.core.errors import DataError
from hedgerank.core.keys import keys_of_columns, keys_of_values, text_of
from hedgerank.core.rows import Rows
from hedgerank.features.parsing import LARGEST, Parser, outside, tag_matrix
from hedgerank.io.chunks import parse_number, split_tags
from hedgerank.io.header import loose
from hedgerank.io.sources import open_sources

_LEFT_OUT = object()


class Request:
    """The values of a request by column. A candidate's own field overrides the context's."""

    def __init__(
        self, parser: Parser, user: Any, candidates: Sequence[Any], context: Mapping[str, Any]
    ) -> None:
        self._parser, log = parser, parser.config.log
        self._shared = ({log.user: user} if log.user else {}) | dict(context)
        if user is not None and log.user:
            self._shared[log.user] = user
        self._size = len(candidates)
        self._values: dict[str, Sequence[Any]] = {}  # only the columns that candidates mention
        self._gaps: dict[str, Array] = {}  # for each column, the candidates that leave it out
        self._dicts: Sequence[Mapping[str, Any]] = ()
        types = set(map(type, candidates))
        if types <= {str, int, float} and log.item:
            self._values[log.item] = candidates
        elif types == {dict}:
            self._dicts = candidates
        else:
            self._dicts = [self._as_dict(n, each) for n, each in enumerate(candidates)]

    def items(self) -> Sequence[Any]:
        """Each candidate's id as it was given, or its index if the model has no item column."""
        return self._values.get(self._parser.config.log.item or "", range(self._size))

    def rows(self, extra_keys: Sequence[str] = ()) -> Rows:
        """The request's columns. One that all candidates share has a single value."""
        parser = self._parser
        types = parser.types | dict.fromkeys(extra_keys, "key")
        scores = {str(column.source): column for column in parser.predictions}
        self._collect(names := [*map(parser.column, types), *scores])
        self._check_spelling(names)
        given = {name: values for name in types if (values := self._given(name)) is not None}
        keyed = [name for name in given if types[name] == "key"]
        try:
            rows = dict(zip(keyed, keys_of_columns([given[n] for n in keyed]), strict=True))
        except TypeError:
            rows = {name: self._convert(name, "key", given[name]) for name in keyed}
        rows |= {n: self._convert(n, types[n], v) for n, v in given.items() if n not in rows}
        for name, column in rows.items():
            if (gaps := self._gaps.get(parser.column(name))) is not None:
                column[gaps] = absent_like(column, 1)
        logged = {}
        for score in parser.predictions:
            source = str(score.source)
            logged[score.name] = self._convert(source, "number", self._given(source) or [])
            if fault := outside(score, logged[score.name], may_lack=False):
                raise DataError(f"candidates[{fault[0]}]: {fault[1]}")
        if max(count(rows), count(logged)) < self._size:  # the candidates share every field
            rows, logged = (take(each, np.zeros(self._size, int)) for each in (rows, logged))
        extra = {name: rows.pop(name) for name in extra_keys if name not in parser.types}
        return Rows(features=rows, scores=logged, extra=extra)

    def _as_dict(self, index: int, candidate: Any) -> Mapping[str, Any]:
        if isinstance(candidate, Mapping):
            return candidate
        if not (item := self._parser.config.log.item):
            raise DataError(f"candidates[{index}]: this model has no item ids, so give its fields.")
        return {item: candidate}

    def _collect(self, names: Sequence[str]) -> None:
        dicts = self._dicts
        if not dicts:
            return
        try:  # usually every candidate has the fields of the first, and no others
            present = [name for name in dict.fromkeys(names) if name in dicts[0]]
            flat: list[Any] = []
            if len(present) > 1:
                reduce(iadd, map(itemgetter(*present), dicts), flat)
            elif present:
                flat += map(itemgetter(*present), dicts)
            self._values = {name: flat[at :: len(present)] for at, name in enumerate(present)}
            if set(names) <= set(self._values) or set(map(len, dicts)) == {len(self._values)}:
                return
        except KeyError:
            self._values = {}
        for name in (set(names) - set(self._values)) & set().union(*dicts):
            default = self._shared.get(name, _LEFT_OUT)
            values = [each.get(name, default) for each in dicts]
            self._values[name] = [None if value is _LEFT_OUT else value for value in values]
            if len(gaps := np.flatnonzero([value is _LEFT_OUT for value in values])):
                self._gaps[name] = gaps

    def _check_spelling(self, names: Sequence[str]) -> None:
        """Other fields are ignored, but one that is nearly a feature's name was meant to count."""
        fields = {*self._shared, *(self._dicts[0] if self._dicts else ())}
        for field in fields.difference(names):
            meant = _loosely(tuple(names)).get(loose(str(field)))
            if meant and meant not in fields:
                raise DataError(f'Field "{field}": spell it "{meant}".')

    def _given(self, name: str) -> Sequence[Any] | None:
        column, optional = self._parser.column(name), name in self._parser.described
        if column in self._values and (optional or column not in self._gaps):
            return self._values[column]
        if column in self._shared:
            return [self._shared[column]]
        if optional:
            return None
        place = f"candidates[{self._gaps[column][0]}]" if column in self._gaps else "The request"
        raise DataError(
            f'{place} has no "{column}". Give it in each candidate or in the context; '
            "null means unknown."
        )

    def _convert(self, name: str, kind: str, values: Sequence[Any]) -> Array:
        try:
            return self._converted(name, kind, values)
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f'Field "{self._parser.column(name)}": {error}') from None

    def _converted(self, name: str, kind: str, values: Sequence[Any]) -> Array:
        parser = self._parser
        if kind == "key":
            return keys_of_values(values)
        if kind == "number":
            return np.maximum(np.minimum(_numbers(values), LARGEST), -LARGEST)
        if kind == "tags":
            lists = [_tags(value)[: parser.config.features.max_tags] for value in values]
            keys = keys_of_values([tag for tags in lists for tag in tags])
            return tag_matrix(keys, np.fromiter(map(len, lists), np.int64))
        texts = [v.isoformat() if isinstance(v, date) else text_of(v).strip() for v in values]
        if kind == "text" and parser.text:
            return parser.text.encode(texts)
        frame = pl.DataFrame({parser.column(name): texts})
        return parser.attributes(next(open_sources(frame)[0].chunks(rows=len(texts))), [name])[name]


@lru_cache(32)
def _loosely(names: tuple[str, ...]) -> dict[str, str]:
    return {loose(name): name for name in names}


def _numbers(values: Sequence[Any]) -> Array:
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except struct.error:
        if set(map(type, values)) <= {float, int, type(None)}:
            return np.fromiter(values, np.float64, len(values))
        return np.array([parse_number(text_of(value)) for value in values])


def _tags(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple | np.ndarray):
        return [tag for tag in value if tag is not None and tag != ""]
    return split_tags(text_of(value))

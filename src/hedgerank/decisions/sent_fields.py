"""The fields that clients sent, as the features and outcomes that a model's config names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns, absent_like, stacked
from hedgerank.core.errors import ConfigError, HedgerankError
from hedgerank.core.keys import Keys, keys_of
from hedgerank.core.rows import Rows
from hedgerank.decisions.json_columns import JsonField
from hedgerank.features.catalogue import ids_of
from hedgerank.features.parsing import Parser
from hedgerank.features.values import Conversion, feature_conversion, field_conversion
from hedgerank.io.chunks import Chunk
from hedgerank.io.expressions import Use, parse_expression
from hedgerank.io.sources import open_sources
from hedgerank.policy.fields import CandidateField

# The server knows these itself, whatever columns a config names for them.
KNOWN_TO_SERVER = ("shown", "propensity", "position")

_REFUSALS = (HedgerankError, TypeError, ValueError, OverflowError)


def inputs_of(column: LogColumn) -> dict[str, Use]:
    """The fields that a label or a reward is made of, and how it reads each."""
    if not isinstance(column.source, str):
        return {}
    try:
        return dict(parse_expression(column.source).inputs)
    except ConfigError:  # a name such as "is click"
        return {column.source: "number"}


def tolerantly(convert: Callable[[slice], Array], part: slice, blank: Array) -> Array:
    """What `convert` makes of some rows, with `blank` for each that it refuses.

    A log outlives the config that checked its values, and one bad value must not block all updates.
    """
    try:
        return convert(part)
    except _REFUSALS:
        if part.stop - part.start < 2:
            return blank
    middle = (part.start + part.stop) // 2
    halves = slice(part.start, middle), slice(middle, part.stop)
    return stacked([tolerantly(convert, half, blank) for half in halves])


def converted(field: JsonField, conversion: Conversion, *, optional: bool) -> Array:
    """A field's column. A row that leaves it out is absent if it is optional, and else unknown."""
    if field.dense:
        with suppress(*_REFUSALS):
            return conversion.function(field.values)
    field, unknown = field.compacted(), conversion.function([None])
    values = field.values or [None]
    column = tolerantly(
        lambda part: conversion.function(values[part]), slice(0, len(values)), unknown
    )
    if not field.given.all():
        column = stacked([column, absent_like(column, 1) if optional else unknown])
    return column[field.index]


@dataclass(frozen=True)
class SentFields:
    """Some rows of requests, feedback or events. A value that cannot be read is unknown."""

    parser: Parser
    size: int
    values_of: Callable[[str], JsonField]  # by the name of a field
    # For each row, the numbers and times that its request was scored with, given or looked up.
    served: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of_mappings(cls, parser: Parser, rows: Sequence[Mapping[str, Any]]) -> Self:
        """From a dict for each row."""
        return cls(parser, len(rows), partial(JsonField.in_mappings, rows))

    def rows(self, times: Array, fields: Sequence[CandidateField] = ()) -> Rows:
        """All that scoring reads, and in `extra` the fields that a policy reads."""
        parser = self.parser
        return Rows(
            features=self.features(parser.types),
            scores={c.name: self.values_of(str(c.source)).numbers() for c in parser.predictions},
            extra=self._extra(fields),
            time=times if parser.config.log.time else None,
        )

    def features(self, names: Iterable[str]) -> Columns:
        """Some of the parser's features. What the rows leave out is still to be looked up."""
        parser, features = self.parser, {}
        for name in names:
            column, optional = parser.column(name), name in parser.described
            values = self.values_of(column)
            if optional and not (values.values and values.given.any()):
                continue
            if parser.types[name] == "time" and column in self.served:  # as it was read back then
                features[name] = np.where(values.given, self.served[column], np.inf)
            else:
                conversion = feature_conversion(parser, name)
                features[name] = converted(values, conversion, optional=optional)
        return features

    def keys(self, name: str, otherwise: Keys | np.uint64) -> Keys:
        """The keys of a field that holds ids, with others where it is left out."""
        values = self.values_of(name)
        return np.where(
            values.given, keys_of(values.texts(), self.parser.matching(name)), otherwise
        )

    def item_ids(self) -> pl.DataFrame | None:
        """The items as they were sent, by which a catalogue names them."""
        item = self.parser.config.log.item
        return ids_of(self.values_of(item).texts(), typed=False) if item else None

    def has_all(self, names: Iterable[str]) -> Array:
        """Which rows have every one of some fields, be it null."""
        return np.all([np.ones(self.size, bool), *(self.values_of(n).given for n in names)], axis=0)

    def fail(self, condition: str) -> Array:
        """Which rows a SQL condition leaves out. One that lacks any of its columns is kept."""
        inputs = dict(parse_expression(condition).inputs)
        holds = self._evaluated(inputs, lambda chunk: chunk.satisfies(condition).astype(float))
        return self.has_all(inputs) & (holds != 1)

    def names(self, name: str) -> Array:
        """A field that holds text to print, as its first bytes."""
        texts = self.values_of(name).texts().fill_null("")
        return texts.cast(pl.Binary).to_numpy().astype("S48")

    def numbers(self, column: LogColumn) -> Array:
        """A constant, a field or an expression, with NaN where unknown. It may be out of range."""
        if not isinstance(source := column.source, str):
            return np.full(self.size, float(source))
        values = self._numbers(source)  # "is-click" may be the name of a field
        if (inputs := inputs_of(column)).keys() == {source}:
            return values
        computed = self._evaluated(inputs, lambda chunk: chunk.numbers(source))
        return np.where(np.isnan(computed), values, computed)

    def _extra(self, fields: Sequence[CandidateField]) -> Columns:
        given = {each: self.values_of(each.name) for each in fields}
        return {
            each.label: converted(
                values, field_conversion(self.parser, each), optional=each.optional
            )
            for each, values in given.items()
            if values.given.any() or not each.optional
        }

    def _numbers(self, name: str) -> Array:
        numbers, served = self.values_of(name).numbers(), self.served.get(name)
        return numbers if served is None else np.where(np.isnan(numbers), served, numbers)

    def _input(self, name: str, use: Use) -> pl.Series:
        if use == "number":
            return pl.Series(self._numbers(name), nan_to_null=True)
        if name in self.served:
            return pl.Series(self.served[name], nan_to_null=True)
        return self.values_of(name).texts()

    def _evaluated(self, inputs: Mapping[str, Use], compute: Callable[[Chunk], Array]) -> Array:
        options = self.parser.config.log.unfiltered_options
        columns = {name: self._input(name, use) for name, use in inputs.items()}
        frame = pl.DataFrame(columns or {"row": np.arange(self.size)})

        def evaluate(part: slice) -> Array:
            (source,) = open_sources(frame[part], options)
            return compute(next(source.chunks(rows=self.size)))

        return tolerantly(evaluate, slice(0, self.size), np.array([np.nan]))

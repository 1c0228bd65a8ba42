"""Joined requests as the rows that training and evaluation read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns, absent_like, stacked
from hedgerank.core.errors import ConfigError, HedgerankError
from hedgerank.core.keys import keys_of
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.json_columns import JsonField
from hedgerank.features.parsing import Parser, valid
from hedgerank.features.values import Conversion, feature_conversion, field_conversion
from hedgerank.io.expressions import Use, parse_expression
from hedgerank.io.sources import open_sources
from hedgerank.policy.fields import CandidateField

# The server knows these itself, whatever columns a config names for them.
KNOWN_TO_SERVER = ("shown", "propensity", "position")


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
    except HedgerankError, TypeError, ValueError, OverflowError:
        if part.stop - part.start < 2:
            return blank
    middle = (part.start + part.stop) // 2
    halves = slice(part.start, middle), slice(middle, part.stop)
    return stacked([tolerantly(convert, half, blank) for half in halves])


def converted(field: JsonField, conversion: Conversion, *, optional: bool) -> Array:
    """A field's column. A row that leaves it out is absent if it is optional, and else unknown."""
    field, unknown = field.compacted(), conversion.function([None])
    values = field.values or [None]
    column = tolerantly(
        lambda part: conversion.function(values[part]), slice(0, len(values)), unknown
    )
    if not field.given.all():
        column = stacked([column, absent_like(column, 1) if optional else unknown])
    return column[field.index]


class JoinedRows:
    """Reads joined requests as a parser's config says. Methods take the numbers of candidates.

    Attributes:
        known: How many values of each label or reward were read.
        invalid: How many were left out, as they are out of range.
    """

    def __init__(self, parser: Parser, joined: Joined) -> None:
        self._parser, self._joined = parser, joined
        self._candidates = {each.name: each.to_numpy() for each in joined.candidates}
        self._owners = self._candidates["request"]
        self.known, self.invalid = Counter[LogColumn](), Counter[LogColumn]()

    def news(self) -> Iterator[LoggedRows]:
        """The rows that are newly known to have been seen, or to be evidence for uplift."""
        seen = self._candidates["seen"] & ~self._candidates["was_seen"]
        in_trial = self._in_trial() & ~self._in_trial(learned=True)
        if len(which := np.flatnonzero(seen | in_trial)):
            yield self._logged(which, seen[which], in_trial[which])

    def corrections(self, latest: int | None = None) -> Iterator[LoggedRows]:
        """The learned rows whose labels have changed since, or have become known.

        Args:
            latest: Date each by its feedback, so that it is learned among the rows of that time,
                but no later than this. By default it has its request's time.
        """
        which = np.flatnonzero(self._candidates["was_seen"] & ~self._candidates["withheld"])
        tasks = [column for column in self._parser.outcomes if column.target == "labels"]
        if not (len(which) and tasks):
            return
        before = {c.name: self._outcome(c, which, learned=True) for c in tasks}
        now = {c.name: self._outcome(c, which) for c in tasks}
        # A label that has been taken back stays as it was learned.
        now = {name: np.where(np.isnan(each), before[name], each) for name, each in now.items()}
        changes = [(now[name] != before[name]) & ~np.isnan(now[name]) for name in now]
        if not (changed := np.any(changes, axis=0)).any():
            return
        which, no = which[changed], np.zeros(changed.sum(), bool)
        rows = self._logged(which, no, no)
        if latest is not None and rows.time is not None:
            arrivals = self._joined.last_feedback()[self._owners[which]]
            rows = replace(rows, time=np.minimum(arrivals, latest))
        yield replace(
            rows,
            labels={name: each[changed] for name, each in now.items()},
            learned_labels={name: each[changed] for name, each in before.items()},
        )

    def of_items(self, column: LogColumn, which: Array) -> Array:
        """An outcome by what was reported of each candidate itself, whatever its page earned."""
        return self._outcome(column, which, pages=False)

    def rows(self, which: Array, fields: Sequence[CandidateField] = ()) -> Rows:
        """Candidates without outcomes, and with the fields that a policy reads in `extra`.

        What their requests left out is still to be looked up.
        """
        parser, joined, features = self._parser, self._joined, {}
        for name, kind in parser.types.items():
            column, optional = parser.column(name), name in parser.described
            field = joined.given(column).take(which)
            if optional and not field.given.any():
                continue
            if kind == "time" and column in joined.numbers:  # clients spell times in many ways
                features[name] = np.where(field.given, joined.numbers[column][which], np.inf)
            else:
                conversion = feature_conversion(parser, name)
                features[name] = converted(field, conversion, optional=optional)
        scores = {
            column.name: joined.given(str(column.source)).take(which).numbers()
            for column in parser.predictions
        }
        times = joined.requests["time"].to_numpy()[self._owners[which]]
        return Rows(
            features=features,
            scores=scores,
            extra=self._extra(which, fields),
            time=times if parser.config.log.time else None,
        )

    def _extra(self, which: Array, fields: Sequence[CandidateField]) -> Columns:
        given = {field: self._joined.given(field.name).take(which) for field in fields}
        return {
            field.label: converted(
                values, field_conversion(self._parser, field), optional=field.optional
            )
            for field, values in given.items()
            if values.given.any() or not field.optional
        }

    @cached_property
    def _request_keys(self) -> Array:
        matching = self._parser.matching(self._parser.config.log.request or "request_id")
        return keys_of(self._joined.requests["request"], matching)

    def _in_trial(self, *, learned: bool = False) -> Array:
        """A flipped decision is evidence once its page's reward is known, if the page was fair."""
        requests = self._joined.requests
        unfair = (requests["shuffled"] | requests["repeated"]).to_numpy()
        fair = self._joined.has_page(learned=learned) & ~unfair
        return fair[self._owners] & (self._candidates["propensity"] > 0)

    def _logged(self, which: Array, seen: Array, in_trial: Array) -> LoggedRows:
        values = {c: self._values(c, which, seen, in_trial) for c in self._parser.outcomes}
        requests = self._request_keys[self._owners[which]]
        rows = self._parser.logged_rows(self.rows(which), values, seen, requests)
        return replace(rows, served=np.ones(len(which), bool))

    def _values(self, column: LogColumn, which: Array, seen: Array, in_trial: Array) -> Array:
        joined, name = self._joined, str(column.source)
        if column.target == "shown":
            return 1.0 - self._candidates["withheld"][which]
        if column.target == "propensity":
            return np.where(in_trial, self._candidates["propensity"][which], 1.0)
        if column.target == "position":
            place = np.fmax(0, self._candidates["returned_at"][which])
            for field in (name, "position"):
                reported = joined.reported(field).take(which).numbers()
                place = np.where(reported >= 0, reported, place)
            return place
        if column.domain == "name":
            return (
                joined.given(name)
                .take(which)
                .texts()
                .fill_null("")
                .cast(pl.Binary)
                .to_numpy()
                .astype("S48")
            )
        if column.domain == "key":  # with no unit of its own, a row belongs to its request
            field = joined.given(name).take(which)
            keys = keys_of(field.texts(), self._parser.matching(name))
            return np.where(field.given, keys, self._request_keys[self._owners[which]])
        values = self._outcome(column, which, count=True)
        if column.target in ("labels", "rewards"):
            return np.where(seen if column.target == "labels" else in_trial, values, np.nan)
        return np.nan_to_num(values, nan=1.0) if column.target == "weight" else values

    def _outcome(
        self,
        column: LogColumn,
        which: Array,
        *,
        learned: bool = False,
        count: bool = False,
        pages: bool = True,
    ) -> Array:
        """A field or an expression, with NaN where it is unknown or out of range."""
        if not isinstance(source := column.source, str):
            return np.full(len(which), float(source))

        def field(name: str) -> JsonField:
            known = self._joined.given(name).take(which)
            if pages:
                page = self._joined.page(name, learned=learned).take(self._owners[which])
                known = known.overridden_by(page)
            if column.target == "rewards":  # of the whole page
                return known
            return known.overridden_by(self._joined.reported(name, learned=learned).take(which))

        def series(name: str, use: Use) -> pl.Series:
            given, served = field(name), self._joined.numbers.get(name)
            if served is None:
                return (
                    pl.Series(given.numbers(), nan_to_null=True)
                    if use == "number"
                    else given.texts()
                )
            numbers = given.numbers() if use == "number" else np.full(len(which), np.nan)
            numbers = np.where(np.isnan(numbers), served[which], numbers)
            return pl.Series(numbers, nan_to_null=True)

        values = series(source, "number").to_numpy()  # "is-click" may be the name of a field
        if (inputs := inputs_of(column)).keys() != {source}:
            frame = pl.DataFrame({name: series(name, use) for name, use in inputs.items()})
            computed = self._evaluated(source, frame, len(which))
            values = np.where(np.isnan(computed), values, computed)
        good = valid(column, values)
        if count:
            self.known[column] += int(good.sum())
            self.invalid[column] += int((~good & ~np.isnan(values)).sum())
        return np.where(good, values, np.nan)

    def _evaluated(self, expression: str, frame: pl.DataFrame, size: int) -> Array:
        options = self._parser.config.log.unfiltered_options
        frame = frame if frame.width else pl.DataFrame({"row": np.arange(size)})

        def evaluate(part: slice) -> Array:
            (source,) = open_sources(frame[part], options)
            return next(source.chunks(rows=size)).numbers(expression)

        return tolerantly(evaluate, slice(0, size), np.array([np.nan]))

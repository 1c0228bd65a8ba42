"""One request, as Python or JSON values, as `Rows`: what `Parser` does for a file.

The work follows the size of the request. A value of the context is converted once, and stays a
column of one value unless a candidate overrides it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd, itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import UNSET

from hedgerank.core.arrays import Array, Columns, absent_like, take
from hedgerank.core.errors import DataError
from hedgerank.core.rows import Rows
from hedgerank.features.field_names import FieldNames
from hedgerank.features.fields import overlaid
from hedgerank.features.parsing import Parser, outside
from hedgerank.features.values import (
    Conversion,
    as_numbers,
    convert,
    feature_conversion,
    field_conversion,
)
from hedgerank.policy.fields import CandidateField

# A list of ids and mappings, or equally long columns in which UNSET marks a value that is left out.
RawCandidates = Sequence[Any] | Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Request:
    """One parsed request."""

    items: Sequence[Any]  # each candidate's id as it was given, or its index if there are no ids
    rows: Rows  # a column that all candidates share has a single value


class _Reading(NamedTuple):
    """How one field of a request becomes one column of its rows."""

    field: str
    target: Literal["features", "scores", "extra"]
    name: str
    conversion: Conversion
    optional: bool


class RequestParser:
    """Parses the requests for one model and policy. Threads may share it.

    Args:
        parser: The model's parser.
        fields: What the policy reads besides the features.
    """

    def __init__(self, parser: Parser, fields: Sequence[CandidateField] = ()) -> None:
        self._user, self._item = parser.config.log.user, parser.config.log.item
        self._predictions = parser.predictions
        self._readings = [
            *(
                _Reading(
                    parser.column(name),
                    "features",
                    name,
                    feature_conversion(parser, name),
                    name in parser.described,
                )
                for name in parser.types
            ),
            *(
                _Reading(str(score.source), "scores", score.name, as_numbers, False)
                for score in parser.predictions
            ),
            *(
                _Reading(f.name, "extra", f.label, field_conversion(parser, f), f.optional)
                for f in fields
            ),
        ]
        self.field_names = FieldNames(reading.field for reading in self._readings)

    def parse(
        self,
        user: Any,
        candidates: RawCandidates,
        context: Mapping[str, Any] | None = None,
        time: int | None = None,
    ) -> Request:
        """Parse a request, or raise a DataError that names the field at fault.

        Args:
            user: The user's id, or None.
            candidates: At least one. A candidate's own field overrides the context's.
            context: The fields that the candidates share.
            time: When it is ranked, in epoch milliseconds.
        """
        shared = self._shared(user, context)
        if isinstance(candidates, Mapping):
            own, size = candidates, len(next(iter(candidates.values())))
        else:
            own, size = self._columns(candidates), len(candidates)
        items = own.get(self._item or "", range(size))
        parsed: dict[str, Columns] = {"features": {}, "scores": {}, "extra": {}}
        for field, target, name, conversion, optional in self._readings:
            if (values := own.get(field)) is not None:
                try:
                    parsed[target][name] = conversion(values)
                except TypeError, ValueError, OverflowError:  # a gap, or else a bad value
                    default = shared.get(field, UNSET)
                    for row, value in enumerate(() if optional or field in shared else values):
                        if value is UNSET:
                            raise lacking(f"candidates[{row}]", field) from None
                    parsed[target][name] = with_gaps(conversion, field, values, default)
                    if field == self._item:
                        items = [default if item is UNSET else item for item in items]
            elif field in shared:
                parsed[target][name] = convert(conversion, field, [shared[field]])
            elif not optional:
                raise lacking("The request", field)
        for score in self._predictions:
            if fault := outside(score, parsed["scores"][score.name], may_lack=False):
                raise DataError(f"candidates[{fault[0]}]: {fault[1]}")
        features, scores, extra = parsed.values()
        if self._item not in own:  # the candidates may share every feature
            features, scores = _one_for_each(features, size), _one_for_each(scores, size)
        times = None if time is None else np.array([time], np.int64)
        return Request(items, Rows(features=features, scores=scores, extra=extra, time=times))

    def _shared(self, user: Any, context: Mapping[str, Any] | None) -> dict[str, Any]:
        shared = {}
        if context:
            self.field_names.check([context])
            shared.update(self.field_names.unnested(context))
        if self._user and (user is not None or self._user not in shared):
            shared[self._user] = user
        return shared

    def _columns(self, candidates: Sequence[Any]) -> Mapping[str, Sequence[Any]]:
        """The values of each field that any candidate has, with UNSET for those that lack it."""
        names, types = self.field_names, set(map(type, candidates))
        if self._item and types <= {str, int, float}:
            return {self._item: candidates}
        if types != {dict}:
            candidates = [self._as_dict(index, each) for index, each in enumerate(candidates)]
        # Usually every candidate has the fields of the first, and no others.
        columns = _transposed(candidates, [name for name in names.names if name in candidates[0]])
        if columns and sum(map(len, candidates)) == len(columns) * len(candidates):
            return columns
        given = names.check(candidates)
        if not names.parents.isdisjoint(given):
            candidates = [names.unnested(each) for each in candidates]
            given = set().union(*candidates)
        others = [name for name in names.names if name in given and name not in columns]
        return columns | {name: [each.get(name, UNSET) for each in candidates] for name in others}

    def _as_dict(self, index: int, candidate: Any) -> dict[str, Any]:
        if isinstance(candidate, Mapping):
            return dict(candidate)
        if not self._item:
            raise DataError(f"candidates[{index}]: this model has no item ids, so give its fields.")
        return {self._item: candidate}


def lacking(who: str, field: str) -> DataError:
    """The error for a field that is needed and is not there."""
    return DataError(
        f'{who} has no "{field}". Give it in each candidate or in the context; null means unknown.'
    )


def _transposed(dicts: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, list[Any]]:
    """The values under each name, or nothing unless every dict has every name."""
    try:
        if len(names) < 2:
            return {name: list(map(itemgetter(name), dicts)) for name in names}
        cells: list[Any] = reduce(iadd, map(itemgetter(*names), dicts), [])
    except KeyError:
        return {}
    return {name: cells[place :: len(names)] for place, name in enumerate(names)}


def with_gaps(conversion: Conversion, field: str, values: Sequence[Any], shared: Any) -> Array:
    """The column of a field that some candidates leave out.

    Args:
        conversion: How to read it.
        field: Its name, for messages.
        values: With UNSET for those that leave it out.
        shared: What they take in its place. If that is UNSET too, they are to be looked up.
    """
    gives = np.array([value is not UNSET for value in values])
    given = convert(conversion, field, [value for value in values if value is not UNSET] or [None])
    if gives.all():
        return given
    default = absent_like(given, 1) if shared is UNSET else convert(conversion, field, [shared])
    return overlaid(default.repeat(len(values), axis=0), gives, given)


def _one_for_each(columns: Columns, size: int) -> Columns:
    """The columns, repeated if they all have a single value, so that they tell the size."""
    if any(len(column) == size for column in columns.values()):
        return columns
    return take(columns, np.zeros(size, np.int64))

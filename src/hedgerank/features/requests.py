"""One request, as Python or JSON values, as `Rows`: what `Parser` does for a file.

The work follows the size of the request. A value of the context is converted once, and stays a
column of one value unless a candidate overrides it.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import UNSET

from hedgerank.core.arrays import Array, Columns, absent_like, take
from hedgerank.core.errors import DataError
from hedgerank.core.rows import Rows
from hedgerank.features.cells import CellReader
from hedgerank.features.field_names import FieldNames
from hedgerank.features.fields import overlaid
from hedgerank.features.log_columns import outside
from hedgerank.features.parsing import Parser
from hedgerank.features.values import (
    NUMBERS,
    Conversion,
    convert,
    feature_conversion,
    field_conversion,
)
from hedgerank.policy.fields import CandidateField

MAX_SHARED_TEXT = 4096  # characters; a text function may copy the text for every candidate

type _Fields = Mapping[str, Sequence[Any]]  # equally long; UNSET marks a value that is left out
type RawCandidates = Sequence[Any] | _Fields  # a list holds ids and mappings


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


class _UniformDicts(Mapping[str, Sequence[Any]]):
    """Dicts that all have the same keys, as columns that are made when they are asked for."""

    def __init__(self, dicts: Sequence[dict[str, Any]]) -> None:
        self._dicts = dicts

    def __getitem__(self, field: str) -> list[Any]:
        return list(map(itemgetter(field), self._dicts))

    def __contains__(self, field: object) -> bool:
        return field in self._dicts[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dicts[0])

    def __len__(self) -> int:
        return len(self._dicts[0])


class RequestParser:
    """Parses the requests for one model and policy. Threads may share it.

    Args:
        parser: The model's parser.
        fields: What the policy reads besides the features.
    """

    def __init__(self, parser: Parser, fields: Sequence[CandidateField] = ()) -> None:
        self._user, self._item = parser.config.log.user, parser.config.log.item
        self._predictions = parser.predictions
        self._texts = [field.name for field in fields if field.use == "text"]
        self._readings = list(_readings(parser, fields))
        self.field_names = FieldNames(reading.field for reading in self._readings)
        self._cells = CellReader(_cell_types(self._readings))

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
            own, converted = candidates, self._cells.read_columns(candidates)
            size = len(next(iter(candidates.values())))
        else:
            (own, converted), size = self._columns(candidates), len(candidates)
        items = own.get(self._item or "", range(size))
        if self._item and self._item in own and self._item not in converted:
            items = [shared.get(self._item) if item is UNSET else item for item in items]
        for field, column in self._cells.read_dicts([shared]).items():
            if field not in own:
                converted[field] = column
        parsed: dict[str, Columns] = {"features": {}, "scores": {}, "extra": {}}
        for field, target, name, conversion, optional in self._readings:
            if field in converted:
                parsed[target][name] = converted[field]
            elif field in own:
                default = shared.get(field, UNSET)
                parsed[target][name] = _column(conversion, field, own[field], default, optional)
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
        shared: dict[str, Any] = {}
        if context:
            self.field_names.check([context])
            shared.update(self.field_names.unnested(context))
        if self._user and (user is not None or self._user not in shared):
            shared[self._user] = user
        for field in self._texts:
            if len(str(shared.get(field))) > MAX_SHARED_TEXT:
                raise DataError(
                    f'Field "{field}": a text in the context that the policy reads may have at '
                    f"most {MAX_SHARED_TEXT:,} characters."
                )
        return shared

    def _columns(self, candidates: Sequence[Any]) -> tuple[_Fields, Columns]:
        """The values of each field that any candidate has, with UNSET for those that lack it, and
        the columns of the fields that have only usual values."""
        names, types = self.field_names, set(map(type, candidates))
        if self._item and types <= {str, int, float}:
            return (ids := {self._item: candidates}), self._cells.read_columns(ids)
        if types != {dict}:
            candidates = [self._as_dict(index, each) for index, each in enumerate(candidates)]
        if (converted := self._read_uniform(candidates)) is not None:
            return _UniformDicts(candidates), converted
        given = names.check(candidates)
        if not names.parents.isdisjoint(given):
            candidates = [names.unnested(each) for each in candidates]
            given = set().union(*candidates)
        own = {n: [each.get(n, UNSET) for each in candidates] for n in names.names if n in given}
        return own, self._cells.read_columns(own)

    def _read_uniform(self, dicts: Sequence[dict[str, Any]]) -> Columns | None:
        """What `CellReader` gives, if the dicts all have the same keys, as they usually do."""
        first, names = dicts[0], self.field_names
        if sum(map(len, dicts)) != len(first) * len(dicts) or not names.parents.isdisjoint(first):
            return None
        try:
            converted = self._cells.read_dicts(dicts)
            if len(converted) < len(first):
                others = itemgetter(*(field for field in first if field not in converted))
                deque(map(others, dicts), maxlen=0)
                names.check([first])
        except KeyError:
            return None
        return converted

    def _as_dict(self, index: int, candidate: Any) -> dict[str, Any]:
        if isinstance(candidate, Mapping):
            return dict(candidate)
        if not self._item:
            raise DataError(f"candidates[{index}]: this model has no item ids, so give its fields.")
        return {self._item: candidate}


def _readings(parser: Parser, fields: Sequence[CandidateField]) -> Iterator[_Reading]:
    for name in parser.types:
        conversion = feature_conversion(parser, name)
        yield _Reading(parser.column(name), "features", name, conversion, name in parser.described)
    for score in parser.predictions:
        yield _Reading(str(score.source), "scores", score.name, NUMBERS, False)
    for field in fields:
        conversion = field_conversion(parser, field)
        yield _Reading(field.name, "extra", field.label, conversion, field.optional)


def _cell_types(readings: Sequence[_Reading]) -> dict[str, int]:
    """The type of each field that is read in only one way, as single keys or as numbers."""
    types = {each.field: each.conversion.cell_type for each in readings}
    mixed = {each.field for each in readings if each.conversion.cell_type != types[each.field]}
    return {name: each for name, each in types.items() if each is not None and name not in mixed}


def lacking(who: str, field: str) -> DataError:
    """The error for a field that is needed and is not there."""
    return DataError(
        f'{who} has no "{field}". Give it in each candidate or in the context; null means unknown.'
    )


def _column(
    conversion: Conversion, field: str, values: Sequence[Any], shared: Any, optional: bool
) -> Array:
    """The column of a field that the candidates give, or that some of them do."""
    try:
        return conversion.function(values)
    except TypeError, ValueError, OverflowError:  # a gap, or else a bad value
        for row, value in enumerate(() if optional or shared is not UNSET else values):
            if value is UNSET:
                raise lacking(f"candidates[{row}]", field) from None
        return _with_gaps(conversion, field, values, shared)


def _with_gaps(conversion: Conversion, field: str, values: Sequence[Any], shared: Any) -> Array:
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

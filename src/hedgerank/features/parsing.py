"""Chunks of a file or frame as `Rows`, checked against the config."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.keys import MISSING, Keys, Matching, keys_of
from hedgerank.core.rows import LoggedRows, Rows, Trial
from hedgerank.features.catalogue import ids_of
from hedgerank.features.log_columns import (
    columns_read,
    outcome_columns,
    outside,
    prediction_columns,
    require_columns,
)
from hedgerank.features.trial_checks import first_impossible_row
from hedgerank.features.vectors import Projection
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.sources import Source

if TYPE_CHECKING:
    from hedgerank.features.text import TextEncoder

Type = Literal["key", "number", "tags", "text", "vector", "time"]

CREATED = "item.created"  # the feature that says when the item appeared, in epoch milliseconds
LARGEST = 1e300  # numbers are clipped to this, so that infinity can mean "left out"
_ID_NAME = re.compile(
    r"(?i:(?:\b|_)(?:uu|gu|[a-z])?ids?|sku|asin|hash|key)$|[a-z]I[dD]s?$|^(?i:user|item)id$"
)
_NAME = "S48"  # a name is kept as its first bytes of UTF-8


class Parser:
    """Reads the columns that a config names. Those in `described` may be left out."""

    def __init__(
        self,
        config: Config,
        described: Collection[str],
        text: TextEncoder | None,
        *,
        projections: Mapping[str, Projection] | None = None,
        exact_keys: bool = False,
    ) -> None:
        """With `exact_keys`, values are keyed as in a model of format 1."""
        self._id_matching = Matching.EXACT if exact_keys else Matching.ID
        self.config, self.described, self.text = config, set(described), text
        features, self.projections = config.features, projections or {}
        self.types: dict[str, Type] = dict.fromkeys(config.categorical, "key")
        self.types |= dict.fromkeys(features.numeric, "number")
        self.types |= dict.fromkeys(features.tags, "tags")
        self.types |= dict.fromkeys(features.text, "text")
        self.types |= dict.fromkeys(features.vectors, "vector")
        self.types |= {CREATED: "time"} if config.log.item_created else {}
        self.predictions = list(prediction_columns(config))
        self.outcomes = list(outcome_columns(config))  # all else that is read from a log
        self.keeps_item_ids = False  # whether a log's rows get `item_ids`, as events always do

    def column(self, name: str) -> str:
        """What a file or a request calls a feature."""
        return str(self.config.log.item_created) if name == CREATED else name

    def matching(self, name: str) -> Matching:
        """Which spellings of a column's values are one value.

        Letter case tells ids apart, but not categories. An id is the user, the item, the request,
        or a column that is named like one.
        """
        if self._id_matching == Matching.EXACT:
            return Matching.EXACT
        log = self.config.log
        is_id = name in (log.user, log.item, log.request) or _ID_NAME.search(name)
        return Matching.ID if is_id else Matching.CATEGORY

    def require_features(self, source: Source) -> list[str]:
        """The source's columns that scoring reads. Raises if a needed one is not there."""
        roles = {name: f"the {role}'s id" for role, name in self.config.log.ids.items()}
        for name in self.types:
            if name not in self.described:
                source.require(self.column(name), roles.get(name, "a feature"))
        scores = (name for each in self.predictions for name in require_columns(source, each))
        return [*map(self.column, self.types), *scores]

    def require_log(self, source: Source) -> list[str]:
        """The source's columns that learning reads. Raises if a needed one is not there."""
        names, log = self.require_features(source), self.config.log
        if log.time:
            source.require(log.time, "the time")
        features = {source.find(name) for name in self.config.feature_names}
        for column in (*self.predictions, *self.outcomes):
            needs = require_columns(source, column)
            if column.outcome and needs and {source.find(name) for name in needs} <= features:
                raise ConfigError(
                    f'{column.purpose}: "{column.source}" is made only of features, so the model '
                    "would be handed the answer. Take the outcome out of [features]."
                )
            names += needs
        return [*names, *filter(None, [log.time, log.request])]

    def attributes(self, chunk: Chunk, names: Collection[str]) -> Columns:
        """Those of the named features that the chunk has."""
        return {
            name: chunk.once_for_each_list(self.column(name), partial(self._read, name=name))
            for name in names
            if chunk.has(self.column(name))
        }

    def features(self, chunk: Chunk, *, scores_may_lack: bool = False) -> Rows:
        """What scoring needs: the features and the logged scores."""
        scores = {
            c.name: self._logged(chunk, c, may_lack=scores_may_lack) for c in self.predictions
        }
        return Rows(features=self.attributes(chunk, self.types), scores=scores)

    def candidates(self, chunk: Chunk) -> Rows:
        """Logged rows without their outcomes: what scoring needs, and the time if there is one."""
        rows, time = self.features(chunk, scores_may_lack=True), self.config.log.time
        return replace(rows, time=self.times(chunk)) if time and chunk.has(time) else rows

    def log(self, chunk: Chunk) -> LoggedRows:
        """What learning needs: also the time, the labels, and whether a row is an impression."""
        rows, log = self.candidates(chunk), self.config.log
        values = {
            column: self._logged(chunk, column, may_lack=column.outcome or column.optional)
            for column in self.outcomes
        }
        request_ids = np.full(len(chunk), MISSING) if log.request else None
        if log.request and chunk.has(log.request):
            request_ids = chunk.keys(log.request, self._id_matching)
        logged = self.logged_rows(rows, values, np.ones(len(chunk), bool), request_ids)
        if logged.trial and (fault := first_impossible_row(logged.trial)):
            raise DataError(f"{chunk.where(fault[0])}: {fault[1]}")
        return replace(logged, item_ids=self._item_ids(chunk)) if self.keeps_item_ids else logged

    def events(self, chunk: Chunk) -> LoggedRows:
        """Rows shaped like the log's, of which only the ids are needed.

        A feature that is not there is looked up or unknown, and a label is missing unless all
        its columns are there.
        """
        log, size = self.config.log, len(chunk)
        for role, name in log.ids.items():
            chunk.source.require(name, f"the {role}'s id")
        keyed = [name for name in self.types if name not in self.config.features.dense]
        features = {n: self.unknown(n, size) for n in self.types if n not in self.described}
        features |= self.attributes(chunk, keyed)
        given = {
            (column.target, column.name): self._logged(chunk, column, may_lack=True)
            for column in self.outcomes
            if column.target in ("labels", "weight", "shown")
            and all(map(chunk.has, columns_read(chunk.source, column)))
        }
        weight, shown = (given.get((target, ""), np.ones(size)) for target in ("weight", "shown"))
        tasks = [column.name for column in self.outcomes if column.target == "labels"]
        return LoggedRows(
            features=features,
            time=self.times(chunk) if log.time and chunk.has(log.time) else None,
            impression=shown != 0,
            labels={task: given.get(("labels", task), np.full(size, np.nan)) for task in tasks},
            weight=np.nan_to_num(weight, nan=1) if log.weight else None,
            item_ids=self._item_ids(chunk),
        )

    def unknown(self, name: str, size: int) -> Array:
        """A feature's column in which every value is missing."""
        match self.types[name]:
            case "key":
                return np.full(size, MISSING)
            case "tags":
                return np.full((size, 1), MISSING)
            case "text":
                return np.zeros((size, self.config.features.text_dimensions), np.float32)
            case "vector":
                return np.zeros((size, self.projections[name].dimensions), np.float32)
        return np.full(size, np.nan)

    def logged_rows(
        self, rows: Rows, values: Mapping[LogColumn, Array], seen: Array, request_ids: Keys | None
    ) -> LoggedRows:
        """Rows with their outcomes.

        Args:
            rows: Their features, scores and times.
            values: A column for each of `outcomes`.
            seen: Which of them the user had a chance to see, unless they were withheld.
            request_ids: The key of each one's request id, if there are any.
        """
        fields: dict[str, Any] = {"labels": {}, "extra": {}, "rewards": {}}
        for column, array in values.items():
            if column.name:
                fields[column.target][column.name] = array
            else:
                fields[column.target] = array
        of_trial = {name: fields.pop(name) for name in Trial.__annotations__ if name in fields}
        trial = Trial(**of_trial) if "shown" in of_trial else None
        return LoggedRows(
            features=rows.features,
            scores=rows.scores,
            time=rows.time,
            request_id=request_ids,
            impression=seen if trial is None else seen & (trial.shown == 1),
            trial=trial,
            **fields,
        )

    def times(self, chunk: Chunk) -> Array:
        """The time of each row, in epoch milliseconds."""
        name = str(self.config.log.time)
        times = chunk.times(name, self.config.log.timezone)
        for row in np.flatnonzero(times == NO_TIME)[:1]:
            raise DataError(
                f'{chunk.where(row)}: the time in column "{name}" is missing. Fill it in, or '
                "remove the row."
            )
        return times

    def _item_ids(self, chunk: Chunk) -> pl.DataFrame | None:
        item, is_typed = self.config.log.item, chunk.source.separator is None
        return ids_of(chunk.column(item).values, typed=is_typed) if item else None

    def _logged(self, chunk: Chunk, column: LogColumn, *, may_lack: bool) -> Array:
        if not isinstance(source := column.source, str):
            return np.full(len(chunk), float(source))
        if column.domain == "key":
            return chunk.keys(source, self._id_matching)
        if column.domain == "name":
            return _bytes(chunk.text(source)) if chunk.has(source) else np.zeros(len(chunk), _NAME)
        values = chunk.numbers(source, column.purpose)
        if fault := outside(column, values, may_lack=may_lack):
            raise DataError(f"{chunk.where(fault[0])}: {fault[1]}")
        return values

    def _read(self, chunk: Chunk, name: str) -> Array:
        match self.types[name]:
            case "key":
                return chunk.keys(name, self.matching(name))
            case "number":
                return chunk.numbers(name, "a numeric feature").clip(-LARGEST, LARGEST)
            case "tags":
                return self._tags(chunk.tags(name), self.matching(name))
            case "text":
                assert self.text is not None
                return self.text.encode(chunk.text(name).to_list())
            case "vector":
                projection, column = self.projections[name], self.unknown(name, len(chunk))
                for vectors in chunk.vectors(name, projection.width):
                    column[vectors.rows] = projection(vectors.matrix)
                return column
            case "time":
                times = chunk.times(self.column(name), self.config.log.timezone)
                return np.where(times == NO_TIME, np.nan, times)

    def _tags(self, lists: pl.Series, matching: Matching) -> Keys:
        lists = lists.list.head(self.config.features.max_tags)
        sizes = lists.list.len().fill_null(0).to_numpy()
        return tag_matrix(
            keys_of(lists.filter(sizes > 0).explode(), matching) if sizes.any() else None, sizes
        )


def tag_matrix(keys: Keys | None, sizes: Array) -> Keys:
    """Consecutive runs of keys as the rows of a matrix, padded with MISSING."""
    matrix = np.zeros((len(sizes), max(1, sizes.max(initial=0))), np.uint64)
    if keys is not None:
        matrix[np.arange(matrix.shape[1]) < sizes[:, None]] = keys
    return matrix


def _bytes(texts: pl.Series) -> Array:
    distinct = texts.fill_null("").unique()
    places = texts.fill_null("").cast(pl.Enum(distinct)).to_physical().to_numpy()
    return np.array(distinct.cast(pl.Binary).to_list(), _NAME).take(places)

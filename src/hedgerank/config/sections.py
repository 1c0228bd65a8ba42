"""The sections of a config that describe the log, the features, the tasks and the ranker."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hedgerank.core.errors import DataError
from hedgerank.core.links import Kind
from hedgerank.core.schema import Names, Table
from hedgerank.io.expressions import parse_expression
from hedgerank.io.files import find_files
from hedgerank.io.options import ListColumns, ReadOptions

_MAX_FEATURES = 2_000


class FileSection(Table):
    """The keys that say how to read a log or a table; `ReadOptions` explains each."""

    separator: str | None = None
    columns: list[str] | None = None
    encoding: str | None = None
    time_format: str | None = None
    where: str | None = None

    @property
    def read_options(self) -> ReadOptions:
        """These keys, for `open_sources`."""
        keys = {field.name for field in fields(ReadOptions)} - {"lists"}
        return ReadOptions(**self.model_dump(include=keys))

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if condition := self.read_options.where:
            parse_expression(condition)
        return self


class AttributeFile(FileSection):
    """A table of user or item attributes. A bare path stands for `{ path = … }`."""

    path: Names

    def exists(self) -> bool:
        """Whether every path or pattern has a file."""
        try:
            return all(find_files(Path(path)) for path in self.path)
        except DataError:
            return False


def _attribute_file(given: Any) -> Any:
    return {"path": given} if isinstance(given, str | list | os.PathLike) else given


class Lists(Table):
    """`lists` in `[log]`: one row holds a whole list of impressions. See `ListColumns`."""

    shown: str
    chosen: Names = Field(default_factory=list)
    aligned: Names = Field(default_factory=list)
    label: str | None = None

    @model_validator(mode="after")
    def _each_has_one_part(self) -> Self:
        names = [self.shown, *self.chosen, *self.aligned, *filter(None, [self.label])]
        for name in (name for name, times in Counter(names).items() if times > 1):
            raise ValueError(f'"{name}" is named twice. Give each column one part.')
        return self


class Log(FileSection):
    """`[log]`: where the rows are, and which columns play which role."""

    kind: Literal["impressions", "events"] = "impressions"
    path: Names = Field(default_factory=list)
    lists: Lists | None = None
    candidates: Names = Field(default_factory=list)
    users: Annotated[AttributeFile | None, BeforeValidator(_attribute_file)] = None
    items: Annotated[AttributeFile | None, BeforeValidator(_attribute_file)] = None
    time: str | None = None
    user: str | None = None
    item: str | None = None
    request: str | None = None
    position: str | None = None
    weight: str | None = None
    item_created: str | None = None
    timezone: str = "UTC"
    period: Literal["hour", "day", "week"] = "day"

    @model_validator(mode="before")
    @classmethod
    def _a_list_is_a_request(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and given.get("lists") and not given.get("request"):
            return {**given, "request": "request_id"}
        return given

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
            pl.first().dt.convert_time_zone(name)  # knows no "localtime", which is not portable
        except KeyError, ValueError, OSError, pl.exceptions.ComputeError:
            raise ValueError(f'"{name}" is no IANA time zone, such as "Asia/Shanghai".') from None
        return name

    @field_validator("users", "items")
    @classmethod
    def _read_like_the_log(
        cls, table: AttributeFile | None, log: ValidationInfo
    ) -> AttributeFile | None:
        """A table has the log's encoding and time format unless it names its own."""
        if table is None:
            return None
        shared = (key for key in ("encoding", "time_format") if getattr(table, key) is None)
        return table.model_copy(update={key: log.data.get(key) for key in shared})

    @model_validator(mode="after")
    def _roles_have_what_they_need(self) -> Self:
        needs = ("users", "user"), ("items", "item"), ("item_created", "item")
        for key, needed in (*needs, ("item_created", "time"), ("lists", "item")):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"`{key}` needs `{needed}` to name a column.")
        if self.user and self.user == self.item:
            raise ValueError("`user` and `item` name the same column.")
        return self

    @property
    def of_events(self) -> bool:
        """Whether the log holds only what users did, and none of what they ignored."""
        return self.kind == "events"

    @property
    def read_options(self) -> ReadOptions:
        """The keys that say how to read the log, for `open_sources`."""
        options = super().read_options
        if not (self.lists and self.item):
            return options
        roles = self.model_dump(include={"item", "position", "request", "time"})
        return replace(options, lists=ListColumns(**self.lists.model_dump(), **roles))

    @property
    def unfiltered_options(self) -> ReadOptions:
        """`read_options` without `where`, for rows to score or rank, of which none may be lost."""
        return replace(self.read_options, where=None)

    @property
    def ids(self) -> dict[str, str]:
        """The id column of each of the roles "user" and "item" that the log has."""
        return {role: name for role, name in (("user", self.user), ("item", self.item)) if name}

    def relative_to(self, folder: Path) -> Self:
        """The same section with every path made absolute."""

        def absolute(paths: list[str]) -> list[str]:
            return [str(folder.absolute() / Path(path).expanduser()) for path in paths]

        tables = {
            key: table.model_copy(update={"path": absolute(table.path)})
            for key, table in (("users", self.users), ("items", self.items))
            if table
        }
        paths = {"path": absolute(self.path), "candidates": absolute(self.candidates)}
        return self.model_copy(update=paths | tables)


class Features(Table):
    """`[features]`: the columns that a prediction may depend on, besides the user and item ids."""

    categorical: Names = Field(default_factory=list)
    numeric: Names = Field(default_factory=list)
    tags: Names = Field(default_factory=list)
    text: Names = Field(default_factory=list)
    vectors: Names = Field(default_factory=list)
    of_user: Names = Field(default_factory=list)
    of_item: Names = Field(default_factory=list)
    history: list[Annotated[Names, Field(min_length=1)]] = Field(default_factory=list)
    max_ids: int = Field(default=5_000_000, ge=1, le=2_000_000_000)
    max_tags: int = Field(default=32, ge=1, le=1024)
    text_encoder: str = "Xenova/all-MiniLM-L6-v2"
    text_dimensions: int = Field(default=64, ge=1, le=4096)
    vector_dimensions: int = Field(default=64, ge=1, le=1024)

    @property
    def dense(self) -> list[str]:
        """The features that the network reads as several numbers each: texts, then vectors."""
        return [*self.text, *self.vectors]

    @property
    def names(self) -> list[str]:
        """The features of every type."""
        return [*self.categorical, *self.numeric, *self.tags, *self.dense]

    @model_validator(mode="after")
    def _each_has_one_type(self) -> Self:
        if (count := len(self.names) + len(self.history)) > _MAX_FEATURES:
            raise ValueError(f"{count:,} features are over the limit of {_MAX_FEATURES:,}.")
        for name, times in Counter(self.names).items():
            if times > 1:
                raise ValueError(f'"{name}" is listed twice. Give each feature one type.')
        for name in [*self.of_user, *self.of_item]:
            if name not in self.names:
                raise ValueError(f'"{name}" needs a type too: list it as categorical or numeric.')
        if both := set(self.of_user) & set(self.of_item):
            raise ValueError(f'"{min(both)}" is in both `of_user` and `of_item`. Choose one.')
        return self


class Activity(Table):
    """`[activity]`: a user is `high` with at least `days` active days in the last `window`."""

    days: PositiveInt = 7
    window: int = Field(default=30, ge=1, le=64)

    @model_validator(mode="after")
    def _fits_the_window(self) -> Self:
        if self.days > self.window:
            raise ValueError(f"`days` ({self.days}) cannot exceed `window` ({self.window}).")
        return self


class Task(Table):
    """`[tasks.NAME]`: one outcome, predicted by the built-in ranker or by a logged score."""

    label: str | None = None
    kind: Kind = "binary"
    prediction: str | None = None
    scale: Literal["mean", "logit", "log"] = "mean"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.label and not self.prediction:
            raise ValueError("a task needs a `label`, a `prediction`, or both.")
        if self.scale != "mean" and not self.prediction:
            raise ValueError("`scale` describes a logged score, so it needs `prediction`.")
        if self.scale not in ("mean", {"binary": "logit", "amount": "log"}.get(self.kind)):
            raise ValueError(f'scale "{self.scale}" does not suit kind "{self.kind}".')
        return self


class RankerShape(Table):
    """`[ranker]`: the shape of the network."""

    dimension: int = Field(default=8, ge=1, le=512)
    cross_layers: int = Field(default=1, ge=0, le=16)
    cross_rank: int = Field(default=32, ge=1, le=1024)
    hidden: list[Annotated[int, Field(ge=1, le=4096)]] = Field(
        default_factory=lambda: [64, 32], min_length=1, max_length=8
    )


class Training(Table):
    """`[training]`: how the loop learns."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    learning_rate: float = Field(default=0.004, gt=0, le=10)
    embedding_rate: float = Field(default=0.1, gt=0, le=10)
    batch_size: int | None = Field(default=None, ge=1, le=2**20)
    min_period_rows: PositiveInt = 2048
    sample_rows: int = Field(default=65_536, ge=1, le=2**24)

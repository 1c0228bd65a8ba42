"""Which user and item tables a `fit` or an `update` reads, and which features they hold."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any

from hedgerank.config import Config
from hedgerank.core.errors import DataError, suggest
from hedgerank.features.encoder import Encoder
from hedgerank.features.parsing import CREATED
from hedgerank.features.reading import names
from hedgerank.io.sources import Source, open_sources


@dataclass(kw_only=True)
class TableRecord:
    """What a model's manifest says of the tables that it has read for one role."""

    replaced: bool = False  # `fit` was given a table in place of the config's
    digest: str | None = None  # of the features in the config's table, when it was last read
    columns: list[str] = field(default_factory=list)  # the features that it had then
    volatile: list[str] = field(default_factory=list)  # features that the last change reshuffled
    accepted_leaks: list[str] = field(default_factory=list)  # features that the user insisted on


@dataclass(frozen=True)
class TableSource:
    """The files or frames of one table."""

    role: str  # "user" or "item"
    sources: list[Source]
    is_configured: bool  # it is the config's own, which every run reads, and was not given

    @property
    def name(self) -> str:
        """How to refer to it in a message."""
        return names(self.sources)

    def has(self, column: str) -> bool:
        """Whether it has a column."""
        return any(source.has(column) for source in self.sources)

    def features(self, encoder: Encoder) -> list[str]:
        """The features that come from it."""
        described = encoder.notes["described"][self.role]
        return [name for name in described if self.has(encoder.parser.column(name))]


class TableSources:
    """The tables of one `fit` or `update`: those given, or else those in the config.

    Args:
        config: The model's.
        given: A table, or None, by role.
        saved: What `state` gave, or None in a `fit`.

    Attributes:
        by_role: The tables to read.
        records: What the model knows of earlier tables, by role.
        notes: For the user.
    """

    def __init__(
        self, config: Config, given: Mapping[str, Any], saved: Mapping[str, Any] | None
    ) -> None:
        self._config, self.is_fit = config, saved is None
        self.records = {
            role: TableRecord() if saved is None else TableRecord(**deepcopy(saved[role]))
            for role in config.log.ids
        }
        self.by_role: dict[str, TableSource] = {}
        self.notes: list[str] = []
        for role, file in (("user", config.log.users), ("item", config.log.items)):
            options = file.read_options if file else None
            if given.get(role) is not None:
                if role not in config.log.ids:
                    raise DataError(f"A table of {role}s needs [log] to name the `{role}` column.")
                self.by_role[role] = TableSource(role, open_sources(given[role], options), False)
                self.records[role].replaced |= self.is_fit
            elif file and not self.records[role].replaced:
                if self.is_fit or file.exists():
                    self.by_role[role] = TableSource(role, open_sources(file.path, options), True)
                else:
                    self.notes.append(f"The table of {role}s is gone, so its last values are kept.")

    def state(self) -> dict[str, Any]:
        """The records, as JSON."""
        return {role: asdict(record) for role, record in self.records.items()}

    def described(self) -> dict[str, list[str]]:
        """For each role, the features that belong to it: those listed so, and its table's."""
        config = self._config
        listed = {"user": config.features.of_user, "item": config.features.of_item}
        ids, described = config.log.ids, {}
        for role in ids:
            found = [name for name in config.feature_names if self._has(role, name)]
            described[role] = [
                n for n in dict.fromkeys([*listed[role], *found]) if n not in ids.values()
            ]
        for name in set(described.get("user", ())) & set(described.get("item", ())):
            raise DataError(
                f'"{name}" describes both users and items. Rename it in one of the tables.'
            )
        if config.log.item_created:
            described["item"].append(CREATED)
        return described

    def check_supplied(self, encoder: Encoder, log: Sequence[Source]) -> None:
        """Refuse a first log that lacks a feature which no table has either."""
        others = [source for table in self.by_role.values() for source in table.sources]
        for name in map(encoder.parser.column, encoder.parser.types):
            if others and not any(source.has(name) for source in (*log, *others)):
                known = dict.fromkeys(column for s in (log[0], *others) for column in s.columns)
                raise DataError(
                    f'Neither {names(log)} nor {names(others)} has a column "{name}" (a feature). '
                    + suggest(name, known)
                )
        for role, columns in encoder.notes["described"].items():
            for name in map(encoder.parser.column, columns):
                if not self._has(role, name) and not any(source.has(name) for source in log):
                    log[0].require(name, f"a feature of the {role}")

    def _has(self, role: str, column: str) -> bool:
        return role in self.by_role and self.by_role[role].has(column)

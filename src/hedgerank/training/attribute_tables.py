"""Bringing user and item tables into a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Columns, fingerprints
from hedgerank.core.errors import DataError, suggest
from hedgerank.core.keys import UNKNOWN, Keys
from hedgerank.features.attributes import is_missing
from hedgerank.features.encoder import Encoder
from hedgerank.features.parsing import CREATED
from hedgerank.features.reading import chunks_of, names
from hedgerank.io.sources import Source, open_sources
from hedgerank.training.monitor import refusal

_MANY_IDS = 20  # too many to lose half their values by chance


class Tables:
    """The tables of one `fit` or `update`, by role: those given, or else those in the config."""

    def __init__(
        self, config: Config, given: Mapping[str, Any], read: dict[str, Any] | None
    ) -> None:
        """`read` is what earlier runs noted of their tables, or None in a `fit`."""
        self._config, self._first, self.read = config, read is None, read or {}
        self._sources: dict[str, list[Source]] = {}
        self._configured: set[str] = set()
        self._brought: dict[str, Keys] = {}  # some ids of each table that was entered
        self.notes: list[str] = []
        for role, file in (("user", config.log.users), ("item", config.log.items)):
            options = file.read_options if file else None
            if given.get(role) is not None:
                if role not in config.log.ids:
                    raise DataError(f"A table of {role}s needs [log] to name the `{role}` column.")
                self._sources[role] = open_sources(given[role], options)
                self.read |= {f"{role} replaced": True} if self._first else {}
            elif file and not self.read.get(f"{role} replaced"):
                if self._first or file.exists():
                    self._sources[role] = open_sources(file.path, options)
                    self._configured.add(role)
                else:
                    self.notes.append(f"The table of {role}s is gone, so its last values are kept.")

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
        others = [source for sources in self._sources.values() for source in sources]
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

    def bring(self, encoder: Encoder, period: int, *, force: bool) -> bool:
        """Enter each table that differs from when it was last read. Returns whether any did."""
        for role, sources in self._sources.items():
            columns, configured = self._features(encoder, role), role in self._configured
            if configured:
                for name in () if force else self.read.get(f"{role} columns", ()):
                    if name not in columns:
                        raise refusal(
                            f'{names(sources)} no longer has the column "{name}". '
                            "Restore it, or use --force to go on without its new values."
                        )
                self.read[f"{role} columns"] = columns
            if not columns:
                self.notes.append(
                    f"No feature comes from the table of {role}s: list its columns in [features]."
                )
                continue
            digest = _digest(encoder, role, sources)
            if digest not in (self.read.get(role), configured and self.read.get(f"{role} file")):
                self._enter(encoder, role, period, force=force)
                self.read[role] = digest
            self.read |= {f"{role} file": digest} if configured else {}
        return bool(self._brought)

    def coverage(self, encoder: Encoder) -> Iterator[str]:
        """A note for each table that matches the log poorly. Refuses one that never has."""
        vocabulary = encoder.vocabulary.state()
        for field, (role, column) in enumerate(self._config.log.ids.items()):
            keys = vocabulary["keys"][vocabulary["field"] == field]
            if not len(keys) or not self._features(encoder, role):
                continue
            table, ids = names(self._sources[role]), self._brought.get(role, keys[:0])
            lacking = np.mean(encoder.attributes[role].ids.find(keys) == UNKNOWN)  # salted alike
            advice = "Check that both spell them alike, leading zeros included."
            if lacking == 1:
                raise DataError(
                    f'{table} has none of the log\'s ids in column "{column}". {advice}'
                )
            if lacking > 0.5:
                yield f"{lacking:.0%} of the log's {role}s are not in {table}."
            elif len(ids) and not np.isin(ids + encoder.vocabulary.salts[field], keys).any():
                yield f"The {role}s in {table} have not been in the log. If they should: {advice}"

    def _has(self, role: str, column: str) -> bool:
        return any(source.has(column) for source in self._sources.get(role, ()))

    def _features(self, encoder: Encoder, role: str) -> list[str]:
        """The columns of a table from which features come."""
        columns = map(encoder.parser.column, encoder.notes["described"][role])
        return [column for column in columns if self._has(role, column)]

    def _enter(self, encoder: Encoder, role: str, period: int, *, force: bool) -> None:
        """Of several rows for one id, the last counts."""
        attributes, sources = encoder.attributes[role], self._sources[role]
        refused, filled = int(attributes.ids.turned_away[0]), _filled(attributes.columns())
        ids, size = [np.zeros(0, np.uint64)], 0
        for rows in _rows(encoder, role, sources):
            attributes.remember(rows, encoder.notes["described"][role], period)
            size += len(keys := rows[attributes.id_column])
            ids.append(keys[:: 1 + len(keys) // 1000].copy())
        if attributes.ids.turned_away[0] > refused:
            raise DataError(
                f"{names(sources)} has more than {attributes.ids.cap:,} ids. Raise `max_ids` in "
                "[features], or leave out the ids that are no longer served."
            )
        for name, now in _filled(attributes.columns()).items():
            if not force and filled[name] >= _MANY_IDS and now < filled[name] / 2:
                raise refusal(
                    f'{names(sources)} would leave "{encoder.parser.column(name)}" '
                    f"known for {now:,} {role}s, down from {filled[name]:,}. Check the table for "
                    "blank values. If the change is real, use --force."
                )
        self._brought[role] = np.concatenate(ids)
        if not self._first:
            self.notes.append(f"Read a changed table of {role}s, with {size:,} rows.")


def _filled(columns: Columns) -> dict[str, int]:
    return {name: int(np.count_nonzero(~is_missing(column))) for name, column in columns.items()}


def _digest(encoder: Encoder, role: str, sources: Sequence[Source]) -> str:
    """A digest of what a table says about the features, whatever the order of its rows."""
    total = 0
    for rows in _rows(encoder, role, sources):
        exact = {name: column for name, column in rows.items() if column.dtype != "float32"}
        total += int(fingerprints(exact).sum())
    return f"{total % (1 << 64):016x}"


def _rows(encoder: Encoder, role: str, sources: Sequence[Source]) -> Iterator[Columns]:
    wanted = [encoder.config.log.ids[role], *encoder.notes["described"][role]]

    def columns(source: Source) -> list[str]:
        source.require(wanted[0], f"the {role}'s id")
        return [encoder.parser.column(name) for name in wanted]

    for _, chunk in chunks_of(sources, columns, f"Reading {role}s"):
        yield encoder.parser.attributes(chunk, wanted)

"""Bringing user and item tables into a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.errors import DataError, suggest
from hedgerank.features.encoder import Encoder
from hedgerank.features.parsing import CREATED
from hedgerank.features.reading import chunks_of, names
from hedgerank.features.vocabulary import UNKNOWN
from hedgerank.logs.rows import Rows, fingerprints
from hedgerank.logs.sources import Source, open_sources

Tables = dict[str, list[Source]]  # by role: "user" or "item"


def open_tables(config: Config, given: Mapping[str, Any], *, required: bool) -> Tables:
    """The tables given, or else those that the config names, which an update may find gone."""
    tables = {}
    for role, file in (("user", config.log.users), ("item", config.log.items)):
        options = {"separator": file.separator, "columns": file.columns} if file else {}
        if given.get(role) is not None:
            if role not in config.log.ids:
                raise DataError(f"A table of {role}s needs [log] to name the `{role}` column.")
            tables[role] = open_sources(given[role], **options)  # type: ignore[arg-type]
        elif file and (required or file.exists()):
            tables[role] = open_sources(file.path, **options)  # type: ignore[arg-type]
    return tables


def described_by(config: Config, tables: Tables) -> dict[str, list[str]]:
    """For each role, the features that belong to it: those listed so, and those in its table."""
    listed = {"user": config.features.of_user, "item": config.features.of_item}
    ids, described = config.log.ids, {}
    for role in ids:
        found = [n for n in config.feature_names if any(s.has(n) for s in tables.get(role, ()))]
        described[role] = [
            n for n in dict.fromkeys([*listed[role], *found]) if n not in ids.values()
        ]
    for name in set(described.get("user", ())) & set(described.get("item", ())):
        raise DataError(f'"{name}" describes both users and items. Rename it in one of the tables.')
    if config.log.item_created:
        described["item"].append(CREATED)
    return described


def check_supplied(encoder: Encoder, log: Sequence[Source], tables: Tables) -> None:
    """Refuse a first log that lacks a feature which no table has either."""
    others = [source for sources in tables.values() for source in sources]
    for name in map(encoder.parser.column, encoder.parser.types):
        if others and not any(source.has(name) for source in (*log, *others)):
            known = dict.fromkeys(column for s in (log[0], *others) for column in s.columns)
            raise DataError(
                f'Neither {names(log)} nor {names(others)} has a column "{name}" (a feature). '
                + suggest(name, known)
            )
    for role, columns in encoder.notes["described"].items():
        for name in map(encoder.parser.column, columns):
            if not any(source.has(name) for source in (*log, *tables.get(role, ()))):
                log[0].require(name, f"a feature of the {role}")


def describes(encoder: Encoder, role: str, sources: Sequence[Source]) -> bool:
    """Whether any feature comes from this table."""
    columns = [encoder.parser.column(name) for name in encoder.notes["described"][role]]
    return any(source.has(name) for source in sources for name in columns)


def digest(encoder: Encoder, role: str, sources: Sequence[Source]) -> str:
    """A digest of what a table says about the features, whatever the order of its rows."""
    total = 0
    for rows in _rows(encoder, role, sources):
        exact = [name for name, column in rows.items() if column.dtype != "float32"]
        total += int(fingerprints(rows, exact).sum())
    return f"{total % (1 << 64):016x}"


def bring(encoder: Encoder, role: str, sources: Sequence[Source], period: int) -> None:
    """Enter a table's rows. Of several for one id, the last counts."""
    attributes = encoder.attributes[role]
    refused = int(attributes.ids.turned_away[0])
    for rows in _rows(encoder, role, sources):
        attributes.remember(rows, encoder.notes["described"][role], period)
    if attributes.ids.turned_away[0] > refused:
        raise DataError(
            f"{names(sources)} has more than {attributes.ids.cap:,} ids. Raise `max_ids` in "
            "[features], or leave out the ids that are no longer served."
        )


def coverage(encoder: Encoder, tables: Tables) -> Iterator[str]:
    """A note for each table that lacks most of the learned ids. Refuses one that lacks all."""
    vocabulary = encoder.vocabulary.state()
    for field, (role, column) in enumerate(encoder.config.log.ids.items()):
        keys = vocabulary["keys"][vocabulary["field"] == field]
        if not len(keys) or not describes(encoder, role, tables.get(role, ())):
            continue
        lacking = np.mean(encoder.attributes[role].ids.find(keys) == UNKNOWN)  # salted alike
        if lacking == 1:
            raise DataError(
                f'{names(tables[role])} has none of the log\'s ids in column "{column}". Check '
                "that both spell them alike, leading zeros included."
            )
        if lacking > 0.5:
            yield f"{lacking:.0%} of the log's {role}s are not in {names(tables[role])}."


def _rows(encoder: Encoder, role: str, sources: Sequence[Source]) -> Iterator[Rows]:
    wanted = [encoder.config.log.ids[role], *encoder.notes["described"][role]]

    def columns(source: Source) -> list[str]:
        source.require(wanted[0], f"the {role}'s id")
        return [encoder.parser.column(name) for name in wanted]

    for _, chunk in chunks_of(sources, columns, f"Reading {role}s"):
        yield encoder.parser.attributes(chunk, wanted)

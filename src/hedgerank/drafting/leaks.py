"""Leaving out the attributes of users and items that were computed from the log's own labels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hedgerank.core.keys import MISSING
from hedgerank.drafting.guesses import Guess
from hedgerank.drafting.profiles import Profile
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import Source
from hedgerank.training.tables.leakage import LabelTotals

# The check needs all the rows of an id, which the sample behind the other guesses does not have.
# Beyond this many, the rest of the log is left to the same check in `fit`.
_MOST_ROWS = 20_000_000
_SCALARS = ("numeric", "categorical")


def leave_out_leaks(
    guess: Guess, log: Sequence[Source], tables: Mapping[str, Sequence[Source]]
) -> None:
    """Move each feature that fails the leakage check to the columns that are left out.

    Args:
        guess: The draft so far, which is changed.
        log: The log's files.
        tables: The files of the attribute tables, by role: "user" or "item".
    """
    for role in ("item",) if guess.of_events else ("user", "item") if guess.outcomes else ():
        # An attribute comes from the role's table, or has been joined to the log already.
        suspects = [
            (sources, columns)
            for sources, names in (
                (tables.get(role, ()), guess.from_table[role]),
                (log, guess.describing[role]),
            )
            if (columns := [c for c in guess.features if c.name in names and c.kind in _SCALARS])
        ]
        if not suspects:
            continue
        id_column = guess.roles[role].name
        totals = _label_totals(log, id_column, [outcome.name for outcome in guess.outcomes])
        for sources, columns in suspects:
            values = _values_by_id(sources, id_column, totals, columns)
            for name, label in totals.leaking(values, of_events=guess.of_events).items():
                guess.leave_out(name, f"seems to be computed from {label} in this very log")


def _chunks(sources: Sequence[Source], names: list[str]) -> Iterator[Chunk]:
    rows = 0
    for chunk in (chunk for source in sources for chunk in source.chunks(names)):
        yield chunk
        if (rows := rows + len(chunk)) >= _MOST_ROWS:
            return


def _label_totals(log: Sequence[Source], id_column: str, labels: list[str]) -> LabelTotals:
    totals = LabelTotals()
    for chunk in _chunks(log, [id_column, *labels]):
        totals.add(chunk.keys(id_column), {name: chunk.numbers(name) for name in labels})
    return totals


def _values_by_id(
    sources: Sequence[Source], id_column: str, totals: LabelTotals, columns: list[Profile]
) -> dict[str, np.ndarray]:
    """Each column's value for each of the sampled ids: floats for numbers, and otherwise keys."""
    ids = totals.ids
    numeric = {column.name for column in columns if column.kind == "numeric"}
    values = {c.name: np.full(len(ids), np.nan if c.name in numeric else MISSING) for c in columns}
    for chunk in _chunks(sources, [id_column, *values]):
        keys = chunk.keys(id_column)
        rows = np.flatnonzero(np.isin(keys, ids))
        places = np.searchsorted(ids, keys[rows])
        for name, column in values.items():
            column[places] = (chunk.numbers(name) if name in numeric else chunk.keys(name))[rows]
    return values

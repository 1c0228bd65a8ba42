"""Recognising a log in which one row holds a whole list of impressions."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import (
    BEFORE,
    ITEM_ID_NAMES,
    name_matches,
    names_an_outcome,
    words_of,
)
from hedgerank.drafting.profiles import Profile
from hedgerank.io.lists import Lists, is_parted_by_spaces, to_lists
from hedgerank.io.options import ListColumns
from hedgerank.io.strings import to_text

_SHOWN_WORDS = {"inview", "impression", "impressions", "shown", "displayed", "candidates"}
_SHOWN_WORDS |= {"slate", "served", "results", "recommended", "recommendations", "items"}
_CHOSEN_WORDS = {"chosen", "selected", "picked"}
_ROWS = 1000


def find_lists(log: list[Profile], item_name: str | None) -> ListColumns | None:
    """The columns of impression lists, if some column lists items and some says what came of them.

    Args:
        log: The log's columns, as they are stored.
        item_name: What the table of items calls their ids, if there is such a table.
    """
    lists = {
        column.name: each
        for column in log
        if BEFORE.isdisjoint(column.words) and (each := _as_lists(column)) is not None
    }
    outcomes = {c.name for c in log if names_an_outcome(c.words) or _CHOSEN_WORDS & set(c.words)}
    outcomes |= {c.name for c in log if c.words[-1:] == ["id"] and names_an_outcome(c.words[:-1])}
    for column in sorted(log, key=lambda column: _SHOWN_WORDS.isdisjoint(column.words)):
        shown = lists.get(column.name)
        if shown is None or column.is_vector or shown.lengths.mean() < 1.5:
            continue
        others = {name: each for name, each in lists.items() if name != column.name}
        if found := _with_outcomes(column, shown, others, outcomes, item_name):
            return found
    return None


def _with_outcomes(
    column: Profile,
    shown: Lists,
    others: dict[str, Lists],
    outcomes: set[str],
    item_name: str | None,
) -> ListColumns | None:
    item, label, has_outcome = item_name or "item_id", None, False
    if isinstance(dtype := shown.values.dtype, pl.Struct):
        fields = list(dtype.to_schema())
        ids = [f for name in (*ITEM_ID_NAMES, "id") for f in fields if name_matches(f, name)]
        if not ids:
            return None
        item, shown = ids[0], shown._replace(values=shown.values.struct.field(ids[0]))
        has_outcome = any(names_an_outcome(words_of(field)) for field in fields)
    elif column.name in outcomes and _SHOWN_WORDS.isdisjoint(column.words):
        return None
    elif _end_in_labels(to_text(shown.values)) and not _SHOWN_WORDS.isdisjoint(column.words):
        label, has_outcome = "click", True
    aligned = [name for name, each in others.items() if np.array_equal(each.lengths, shown.lengths)]
    chosen = [n for n in others if n in outcomes and n not in aligned and _within(others[n], shown)]
    if not (has_outcome or chosen or outcomes.intersection(aligned)):
        return None
    return ListColumns(shown=column.name, chosen=chosen, aligned=aligned, item=item, label=label)


def _as_lists(column: Profile) -> Lists | None:
    """The first rows of a column, in which a single value is a list of one."""
    stored = column.chunks[0].column(column.name)
    stored = replace(stored, values=stored.values.head(_ROWS))
    with suppress(DataError):
        if not (column.is_time or isinstance(stored.values.dtype, pl.Struct)):
            return to_lists(stored, spaces_part=is_parted_by_spaces(stored.values))
    return None


def _end_in_labels(items: pl.Series) -> bool:
    return set(items.drop_nulls().str.tail(2).unique()) == {"-0", "-1"}


def _within(some: Lists, shown: Lists) -> bool:
    """Whether nearly all values of some lists are among the items that their row showed."""
    found, among = (set(zip(e.owners, to_text(e.values), strict=True)) for e in (some, shown))
    return len(found & among) > 0.9 * len(found)

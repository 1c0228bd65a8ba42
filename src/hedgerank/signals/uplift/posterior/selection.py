"""Which terms are worth their cost, judged on the features of recent rows and never on rewards.

An effect of its own can be measured only for a value that fills thousands of rows. So the most
frequent values and crosses get a term each, up to a quota, and the rest share the other terms.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import UNKNOWN
from hedgerank.signals.uplift.posterior.basis import (
    BUMP_CENTRES,
    TAGS_PER_FIELD,
    Factors,
    Term,
    TermKind,
)

_FEWEST_ROWS = 30  # among the recent ones, for a new term
_INCUMBENCY = 2  # a term gives way only to one that is this many times as frequent
_QUOTAS = {
    TermKind.NUMBER: 128,
    TermKind.VECTOR: 256,
    TermKind.CATEGORY: 128,
    TermKind.CROSS: 192,
    TermKind.SLOPE: 384,
}

type _Counted = Iterator[tuple[Term, int]]


def choose_terms(factors: Factors, current: list[Term], recent: Columns, tags: Array) -> list[Term]:
    """The terms to use from now on, in a fixed order.

    Args:
        factors: The features.
        current: The terms so far.
        recent: Rows with `slots` and `numbers`.
        tags: For those rows, [n, tag fields, TAGS_PER_FIELD]; above 0 where a row has the tag.
    """
    counts = Counter(dict(_numeric_terms(factors, recent["numbers"])))
    counts.update(dict(_categorical_terms(factors, recent, tags > 0)))
    merit = {term: float(rows) for term, rows in counts.items() if rows >= _FEWEST_ROWS}
    merit |= {term: _INCUMBENCY * counts[term] + 0.5 for term in current}
    chosen = []
    for kind in TermKind:
        ranked = sorted((term for term in merit if term.kind == kind), key=lambda t: -merit[t])
        chosen += ranked[: _QUOTAS.get(kind)]
    return sorted(chosen)


def choose_tags(current: Array, tags: Array) -> Array:
    """The slots of one field's frequent tags. Those that stay keep their places.

    Args:
        current: [TAGS_PER_FIELD], with UNKNOWN in the free places.
        tags: The field's slots in recent rows.
    """
    counts = Counter(dict(_frequent(tags[tags != UNKNOWN])))
    merit = {slot: float(rows) for slot, rows in counts.items() if rows >= _FEWEST_ROWS}
    merit |= {slot: _INCUMBENCY * counts[slot] + 0.5 for slot in current.tolist() if slot}
    best = sorted(merit, key=lambda slot: -merit[slot])[:TAGS_PER_FIELD]
    chosen = np.where(np.isin(current, best), current, UNKNOWN)
    new = [slot for slot in best if slot not in current]
    chosen[np.flatnonzero(chosen == UNKNOWN)[: len(new)]] = new
    return chosen


def _numeric_terms(factors: Factors, numbers: Array) -> _Counted:
    """The terms that need no category, each with the rows in which it is of use."""
    filled = np.count_nonzero(numbers, axis=0).tolist()
    for position in (*factors.scalars, *factors.flags):
        yield Term(TermKind.NUMBER, 0, factors.number(position)), filled[position]
    for centre, (index, position) in product(range(len(BUMP_CENTRES)), enumerate(factors.bumped)):
        yield Term(TermKind.BUMP, 0, factors.bump(centre, index)), filled[position]
    for (first, one), (second, other) in combinations(enumerate(factors.paired), 2):
        pair = Term(TermKind.PAIR, 0, factors.squashed(first), factors.squashed(second))
        yield pair, min(filled[one], filled[other])
    for family, vector in enumerate(factors.vectors):
        for position in vector:
            yield Term(TermKind.VECTOR, family, factors.number(position)), filled[position]


def _categorical_terms(factors: Factors, recent: Columns, has_tag: Array) -> _Counted:
    """Each category and tag alone, and then within each frequent item and each frequent group."""
    slots = recent["slots"].astype(np.int64)
    for field, factor, rows in _values(factors, slots, has_tag):
        yield Term(TermKind.CATEGORY, field, factor), rows
    for anchor in dict.fromkeys([factors.group, factors.item]):  # `by` may name the item
        if anchor is None:
            continue
        families = [factors.paired] if anchor == factors.group else []
        families += factors.vectors if anchor == factors.item else []
        first_family = anchor * (factors.fields + len(factors.vectors))
        for slot, size in _frequent(slots[:, anchor]):
            own, left = slots[:, anchor] == slot, factors.indicator(anchor, slot)
            for field, right, rows in _values(factors, slots[own], has_tag[own]):
                if field not in (anchor, factors.item):
                    yield Term(TermKind.CROSS, first_family + field, left, right), rows
            for family, positions in enumerate(families, first_family):
                for position in positions:
                    yield Term(TermKind.SLOPE, family, left, factors.number(position)), size


def _values(factors: Factors, slots: Array, has_tag: Array) -> Iterator[tuple[int, int, int]]:
    """The field, the factor and the number of rows of each value that is not rare in these rows."""
    for field in factors.categories:
        for slot, rows in _frequent(slots[:, field]):
            yield field, factors.indicator(field, slot), rows
    for index, counts in enumerate(has_tag.sum(axis=0).tolist()):
        for place, rows in enumerate(counts):
            yield factors.tags[index], factors.tag(index, place), rows


def _frequent(slots: Array) -> Iterator[tuple[int, int]]:
    """The known slots that could earn a term or keep one, with their counts."""
    distinct, counts = np.unique(slots, return_counts=True)
    wanted = (counts * _INCUMBENCY >= _FEWEST_ROWS) & (distinct != UNKNOWN)
    return zip(distinct[wanted].tolist(), counts[wanted].tolist(), strict=True)

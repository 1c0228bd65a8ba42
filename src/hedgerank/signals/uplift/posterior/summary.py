"""What the rule does to recent rows, for `inspect` to put into words."""

from collections.abc import Mapping, Sequence

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import UNKNOWN
from hedgerank.signals.uplift.findings import GroupFinding, Pattern

_QUARTERS = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
_FEWEST_ROWS = 30  # with one value of a category, to tell whether it matters
_LEAST_EXPLAINED = 0.05  # of the variance of being withheld
_MOST_PATTERNS = 3


def finding(slot: int, suppress: Array, uplift: Array, if_shown: Array) -> GroupFinding:
    """What is withheld from one group's rows, and what the posterior expects that to gain."""
    gain, reward = -float(uplift[suppress].sum()), abs(float(if_shown.sum()))
    return GroupFinding(
        slot=slot,
        rows=len(suppress),
        share=float(suppress.mean()),
        gain=gain / len(suppress) + 0.0,
        relative_gain=gain / reward + 0.0 if reward else 0.0,
    )


def patterns(
    rows: Columns, suppress: Array, categories: Mapping[int, str], numbers: Mapping[int, str]
) -> list[Pattern]:
    """The features that best tell the withheld rows from the others.

    Args:
        rows: With `slots`, `tags` and `numbers`.
        suppress: Which of them are withheld.
        categories: The name of each field, by its place among the categories and then the tags.
        numbers: The name of each plain number, by its place.
    """
    if suppress.all() or not suppress.any():
        return []
    found = []
    for position, name in numbers.items():
        values = rows["numbers"][:, position]
        cells = np.quantile(values, [0.25, 0.5, 0.75], method="lower").searchsorted(values)
        found.append(_pattern(name, cells, suppress, _QUARTERS))
    slots = np.column_stack([rows["slots"], *rows["tags"][:, :, :1].swapaxes(0, 1)])
    for field, name in categories.items():
        _, cells, sizes = np.unique(slots[:, field], return_inverse=True, return_counts=True)
        frequent = (sizes[cells] >= _FEWEST_ROWS) & (slots[:, field] != UNKNOWN)
        found.append(_pattern(name, np.where(frequent, cells + 1, 0), suppress, None))
    found.sort(key=lambda pattern: -pattern.explained)
    return [pattern for pattern in found if pattern.explained >= _LEAST_EXPLAINED][:_MOST_PATTERNS]


def _pattern(name: str, cells: Array, suppress: Array, labels: Sequence[str] | None) -> Pattern:
    sizes = np.bincount(cells)
    shares = np.bincount(cells, suppress) / np.maximum(1, sizes)
    explained = float(shares[cells].var() / suppress.var())
    most = int(shares.argmax())
    where = labels[most] if labels else None
    return Pattern(feature=name, where=where, share=float(shares[most]), explained=explained)

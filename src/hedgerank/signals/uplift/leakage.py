"""Features that give away which rows were shown. With one, noise can be certified as harm."""

from collections.abc import Iterator, Sequence

import numpy as np

from hedgerank.core.arrays import Array, Columns, take
from hedgerank.core.errors import DataError
from hedgerank.signals.uplift.trials import units_of

_ROWS = 50_000  # the latest ones are looked at
_BINS = 16
_SIGMAS = 6
_EXPLAINED = 0.1  # of the variance of the arm, given its propensity


def check_features(window: Columns, fields: dict[int, str], numbers: Sequence[str]) -> None:
    """Refuse a feature whose values, in half of the rows, predict the arm of the reserved half.

    No unit is in both halves, so under randomisation no prediction can beat the propensity.
    """
    rows = take(window, slice(-_ROWS, None))
    held, propensity = rows["reserved"], rows["propensity"]
    surprise = rows["shown"] - propensity
    units = np.unique(units_of(rows["unit"][held]), return_inverse=True)[1]
    actual, variance = surprise[held], (propensity * (1 - propensity))[held]
    for name, cells in _cells(rows, fields, numbers):
        sums, sizes = (np.bincount(cells, each * ~held) for each in (surprise, 1))
        guess = (sums / (sizes + 1))[cells[held]]
        if np.sum((actual - guess) ** 2) >= (1 - _EXPLAINED) * np.sum(actual**2):
            continue
        gains, stakes = (np.bincount(units, guess * each) for each in (actual, variance**0.5))
        if gains.sum() > _SIGMAS * max(gains @ gains, stakes @ stakes) ** 0.5:
            raise DataError(
                f'uplift: the feature "{name}" tells which rows were shown, far better than their '
                "propensity does. If it comes from the arm, or is known only afterwards, take it "
                "out of [features]. If the chance depends on it, log that chance as `propensity`. "
                "If users or sessions were randomised as a whole, name them as `unit`."
            )


def _cells(
    rows: Columns, fields: dict[int, str], numbers: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """Each feature as small integers: a category, the first of some tags, or a number's bin."""
    slots = np.column_stack([rows["slots"], *rows["tags"][:, :, :1].swapaxes(0, 1)])
    for field, name in fields.items():
        yield name, np.unique(slots[:, field], return_inverse=True)[1]
    for name, values in zip(numbers, rows["numbers"].T, strict=True):
        edges = np.quantile(values, np.linspace(0, 1, _BINS + 1), method="lower")
        # A value on an edge gets a cell of its own, since it may be most of one arm.
        yield name, np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")

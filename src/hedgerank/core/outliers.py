"""What counts as an outlier among labels, rewards or users' totals."""

import math

import numpy as np

from hedgerank.core.arrays import Array

_FACTOR = 5
_RANK = 20


def outlier_limit(values: Array) -> float:
    """The magnitude above which a value is an outlier: five times a large but ordinary one.

    The ordinary value is the 20th largest, though never above the 99th percentile or below the
    90th. Zeros are ignored, so that a rare purchase is compared with other purchases.

    Args:
        values: Numbers of either sign. NaN is ignored.

    Returns:
        The limit, which is infinite if fewer than two values differ from zero.
    """
    return _FACTOR * largest_ordinary(values)


def largest_ordinary(values: Array) -> float:
    """The large but ordinary magnitude on which `outlier_limit` is based."""
    magnitudes = np.abs(values)
    magnitudes = magnitudes[magnitudes > 0]
    count = len(magnitudes)
    if count < 2:
        return math.inf
    rank = max(2, count // 100 + 1, min(_RANK, count // 10 + 1))
    return float(np.partition(magnitudes, -rank)[-rank])

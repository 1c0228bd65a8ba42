"""Numbers on a scale that a network can learn from, whatever their units and outliers."""

import math

import numpy as np

from hedgerank.core import formulas
from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, compiled

_scaled = compilable(formulas.scaled)
_FIT_ROWS = 32_768
_SKEWED = 1.5  # the upper decile is this much further from the median than the lower one


class Scaler:
    """gain × (asinh((x − origin) / knee) − shift), bounded, and a flag for missing.

    asinh is straight near 0 and a logarithm beyond. For an amount with a long upper tail the
    origin is 0 and the knee is low, so nearly all of it is on a log scale; for any other column
    they are the median and twice the spread, so only outliers are. The result has median 0 and a
    spread near 1.

    A column's scale is fixed by the first rows in which it varies, since changing it would change
    the meaning of what was learned. Until then it reads as 0.
    """

    def __init__(self, columns: int, saved: Array | None = None) -> None:
        self.state = np.zeros((4, columns, 1)) if saved is None else saved

    def fit(self, numbers: Array) -> None:
        """Fix the scale of each column, a row of `numbers`, that has none yet."""
        for column in np.flatnonzero(self.state[1] == 0):
            values = numbers[column][np.isfinite(numbers[column])][:_FIT_ROWS]
            if len(values) and values.min() < values.max():
                self.state[:, column, 0] = _scale_of(values)

    def transform(self, numbers: Array, out: Array) -> None:
        """Write scaled numbers, and then their flags, into the first columns of `out`."""
        _transform(numbers, self.state, out)


@compiled
def _transform(numbers: Array, scales: Array, out: Array) -> None:
    columns = len(numbers)
    for column in range(columns):
        origin, per_knee, shift, gain = scales[:, column, 0]
        previous, result = math.nan, 0.0
        for row, value in enumerate(numbers[column]):
            if value != previous:  # a request's candidates share many values
                result = 0.0 if math.isnan(value) else _scaled(value, origin, per_knee, shift, gain)
            out[row, column], out[row, columns + column], previous = (
                result,
                math.isnan(value),
                value,
            )


def _scale_of(values: Array) -> tuple[float, float, float, float]:
    least, low, median, high = np.quantile(values, [0.01, 0.1, 0.5, 0.9])
    if least >= 0 and high - median > _SKEWED * (median - low):
        origin, knee = 0.0, np.quantile(values[values > 0], 0.05)
    else:
        origin, knee = median, 2 * _spread(values)
    per_knee = 1 / max(knee, 1e-300)
    with np.errstate(over="ignore"):
        bent = np.arcsinh(((values - origin) * per_knee).clip(-1e30, 1e30))
    return origin, per_knee, float(np.median(bent)), 1 / max(_spread(bent), 1e-3)


def _spread(values: Array) -> float:
    """Near the standard deviation for a normal column, and above 0 for any that varies."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
    others = values[values != median]
    return (high - low) / 2.563 or (np.median(np.abs(others - median)) if len(others) else 0.0)

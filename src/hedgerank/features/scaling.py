"""Numbers on a scale that a network can learn from, whatever their units and outliers."""

import numpy as np

from hedgerank.logs.rows import Array

_BOUND = 1e3  # in spreads from the centre; asinh takes it to 7.6
_FIT_ROWS = 32_768


class Scaler:
    """asinh((x − median) / spread), and a flag for missing.

    A column's median and spread are fixed by the first rows in which it varies, since changing
    them would change the meaning of what was learned. Until then it reads as 0.
    """

    def __init__(self, columns: int, saved: Array | None = None) -> None:
        self.state = np.zeros((2, columns, 1)) if saved is None else saved
        self._centre: Array = self.state[0]
        self._per_spread: Array = self.state[1]

    def fit(self, numbers: Array) -> None:
        """Fix the scale of each column, a row of `numbers`, that has none yet."""
        for column in np.flatnonzero(self._per_spread == 0):
            values = numbers[column][np.isfinite(numbers[column])][:_FIT_ROWS]
            if len(values) and values.min() < values.max():
                low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
                spread = (high - low) / 1.349 or np.median(
                    np.abs(values[values != centre] - centre)
                )
                self._centre[column], self._per_spread[column] = centre, 1 / max(spread, 1e-300)

    def transform(self, numbers: Array, values: Array, missing: Array) -> None:
        """Write the scaled numbers and their flags, all of one shape."""
        missing[:] = gaps = np.isnan(numbers)
        with np.errstate(over="ignore"):
            values[:] = ((numbers - self._centre) * self._per_spread).clip(-_BOUND, _BOUND)
        np.copyto(values, 0, where=gaps)
        np.arcsinh(values, out=values)

"""Time grouped thresholds (CoCo-M) beside crepes' Mondrian regressor, in CPU time.

    python -m benchmarks.grouped_thresholds [--rows N]

Both calibrate on a million rows and give a threshold to a million more, from the same arrays. They
do the same job in different ways: crepes takes a quantile of absolute errors in each group, and
CoCo-M a scale for each group and one pooled quantile. With the normal errors used here the two
estimate the same threshold, so their mean gap is printed as a check.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from crepes import ConformalRegressor

from hedgerank.signals.uplift.conformal import coco

ALPHA = 0.05


def timed(job: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """The least CPU time of several runs, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def compare(rows: int, count: int, *, text: bool, repeats: int) -> None:
    rng = np.random.default_rng(0)
    codes, observed = rng.integers(count, size=(2, rows)), rng.standard_normal((2, rows))
    uplift = observed + rng.uniform(0.5, 2, count)[codes] * rng.standard_normal((2, rows))
    groups = np.array([f"slot{code}" for code in range(count)])[codes] if text else codes

    def ours() -> np.ndarray:
        rule = coco(
            uplift[0], variant="M-alpha", alpha=ALPHA, observed=observed[0], groups=groups[0]
        )
        return rule.thresholds(uplift[1], groups=groups[1])

    def theirs() -> np.ndarray:
        regressor = ConformalRegressor().fit(observed[0] - uplift[0], bins=groups[0])
        bounds = regressor.predict_int(uplift[1], bins=groups[1], confidence=1 - 2 * ALPHA)
        return uplift[1] - bounds[:, 1]

    (our_time, our), (their_time, their) = timed(ours, repeats), timed(theirs, repeats)
    print(
        f"{count:>4} {'text' if text else 'integer':<7} groups: hedgerank {our_time * 1e3:5.0f} ms,"
        f" crepes {their_time * 1e3:5.0f} ms, {their_time / our_time:4.1f}x;"
        f" thresholds differ by {np.abs(our / their - 1).mean():.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    for count, text in ((5, False), (100, False), (5, True)):
        compare(options.rows, count, text=text, repeats=options.repeats)


if __name__ == "__main__":
    main()

"""The arithmetic by which a row's values become the graph's inputs.

The encoder compiles these functions, and an export carries their source, so they use nothing but
`math`.
"""

import math


def scaled(value: float, origin: float, per_knee: float, shift: float, gain: float) -> float:
    """A numeric feature on the network's scale: gain × (asinh(x) − shift), within ±8."""
    x = (value - origin) * per_knee
    bent = math.copysign(math.log(abs(x) + math.sqrt(min(x * x, 1e300) + 1)), x)
    return max(-8.0, min(8.0, (bent - shift) * gain))


def bin_of(scaled_value: float, bins: int) -> int:
    """Which of about so many bins, counted from 1, holds a scaled number."""
    return 1 + int(max(0.0, min(bins - 1.0, (scaled_value + 1.6) / 3.2 * bins)))


def moderated(logit: float, variance: float) -> float:
    """The logit of the mean probability, when the logit itself has this variance."""
    return logit / math.sqrt(1 + math.pi * variance / 8)

"""The uplift signal of a config."""

from hedgerank.signals.base import Context, Signal
from hedgerank.signals.uplift.posterior.signal import PosteriorSignal
from hedgerank.signals.uplift.threshold_signal import ThresholdSignal


def build(name: str, context: Context) -> Signal:
    """The default rule reads a posterior; the others set a threshold on networks' estimates."""
    assert context.config.uplift is not None
    kind = PosteriorSignal if context.config.uplift.rule == "posterior" else ThresholdSignal
    return kind(name, context)

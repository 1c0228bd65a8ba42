"""The config of the uncertainty signal."""

from hedgerank.config.signal import SignalSection


class Uncertainty(SignalSection):
    """`[uncertainty]`."""

    package = "hedgerank.signals.uncertainty"

"""The config of the uplift signal."""

from hedgerank.config.signal import SignalSection


class Uplift(SignalSection):
    """`[uplift]`."""

    package = "hedgerank.signals.uplift"

"""The config of the debias signal."""

from hedgerank.config.signal import SignalSection


class Debias(SignalSection):
    """`[debias]`."""

    package = "hedgerank.signals.debias"

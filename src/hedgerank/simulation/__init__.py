"""Simulated worlds that know the truth: a video feed, a search page and a randomised trial."""

from hedgerank.simulation.trial import trial

__all__ = ["trial"]

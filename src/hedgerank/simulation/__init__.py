"""Simulated worlds that know the truth: a video feed, a search page and a randomised trial."""

from hedgerank.simulation.search import SearchPage
from hedgerank.simulation.trial import trial
from hedgerank.simulation.video import VideoPlatform

__all__ = ["SearchPage", "VideoPlatform", "trial"]

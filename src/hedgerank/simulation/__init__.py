"""Simulated worlds that know the truth: a video feed, a search page, a table and a trial."""

from hedgerank.simulation.response_table import ResponseTable
from hedgerank.simulation.search import SearchPage
from hedgerank.simulation.trial import trial
from hedgerank.simulation.video import VideoPlatform

__all__ = ["ResponseTable", "SearchPage", "VideoPlatform", "trial"]

"""The analysis of an A/B test, from rows of events or of units."""

from hedgerank.experiments.analysis import ab
from hedgerank.experiments.design import Design

__all__ = ["Design", "ab"]

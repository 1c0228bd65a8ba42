"""The analysis of an A/B test, from rows of events or of units."""

from hedgerank.evaluation.ab.analysis import ab
from hedgerank.evaluation.ab.plan import Plan

__all__ = ["Plan", "ab"]

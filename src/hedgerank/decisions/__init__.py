"""The server's log: what it decided, what came of it, and the two joined. Needs no web stack."""

from hedgerank.decisions.segments import is_decision_log
from hedgerank.decisions.table import read_decisions

__all__ = ["is_decision_log", "read_decisions"]

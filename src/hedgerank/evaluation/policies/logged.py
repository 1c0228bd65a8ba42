"""Logged requests as a comparison of policies needs them: every candidate, and what came of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import Keys
from hedgerank.core.rows import Rows
from hedgerank.io.sources import Source


@dataclass(frozen=True, kw_only=True)
class Outcomes(Columnar):
    """What the log says of each candidate. The fields after `shown` count only where it is set."""

    request: Keys  # as `Rows.lists` gives it
    unit: Keys  # what is independent of the others: the user, or else the request
    item: Keys
    request_rows: Array  # how many rows the log shows for this request; 0 if they are all here
    shown: Array
    position: Array | None
    propensity: Array | None  # of this item at this position, given the request's candidates
    weight: Array
    rewards: Columns  # the tasks' labels, and any other reward by its name; NaN where missing


@dataclass(frozen=True, kw_only=True)
class LoggedCandidates(Columnar):
    """Candidates of logged requests, not yet scored."""

    rows: Rows  # with no position, as when ranking
    outcomes: Outcomes


@dataclass(frozen=True, kw_only=True)
class LoggedRequests:
    """The requests of a log. `candidates` can be read once, and a request may span its parts."""

    candidates: Iterable[LoggedCandidates]
    only_shown: bool = False  # the log's own rows are all the candidates that there are
    first_position: float = 0
    shown_rows: int = 0  # in the log, if some of them may have no candidates
    sources: Sequence[Source] = ()  # in which to look for the names of categories
    notes: list[str] = field(default_factory=list)  # complete once `candidates` has been read

"""The logs that `fit`, `update` and `evaluate` are given, of which some may be the server's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.event_rows import event_rows
from hedgerank.decisions.joined_rows import JoinedRows
from hedgerank.decisions.joining import LogJoin
from hedgerank.decisions.segments import Place, is_decision_log
from hedgerank.decisions.sent_fields import SentFields
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, TableRows, open_log, open_rows
from hedgerank.io.sources import listed
from hedgerank.scoring.snapshot import Snapshot


class ServedRows:
    """The part of the server's log that a model has not learned, as a `RowSource`.

    Args:
        folders: The log.
        learned: The model's bookmarks.
        heaviest: The most that a row may weigh, whatever its client says.
        wait_minutes: Take requests of this age even if their waiting time is not over.
        corrections: Also give the learned rows whose labels have changed.
        required: Raise a DataError at the end if there was no row.
    """

    unlearned, source = True, None

    def __init__(
        self,
        folders: Sequence[Place],
        learned: Bookmarks,
        *,
        heaviest: float | None,
        wait_minutes: float | None,
        corrections: bool,
        required: bool,
    ) -> None:
        self.name, self.progress = ", ".join(map(str, folders)), 0.0
        self._join = LogJoin(folders, learned, wait_minutes=wait_minutes)
        self._heaviest, self._corrections, self._required = heaviest, corrections, required
        self._known, self._invalid = Counter[LogColumn](), Counter[LogColumn]()
        self._corrected, self._skipped, self._newest = 0, Counter[str](), learned.newest

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        """What was seen, flipped or corrected, and then the events."""
        found = False
        for rows in filter(len, self._logged(parser)):
            found, self.progress = True, self._join.progress
            if rows.time is not None:
                self._newest = max(self._newest or 0, int(rows.time.max()))
            if rows.weight is not None and self._heaviest:
                rows = replace(rows, weight=rows.weight.clip(max=self._heaviest))
            yield rows
        if self._required and not found:
            cause = "The decision log has no new event, and no new request with feedback whose "
            cause += "waiting time is over."
            raise DataError(" ".join([cause, *self.notes()]))

    def candidates(self, parser: Parser) -> Iterator[Rows]:
        """The uniform sample of the candidates of each request that is newly answered."""
        for joined in () if parser.config.log.of_events else self._join.chunks(feedback=False):
            was_answered = joined.requests["was_answered"].gather(joined.candidates["request"])
            if len(which := np.flatnonzero(joined.candidates["sampled"] & ~was_answered)):
                self.progress = self._join.progress
                yield JoinedRows(parser, joined).rows(which)

    def bookmarks(self) -> Bookmarks:
        """Those of a model that has learned what `logged` gave."""
        return replace(self._join.bookmarks, newest=self._newest)

    def notes(self) -> list[str]:
        """What `logged` corrected, missed or left out, for people to read."""
        notes = self._join.notes()
        if flood := self._skipped["flood"]:
            notes.append(f"Events skipped, as one user sent a flood for one item: {flood:,}.")
        if self._corrected:
            notes.append(f"Learned rows that later feedback corrected: {self._corrected:,}.")
        notes += [
            f"Values of {column.purpose} left out, as they are out of range: {count:,}."
            for column, count in self._invalid.items()
            if count
        ]
        return notes + [
            f'No feedback gave {column.purpose} a value: it needs "{column.source}".'
            for column, count in self._known.items()
            if column.outcome and not count
        ]

    def _logged(self, parser: Parser) -> Iterator[LoggedRows]:
        self._known, self._invalid, self._corrected = Counter(), Counter(), 0
        self._skipped.clear()
        # To a model of events, an item that was seen is no event.
        for joined in () if parser.config.log.of_events else self._join.chunks():
            reader = JoinedRows(parser, joined)
            yield from reader.news()
            self._known.update(reader.known)
            self._invalid.update(reader.invalid)
            for rows in reader.corrections(self._join.newest) if self._corrections else ():
                self._corrected += len(rows)
                yield rows
        for table, slots, times in self._join.events():
            events = SentFields(parser, len(slots), table.reader(slots))
            yield event_rows(events, times, self._skipped)


class OpenedLogs:
    """Files, frames and decision logs as sources of rows.

    Args:
        config: How files are laid out.
        log: Logs with outcomes, or None.
        candidates: Further candidates with no outcomes, or None.
        model: Its bookmarks say what it has learned, and as in its live state, no row from a
            client weighs more than its heaviest. None for `fit`.
        updating: Whether the model is to learn on. Then a decision log also gives corrections,
            and need not have anything new.
        wait_minutes: Take the server's requests of this age even if feedback may still come.

    Attributes:
        log: The sources of rows with outcomes.
        candidates: The sources of rows without.
    """

    def __init__(
        self,
        config: Config,
        log: Any,
        candidates: Any = None,
        *,
        model: Snapshot | None = None,
        updating: bool = False,
        wait_minutes: float | None = None,
    ) -> None:
        given = [] if log is None else listed(log)
        folders = [each for each in given if is_decision_log(each)]
        if wait_minutes is not None and not folders:
            raise ConfigError("The wait applies only to a decision log, and none was given.")
        others = [each for each in given if not is_decision_log(each)]
        files = open_log(config, others) if others or (log is not None and not folders) else []
        more = [] if candidates is None else open_rows(config, candidates)
        self.log: list[RowSource] = [*map(TableRows, files)]
        self.candidates: list[RowSource] = [*map(TableRows, more)]
        self._served = None
        if folders:
            self._served = ServedRows(
                folders,
                Bookmarks.of(model.arrays) if model else Bookmarks(),
                heaviest=model.manifest["encoder"].get("heaviest_weight") if model else None,
                wait_minutes=wait_minutes,
                corrections=updating,
                required=not (updating or files),
            )
            self.log.append(self._served)
            self.candidates.append(self._served)

    def bookmarks(self) -> SavedArrays:
        """Once the log has been read: the bookmarks to save with the model that learned it."""
        return self._served.bookmarks().arrays() if self._served else SavedArrays()

    def notes(self) -> list[str]:
        """Once the log has been read: what was left out of the server's, for people to read."""
        return self._served.notes() if self._served else []

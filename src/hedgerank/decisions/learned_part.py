"""Which records of a decision log a version of a model has learned, and so must not count again."""

from collections.abc import Sequence

from hedgerank.decisions.attribution import RETRY_WINDOW
from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.framing import HOUR, RecordKind
from hedgerank.decisions.segments import Segment
from hedgerank.decisions.tail import Origin, Record, record_at
from hedgerank.scoring.scorer import Scorer


class LearnedPart:
    """What the bookmarks say, and for a model that has since learned files, what those hold.

    Files are taken to hold all that happened up to their newest row, unless it happened while a
    model that already had that row was serving: their clock may run ahead of the server's.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._bookmarks = Bookmarks.of(scorer.snapshot.arrays)
        from_files = scorer.newest > (self._bookmarks.newest or 0)
        self._files_end = 1000 * scorer.newest if from_files else 0

    def has(self, kind: int, origin: Origin) -> bool:
        """Whether a record lies before the bookmark for its kind."""
        marks = self._bookmarks
        offsets = marks.requests if kind == RecordKind.DECISIONS else marks.feedback
        return origin.start < offsets.get(origin.file, 0)

    def files_end(self, model_clock: int) -> int:
        """Up to what time learned files hold what was logged under a model with this clock."""
        return self._files_end if model_clock < self._files_end else 0

    def first_turn_to_read(self, segments: Sequence[Segment], most_stamps: int) -> int:
        """Where to begin a log, so as to see all that is unlearned and what it may refer to.

        Args:
            segments: The log's files in turn.
            most_stamps: How many to look back over at most; 0 to look back only for retries.
        """
        first = next((n for n in range(len(segments)) if self._has_news(segments, n)), None)
        first = len(segments) - 1 if first is None else first
        start, stamps = first, 0
        for segment in reversed(segments[:first]):
            records = segment.index().records if most_stamps else None
            limit = 0 if records is None else int(records["limit"].max(initial=0))
            age = (segments[first].hour - segment.hour - 1) * HOUR
            if stamps > most_stamps or (segment.size() and age > max(limit, RETRY_WINDOW)):
                break
            start -= 1
            stamps += 0 if records is None else int(records["size"].clip(min=1).sum())
        return segments[start].turn if segments else 0

    def _has_news(self, segments: Sequence[Segment], number: int) -> bool:
        segment, following = segments[number], segments[number + 1 : number + 2]
        if following and (after := record_at(following[0], 0)) and self._in_files(after):
            return False
        learned = self._bookmarks.learned_up_to(segment.key)
        return learned < segment.size() and len(segment.index(learned).records) > 0

    def _in_files(self, record: Record) -> bool:
        return bool(record.stamps["time"].max() <= self.files_end(record.frame.model_clock))

"""Watching the room that the decision log has, and removing what `keep_days` lets go."""

import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.retention import remove_learned
from hedgerank.decisions.segments import segments_of
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.server.metrics import Metrics

EVERY_SECONDS = 60
_REMIND = 3600  # seconds between warnings
_LOW_SHARE, _LOW_BYTES = 0.1, 1 << 30  # of the disk that is free

logger = logging.getLogger("hedgerank")


class Housekeeper:
    """Looks after one log. Several workers may each have one.

    Args:
        log: The log's folder.
        model: The model folder, whose versions say what has been learned.
        metrics: Is told the log's size and the free space.
        clock: Gives the epoch seconds that the log records.
    """

    def __init__(
        self, log: Path, model: Path, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self._log, self._model, self._metrics, self._clock = log, Folder(model), metrics, clock
        self._warned: float | None = None
        self._bookmarks: dict[tuple[Path, int], Bookmarks] = {}  # reading a version verifies it all

    def tidy(self, keep_days: float | None) -> None:
        """Remove old hours if `keep_days` is set, and warn if space is running out."""
        try:
            if keep_days is not None:
                self._remove_before(int(self._clock() / 3600 - 24 * keep_days))
        finally:
            self._check_space(keep_days)

    def _remove_before(self, hour: int) -> None:
        # A rollback brings back the version before, which must find what it has to learn.
        versions = [(path, path.stat().st_mtime_ns) for path in self._model.versions()]
        self._bookmarks = {
            each: self._bookmarks.get(each) or Bookmarks.of(Snapshot.read(each[0]).arrays)
            for each in versions
        }
        if hours := remove_learned(self._log, hour, list(self._bookmarks.values())):
            logger.info("Removed %d learned hours from %s.", hours, self._log)

    def _check_space(self, keep_days: float | None) -> None:
        disk, segments = shutil.disk_usage(self._log), segments_of([self._log])
        sizes = [segment.size() for segment in segments]
        yesterday = self._clock() / 3600 - 24
        daily = sum(n for each, n in zip(segments, sizes, strict=True) if each.hour >= yesterday)
        low = disk.free < max(_LOW_SHARE * disk.total, _LOW_BYTES, 3 * daily)
        self._metrics.get("log_bytes").set(sum(sizes))
        self._metrics.get("log_free_bytes").set(disk.free)
        self._metrics.get("log_space_low").set(low)
        if low and (self._warned is None or time.monotonic() - self._warned > _REMIND):
            self._warned = time.monotonic()
            remedy = "Set" if keep_days is None else "Run `hedgerank update`, or lower"
            logger.warning(
                "The disk of %s is running low on space: %.1f GB are free, and the log grew by "
                "%.1f GB in the last day. %s `keep_days` in [serving].",
                *(self._log, disk.free / 1e9, daily / 1e9, remedy),
            )

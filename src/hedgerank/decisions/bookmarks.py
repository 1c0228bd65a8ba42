"""How far a model has learned each file of the decision log."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hedgerank.core.saved import SavedArrays


@dataclass(kw_only=True)
class Bookmarks:
    """Two offsets for the key of each file.

    A model has learned the requests before the first offset, each with all its feedback that lies
    before the second offset of any file. It has also learned the events before the second.
    """

    requests: dict[int, int] = field(default_factory=dict)
    # A model that learned a file of format 1 has no second offset for it: it has learned each of
    # those requests with all the feedback that counts.
    feedback: dict[int, int] = field(default_factory=dict)
    newest: int | None = None  # the time of the newest row learned from the log, in milliseconds

    @classmethod
    def of(cls, model_arrays: SavedArrays) -> Self:
        """The bookmarks among a model's arrays."""
        saved, none = model_arrays.under("bookmarks"), np.zeros((0, 2))
        return cls(
            requests=dict(saved.get("decisions", none).tolist()),
            feedback=dict(saved.get("feedback", none).tolist()),
            newest=int(saved["newest"][0]) if "newest" in saved else None,
        )

    def arrays(self) -> SavedArrays:
        """What a model saves under "bookmarks"."""
        saved = SavedArrays(
            (name, np.array(sorted(offsets.items()), np.int64).reshape(-1, 2))
            for name, offsets in (("decisions", self.requests), ("feedback", self.feedback))
        )
        if self.newest is not None:
            saved["newest"] = np.array([self.newest], np.int64)
        return saved

    def learned_up_to(self, file: int) -> int:
        """The offset before which nothing in a file is left to learn."""
        return min(self.requests.get(file, 0), self.feedback.get(file, 0))

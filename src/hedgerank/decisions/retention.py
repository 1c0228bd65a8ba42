"""Removing the oldest hours of a decision log, once they have been learned."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np

from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.framing import RecordKind
from hedgerank.decisions.segments import Place, Segment, segments_of


def remove_learned(log: Place, before_hour: int, models: Sequence[Bookmarks]) -> int:
    """Remove hours from the oldest on, up to the first that still has something to teach.

    An hour does if one of its records is unlearned, if unlearned feedback is for one of its
    requests, or if it holds feedback for an unlearned request.

    Args:
        log: The log's folder.
        before_hour: The first hour to keep in any case, counted from 1970.
        models: The bookmarks of each model that must have learned an hour.

    Returns:
        How many hours were removed.
    """
    segments, removed = segments_of([log]), 0
    old = [segment for segment in segments if segment.hour < before_hour]
    unlearned_keys = None
    for _, group in groupby(old if models else (), lambda segment: segment.hour):
        files = list(group)
        if any(len(_unlearned_keys(file, models)) for file in files):
            break
        if unlearned_keys is None:
            unlearned_keys = np.concatenate([_unlearned_keys(each, models) for each in segments])
        if any(np.isin(_request_keys(file), unlearned_keys).any() for file in files):
            break
        for file in files:
            file.path.unlink(missing_ok=True)
        with suppress(OSError):  # another worker has removed it, or it holds something else
            files[0].path.parent.rmdir()
        removed += 1
    return removed


def _unlearned_keys(segment: Segment, models: Sequence[Bookmarks]) -> np.ndarray:
    index = segment.index(min(model.learned_up_to(segment.key) for model in models))
    return index.stamps["key"]


def _request_keys(segment: Segment) -> np.ndarray:
    index = segment.index()
    kinds = RecordKind.DECISIONS, RecordKind.FEEDBACK
    return index.stamps_in(np.isin(index.records["kind"], kinds))["key"]

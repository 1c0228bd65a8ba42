"""Taking items out of what a model recommends, as a new version of the model."""

import copy
import hashlib
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.features.retriever import NO_ITEMS
from hedgerank.features.values import parse_values
from hedgerank.scoring.recommending import refusal
from hedgerank.scoring.scorer import RETIRED, Scorer
from hedgerank.scoring.snapshot import Snapshot


def with_retired(scorer: Scorer, items: Sequence[Any], *, undo: bool) -> tuple[Scorer, list[Any]]:
    """A model with some items retired, or with `undo` brought back. It keeps what was observed.

    Also returns the items that are not in the catalogue. They are retired all the same, since a
    server may know them from events since the save.
    """
    if reason := refusal(scorer):
        raise RefusedError(reason)
    if isinstance(items, str | bytes) or not hasattr(items, "__len__"):
        raise DataError(f"Give the items to retire as a list of ids, not {items!r:.60}.")
    snapshot, catalogue, items = scorer.snapshot, scorer.retriever.catalogue, list(items)
    keys = parse_values(scorer.encoder.parser, str(scorer.config.log.item), items)
    unknown, keys = list(compress(items, catalogue.find(keys) == UNKNOWN)), catalogue.salted(keys)
    before = snapshot.arrays.get(RETIRED, NO_ITEMS)
    retired = np.setdiff1d(before, keys) if undo else np.union1d(before, keys)
    if len(retired) == len(before):
        return scorer, unknown
    digest = hashlib.sha256(snapshot.version.encode() + retired.tobytes()).hexdigest()
    manifest = snapshot.manifest | {"version": f"{snapshot.manifest['updates']}-{digest[:10]}"}
    arrays, scorer = SavedArrays(snapshot.arrays | {RETIRED: retired}), copy.copy(scorer)
    scorer.snapshot = Snapshot(manifest, snapshot.graph, arrays)
    return scorer, unknown

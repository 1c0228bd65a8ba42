"""The labels, logged scores and positions of parsed rows, as the matrices of a batch."""

from collections.abc import Sequence

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.links import to_link
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.features.layout import POSITIONS

_LARGEST = 1e18  # leaves float32 room to add up many


def label_matrices(rows: LoggedRows, tasks: Sequence[str]) -> tuple[Array, Array]:
    """[n, tasks] labels that count, and the labels that corrections replace. NaN for none."""
    labels, learned = (
        _matrix(each, tasks, len(rows)) for each in (rows.labels, rows.learned_labels)
    )
    if not rows.learned_labels:
        labels[~rows.impression] = np.nan
    else:  # among other rows, a correction's learned labels are not absent, and theirs are
        is_correction = ~np.isinf(next(iter(rows.learned_labels.values())))
        labels[~(rows.impression | is_correction)] = learned[~is_correction] = np.nan
    return labels, learned


def given_links(config: Config, rows: Rows, size: int) -> Array:
    """[n, tasks] logged scores on the link scale; NaN for a task that has none."""
    given = np.empty((size, len(config.tasks)), np.float32)
    given.fill(np.nan)
    for index, (name, task) in enumerate(config.tasks.items() if rows.scores else ()):
        if task.prediction:
            score = rows.scores[name]
            link = to_link(task.kind, score) if task.scale == "mean" else score
            given[:, index] = link.clip(-_LARGEST, _LARGEST)
    return given


def positions(rows: Rows, size: int) -> Array:
    """0 where the position is left out, else 1 + the position, up to a limit."""
    if rows.position is None:
        return np.zeros(size, np.int64)
    return 1 + rows.position.clip(0, POSITIONS - 1).astype(np.int64)


def _matrix(columns: Columns, tasks: Sequence[str], size: int) -> Array:
    matrix = np.full((size, len(tasks)), np.nan, np.float32)
    for index, name in enumerate(tasks):
        if name in columns:
            matrix[:, index] = columns[name].clip(-_LARGEST, _LARGEST)
    return matrix

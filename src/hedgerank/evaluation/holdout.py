"""`fit` with a holdout: learn the start of a log, evaluate on its end, and then learn that too."""

from collections.abc import Sequence
from dataclasses import replace

from hedgerank.config import Config
from hedgerank.core.parallel import thread_count
from hedgerank.core.results import Report
from hedgerank.evaluation.baselines import baseline_columns, baseline_names
from hedgerank.evaluation.evaluate import report_on
from hedgerank.evaluation.split import HoldoutSize, LogSplit
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.training.request import Learned, TrainingRequest
from hedgerank.training.trainer import learn


def fit_with_holdout(
    config: Config, request: TrainingRequest, holdout: str | float, baselines: Sequence[str] | str
) -> tuple[Snapshot, Learned, Report]:
    """A model of the whole log, what it learned, and how it did on the end before learning it.

    Args:
        config: The model's.
        request: The log, and how to learn it.
        holdout: How much of the log's end: a time such as "3d", or a share such as 0.2 or "20%".
        baselines: Columns or expressions by which the rows could be ordered instead.
    """
    size, baselines = HoldoutSize.parse(holdout, config), baseline_names(baselines)
    with LogSplit(config, request.log, size, baseline_columns(config, baselines)) as split:
        snapshot, first = learn(config, None, _part(request, split, held_out=False))
        rows, threads = split.sides(request.log, held_out=True), thread_count(request.threads)
        report = report_on(Scorer(snapshot), rows, split.name, baselines, threads, checked=False)
        # `fit` does not compare a log's days with each other. With no time, the two parts may
        # well share pairs of a user and an item.
        rest = replace(
            _part(request, split, held_out=True),
            force=True,
            redelivered="refuse" if config.log.time else "learn",
        )
        snapshot, second = learn(config, snapshot, rest)
    learned = replace(
        second,
        rows=first.rows + second.rows,
        late_rows=0,
        skipped_rows=first.skipped_rows + second.skipped_rows,
        periods=first.periods + second.periods,
        seconds=first.seconds + second.seconds,
        notes=[note for note in dict.fromkeys(first.notes + second.notes) if _stands(note, second)],
    )
    return snapshot, learned, report


def _part(request: TrainingRequest, split: LogSplit, *, held_out: bool) -> TrainingRequest:
    return replace(
        request,
        log=split.sides(request.log, held_out=held_out),
        candidates=split.sides(request.candidates, held_out=held_out),
    )


def _stands(note: str, last: Learned) -> bool:
    """A column that the start of the log could not give may have been learned since."""
    return " is left out: " not in note or note in last.notes

"""Daily updates from a server's log in which some positive labels arrive late.

    python -m benchmarks.late_labels DATA    # DATA holds kuairand/ and movietweetings/

A real log is replayed as the server's log would give it: a late positive is first a 0, and some
updates later a correction. The model is fitted on the first period, which is complete, and updated
with each of the next nine. KuaiRand's periods are days, and MovieTweetings' are weeks. The test is
the period after them. The mean prediction is over that of a model whose labels were never late,
averaged over the last three updates.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks import feeds, harness
from hedgerank.core.metrics import auc
from hedgerank.core.rows import LoggedRows
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import TableRows
from hedgerank.io.sources import open_sources
from hedgerank.training.request import TrainingRequest
from hedgerank.training.trainer import learn

PERIODS = 10
LATENESS = [
    (0.5, 1),
    (0.5, 3),
    (1.0, 1),
    (1.0, 3),
]  # the share of positives, and by how many periods


class Served(TableRows):
    """A frame as the server's log would give it. Late rows correct their labels from 0."""

    def __init__(self, frame: pl.DataFrame, *, late: bool = False) -> None:
        super().__init__(open_sources(frame)[0])
        self.unlearned, self._late = True, late

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        """See `RowSource`."""
        for rows in super().logged(parser):
            every = rows.impression
            learned = {task: np.zeros(len(rows)) for task in rows.labels if self._late}
            yield replace(rows, served=every, impression=every ^ self._late, learned_labels=learned)


def updated(
    config: dict[str, Any], periods: Sequence[pl.DataFrame], *, share: float, delay: int
) -> Iterator[hedgerank.Model]:
    """The model after each update. The label is the column `label`, and the time is a datetime."""
    log = config["log"]
    wait = timedelta(days=delay * (7 if log.get("period") == "week" else 1))
    is_late = (pl.int_range(pl.len()) % 100 < 100 * share) & (pl.col("label") == 1)
    model = hedgerank.fit(config, periods[0], threads=1)
    for number, rows in enumerate(periods[1:], 1):
        sources = [Served(rows.with_columns(label=pl.col("label") * ~is_late))]
        if share and number > delay:
            late = periods[number - delay].filter(is_late)
            sources.append(Served(late.with_columns(pl.col(log["time"]) + wait), late=True))
        request = TrainingRequest(log=sources, threads=1)
        model = hedgerank.Model(*learn(model.config, model.scorer.snapshot, request))
        yield model


def real_logs(data: Path) -> Iterator[tuple[str, dict[str, Any], list[pl.DataFrame]]]:
    """Each log's name, its `[log]` section, and its periods."""
    days = [day for day in feeds.kuairand(data).days() if len(day) > 5000]
    log = {"time": "time_ms", "timezone": "Asia/Shanghai", "user": "user_id", "item": "video_id"}
    yield "KuaiRand like", log, [day.with_columns(label="is_like") for day in days]
    days, loved = feeds.movietweetings(data).days(), (pl.col("rating") >= 8).cast(int)
    weeks = [
        pl.concat(days[7 * n : 7 * n + 7]).with_columns(label=loved) for n in range(1 + PERIODS)
    ]
    log = {"time": "time", "period": "week", "user": "user_id", "item": "film_id"}
    yield "MovieTweetings", log, weeks


def main() -> None:
    """Print a row for each log and kind of lateness."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    table = []
    for name, log, given in real_logs(parser.parse_args().data):
        config = {"log": log | {"request": "request"}, "tasks": {"y": {"label": "label"}}}
        config["serving"] = {"late_days": 30}
        *periods, test = (
            rows.with_columns(request=pl.format(f"{number}-{{}}", pl.int_range(pl.len())))
            for number, rows in enumerate(given[: 1 + PERIODS])
        )
        on_time = 0.0
        for share, delay in [(0.0, 0), *LATENESS]:
            models = list(updated(config, periods, share=share, delay=delay))[-3:]
            scores = [model.score(test)["y"].to_numpy() for model in models]
            on_time = on_time or float(np.mean(scores))
            row = {"Log": name, "Late": f"{share:.0%}", "Periods late": delay}
            row["Mean prediction"] = f"{np.mean(scores) / on_time:.2f}"
            table.append(row | {"AUC": f"{auc(test['label'].to_numpy(), scores[-1]):.3f}"})
    print(harness.table(table))


if __name__ == "__main__":
    main()

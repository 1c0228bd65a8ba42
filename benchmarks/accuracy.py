"""AUC on real logs with default settings: frozen, updated daily and live, beside LightGBM.

    python -m benchmarks.accuracy DATA     # the folder that holds kuairand/ and movietweetings/

* Frozen: the model as fitted scores all the test rows.
* Updated daily: each test day is scored, and then learned.
* Live: a `[live]` model replays the test rows, with its weights frozen. An outcome is known 60
  seconds after the row's time and its play time. "No events" is that model, fed nothing.

LightGBM gets the same columns, and then also live counters under the same rule: the rows and the
smoothed mean labels of the user, the item and the history keys, and the user's in the last half
hour. It stops early on the last tenth of the training rows and is then refitted on all of them. Of
its settings below, the one that is best on the *test* rows is shown, which favours it.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import hedgerank
from benchmarks import datasets, harness
from hedgerank.core.arrays import Array
from hedgerank.core.rows import LoggedRows
from hedgerank.features.reading import row_periods
from hedgerank.io.sources import open_sources

TASKS = {"kuairand": ["click", "long_view", "like"], "movietweetings": ["loved"]}
LIVE = {"kuairand": {"after": "play_time_ms / 1000"}, "movietweetings": {}}
LEAVES = (15, 63)
MOST_CATEGORIES = (100, 10**9)  # a column with more values is given as a number
DELAY, HALF_HOUR, PRIOR_ROWS = 60_000, 1_800_000, 12


def parsed(model: hedgerank.Model, frame: pl.DataFrame) -> LoggedRows:
    """A frame's rows with their labels, and with what the tables say of their users and items."""
    encoder, chunks = model.scorer.encoder, open_sources(frame)[0].chunks()
    return encoder.complete(LoggedRows.concat([encoder.parser.log(chunk) for chunk in chunks]))


def updated_daily(model: hedgerank.Model, test: pl.DataFrame) -> pl.DataFrame:
    """The test rows' scores, each from a model that has learned all the days before."""
    model, days = hedgerank.Model(model.scorer.snapshot), []
    numbered = test.with_row_index().with_columns(
        day=row_periods(model.config, parsed(model, test))
    )
    for _, rows in sorted(numbered.partition_by("day", as_dict=True).items()):
        days.append(model.score(rows))
        model.update(rows)
    return pl.concat(days).sort("index")


def live_counters(model: hedgerank.Model, rows: LoggedRows) -> Iterator[Array]:
    """Columns of counts and smoothed means, from the outcomes known at each row's time."""
    tasks, user = list(rows.labels), model.config.log.user
    labels = pl.DataFrame(rows.labels).fill_nan(None)
    means = labels.mean().row(0, named=True)
    after = 0 if rows.after is None else (1000 * rows.after).astype(np.int64)
    log = labels.fill_null(strategy="mean").with_columns(rows=1.0, known=rows.time + after + DELAY)

    def sums_before(key: tuple[str, ...], times: Array) -> pl.DataFrame:
        keys = pl.DataFrame({f"key {name}": rows.features[name] for name in key})
        running = pl.col("rows", *tasks).cum_sum().over(keys.columns)
        known = log.hstack(keys).sort("known").with_columns(running)
        asked = keys.with_columns(known=times).with_row_index().sort("known")
        joined = asked.join_asof(known, on="known", by=keys.columns, check_sortedness=False)
        return joined.sort("index").select("rows", *tasks).fill_null(0)

    sums = {key: sums_before(key, rows.time) for key in model.scorer.encoder.layout.history_keys}
    recent = sums[user,] - sums_before((user,), rows.time - HALF_HOUR)
    for each in (*sums.values(), recent):
        yield each["rows"].to_numpy()
        for task in tasks:
            yield ((each[task] + PRIOR_ROWS * means[task]) / (each["rows"] + PRIOR_ROWS)).to_numpy()


def lightgbm_auc(keys: Array, numbers: Array, labels: Array, train: int) -> float:
    """The best AUC on the rows after the first `train`, over a small grid of settings."""
    x, cut, best = np.hstack([keys, numbers], dtype=np.float32), train * 9 // 10, 0.0
    for leaves, most in itertools.product(LEAVES, MOST_CATEGORIES):
        categories = [n for n, column in enumerate(keys.T) if len(np.unique(column)) <= most]
        settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": leaves}
        settings |= {"min_data_in_leaf": 100, "feature_fraction": 0.8, "verbose": -1}
        early = lightgbm.Dataset(x[:cut], labels[:cut], categorical_feature=categories)
        checks = [early.create_valid(x[cut:train], labels[cut:train])]
        stop = [lightgbm.early_stopping(30, verbose=False)]
        rounds = lightgbm.train(settings, early, 1000, checks, callbacks=stop).best_iteration
        rows = lightgbm.Dataset(x[:train], labels[:train], categorical_feature=categories)
        scores = lightgbm.train(settings, rows, rounds).predict(x[train:])
        best = max(best, roc_auc_score(labels[train:], scores))
    return best


def peers(model: hedgerank.Model, split: datasets.Split, task: str) -> dict[str, float]:
    """LightGBM's AUC on the raw columns, and with live counters too."""
    train = split.train.sort(model.config.log.time, maintain_order=True)
    rows, encoder = parsed(model, pl.concat([train, split.test])), model.scorer.encoder
    batch = encoder.encode(rows)
    keys = np.column_stack([batch.slots, *batch.tags[:, :, :3].swapaxes(0, 1)])
    raw = batch.numbers[:, [not number.history for number in encoder.layout.numbers]]
    counted = np.column_stack([raw, *live_counters(model, rows)])
    return {
        name: lightgbm_auc(keys, numbers, rows.labels[task], len(train))
        for name, numbers in (("LightGBM", raw), ("LightGBM, live counters", counted))
    }


def task_metrics(model: hedgerank.Model, test: pl.DataFrame) -> dict[str, dict[str, float]]:
    """What `evaluate` reports for each task."""
    measured = model.evaluate(test)["tasks"].tables["metrics"].filter(slice="all")
    return {row["task"]: row for row in measured.to_dicts()}


def main() -> None:
    """Print a row for each task of each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    arguments, table, means = parser.parse_args(), [], []
    for name, tasks in TASKS.items():
        split = getattr(datasets, name)(arguments.data.resolve() / name)
        model = hedgerank.fit(split.config, split.train)
        live = hedgerank.fit(split.config | {"live": LIVE[name]}, split.train)
        frozen, replayed = task_metrics(model, split.test), task_metrics(live, split.test)
        daily = updated_daily(model, split.test)
        unfed = live.score(split.test.drop(live.config.log.time))
        for task, labels in ((task, parsed(live, split.test).labels[task]) for task in tasks):
            figures = {
                "Frozen": frozen[task]["auc"],
                "Updated daily": roc_auc_score(labels, daily[task]),
                "Live": replayed[task]["auc"],
                "Live, no events": roc_auc_score(labels, unfed[task]),
                "Ordering, frozen": frozen[task]["ordering_auc"],
                "Ordering, live": replayed[task]["ordering_auc"],
            } | ({} if arguments.no_peers else peers(live, split, task))
            table.append({"Data": name, "Task": task} | {k: f"{v:.4f}" for k, v in figures.items()})
        for task, row in frozen.items():
            ratio = row["mean_prediction"] / row["mean_label"]
            means.append({"Task": task, "Mean prediction / mean label": f"{ratio:.3f}"})
    print(harness.table(table), harness.table(means), sep="\n\n")


if __name__ == "__main__":
    main()

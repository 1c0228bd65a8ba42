"""AUC on real logs with default settings, beside LightGBM with and without hedgerank's history.

    python -m benchmarks.accuracy DATA     # the folder that holds kuairand/ and movietweetings/

LightGBM gets the same features. It stops early on the last tenth of the training rows and is then
refitted on all of them. Of its settings below, the one that is best on the *test* rows is shown,
which favours it.
"""

import argparse
import itertools
from pathlib import Path

import lightgbm
import numpy as np
from sklearn.metrics import roc_auc_score

import hedgerank
from benchmarks import datasets, harness
from hedgerank.core.arrays import Rows, concat, take, under
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import row_periods
from hedgerank.io.sources import open_sources

TASKS = {"kuairand": ["click", "long_view", "like"], "movietweetings": ["loved"]}
LEAVES = (15, 63)
MOST_CATEGORIES = (100, 10**9)  # a column with more values is given as a number


def encoded(model: hedgerank.Model, split: datasets.Split) -> tuple[Rows, Rows]:
    """The training rows with the history of the start of their day, and the test rows."""
    fitted = model.scorer.encoder
    tables = {n: a.copy() for n, a in under("encoder", model.scorer.snapshot.arrays).items()}
    tables = {name: array for name, array in tables.items() if name.startswith(("user/", "item/"))}
    encoder = Encoder(model.config, {"described": fitted.notes["described"]}, tables)
    train, test = (
        concat([encoder.parser.log(chunk) for chunk in open_sources(frame)[0].chunks()])
        for frame in (split.train, split.test)
    )
    days, batches = row_periods(model.config, train), []
    for number, day in enumerate(np.unique(days).tolist(), 1):
        encoder.open(day, (day, day))
        batches.append(encoder.learn(take(train, days == day), number)[0])
        encoder.close(day + 1)
    return concat(batches), encoder.encode(encoder.complete(test))


def lightgbm_auc(train: Rows, test: Rows, task: int, numbers: list[int]) -> float:
    """The best test AUC over a small grid of settings."""
    x, later = (
        np.column_stack(
            [rows["slots"], *rows["tags"][:, :, :3].swapaxes(0, 1), rows["numbers"][:, numbers]]
        )
        for rows in (train, test)
    )
    x = np.ascontiguousarray(x)
    y, cut, best = train["labels"][:, task].copy(), len(x) * 9 // 10, 0.0
    for leaves, most in itertools.product(LEAVES, MOST_CATEGORIES):
        keyed = range(x.shape[1] - len(numbers))
        categories = [column for column in keyed if len(np.unique(x[:, column])) <= most]
        settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": leaves}
        settings |= {"min_data_in_leaf": 100, "feature_fraction": 0.8, "verbose": -1}
        early = lightgbm.Dataset(x[:cut], y[:cut], categorical_feature=categories)
        checks = [early.create_valid(x[cut:], y[cut:])]
        stop = [lightgbm.early_stopping(30, verbose=False)]
        rounds = lightgbm.train(settings, early, 1000, checks, callbacks=stop).best_iteration
        rows = lightgbm.Dataset(x, y, categorical_feature=categories)
        scores = lightgbm.train(settings, rows, rounds).predict(later)
        best = max(best, roc_auc_score(test["labels"][:, task], scores))
    return best


def main() -> None:
    """Print a row for each task of each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder, table, means = parser.parse_args().data, [], []
    for name, tasks in TASKS.items():
        split = getattr(datasets, name)(folder.resolve() / name)
        model = hedgerank.fit(split.config, split.train)
        measured = model.evaluate(split.test)["tasks"].tables["metrics"].filter(slice="all")
        ours = {row["task"]: row for row in measured.to_dicts()}
        train, test = encoded(model, split)
        numbers = model.scorer.encoder.layout.numbers
        every = list(range(len(numbers)))
        raw = [index for index in every if not numbers[index].history]
        for task in tasks:
            index = list(model.config.tasks).index(task)
            table.append(
                {
                    "Data": name,
                    "Task": task,
                    "hedgerank": f"{ours[task]['auc']:.4f}",
                    "LightGBM": f"{lightgbm_auc(train, test, index, raw):.4f}",
                    "LightGBM with history": f"{lightgbm_auc(train, test, index, every):.4f}",
                }
            )
        ratios = {task: row["mean_prediction"] / row["mean_label"] for task, row in ours.items()}
        means += [
            {"Task": t, "Mean prediction / mean label": f"{r:.3f}"} for t, r in ratios.items()
        ]
    print(harness.table(table), harness.table(means), sep="\n\n")


if __name__ == "__main__":
    main()

"""How far an update with a few rows moves each task's mean prediction, on the demo's video feed.

    python -m benchmarks.small_updates [--seeds 10]

The demo's config is fitted on 14 simulated days. Each update takes random rows of the next day, and
starts from that model. The means are over another 5,000 rows of that day.
"""

import argparse
import tomllib
from importlib.resources import files

import numpy as np

import hedgerank
from benchmarks import harness
from hedgerank.simulation import VideoPlatform

DAYS, SCORED_ROWS = 14, 5000


def main() -> None:
    """Print the largest move of each task's mean, for each size of update."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, nargs="+", default=[2, 200])
    arguments, world = parser.parse_args(), VideoPlatform(seed=0)
    config = tomllib.loads((files("hedgerank.simulation") / "demo.toml").read_text())
    for key in ("path", "candidates", "users", "items"):
        del config["log"][key]
    log, day = world.log(DAYS), world.log(1).sample(fraction=1, shuffle=True, seed=0)
    fitted = hedgerank.fit(config, log, users=world.users(), items=world.items(), threads=1)
    tasks, table = list(config["tasks"]), []

    def means(model: hedgerank.Model) -> np.ndarray:
        return np.array(model.score(day[:SCORED_ROWS]).select(tasks).mean().row(0))

    before = means(fitted)
    for rows in arguments.rows:
        moves = []
        for seed in range(arguments.seeds):
            model = hedgerank.Model(fitted.scorer.snapshot)
            model.update(day[SCORED_ROWS:].sample(rows, seed=seed), threads=1)
            moves.append(np.abs(means(model) / before - 1))
        largest = zip(tasks, np.max(moves, axis=0), strict=True)
        table.append({"Rows": rows} | {task: f"{move:.2%}" for task, move in largest})
    print(harness.table(table))


if __name__ == "__main__":
    main()

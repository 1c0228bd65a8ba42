"""`evaluate` on 5 million rows and `ab` on 10 million, beside `fit` on 5 million.

    python -m benchmarks.analysis

Each is the whole command, on Parquet files and one core. `ab` has seven arms, a mean and a ratio
by user, and daily curves. A figure is the median of three rounds.
"""

import tempfile
from pathlib import Path

import tomli_w

from benchmarks import harness, logs


def main() -> None:
    """Print the time and memory of each command."""
    log = logs.generate(25_000_000, users=500_000, items=100_000, format="parquet")
    days = sorted(log.train.parent.glob(log.train.name))  # 2.5 million rows each
    with tempfile.TemporaryDirectory() as scratch:
        config, model = Path(scratch, "config.toml"), Path(scratch, "model")
        settings = logs.config(log.train)
        settings["log"]["path"] = [str(day) for day in days[:2]]
        config.write_text(tomli_w.dumps(settings))
        arms = ["--arm", "age_band", "--control", "0", "--unit", logs.USER, "--time", logs.TIME]
        commands = {
            "fit, 5 million": ["fit", config, "--out", model],
            "evaluate, 5 million": ["evaluate", model, *days[2:4]],
            "ab, 10 million": ["ab", *days[4:], *arms, "--metric", "click", "click/views"],
        }
        rounds = [
            [harness.run([harness.HEDGERANK, *w, "--json"], threads=1) for w in commands.values()]
            for _ in range(3)
        ]
    runs = {
        name: sorted(three, key=lambda run: run.seconds)[1]
        for name, *three in zip(commands, *rounds, strict=True)
    }
    rows = [
        {"Command": name, "Seconds": f"{run.seconds:.1f}", "Peak MB": f"{run.peak_mb:,.0f}"}
        for name, run in runs.items()
    ]
    harness.print_table("Analysis beside training", rows)


if __name__ == "__main__":
    main()

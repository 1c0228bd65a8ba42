"""Training on ten times the rows and ids under a memory cap, and what a row and an id cost.

    python -m benchmarks.scale [--rows 5000000 50000000] [--threads 2] [--live]

The logs are daily Parquet files with one id for every ten rows. The cap is on the process's data
segment (RLIMIT_DATA), which counts all private memory that it has asked for, touched or not. It is
for `fit`: `update` also maps the old version, which would count in full although it is on disk.
"""

import argparse
import json
import tempfile
from pathlib import Path

import tomli_w

from benchmarks import harness, logs

CAP_BYTES = 4 * 10**9


def measure(rows: int, threads: int, scratch: Path, *, live: bool) -> dict[str, str]:
    """Fit on `rows` rows, then update with the next two days."""
    total = rows * 5 // 4  # the last fifth of a generated log is held back
    log = logs.generate(total, users=rows * 9 // 100, items=rows // 50, format="parquet")
    config, model = scratch / "config.toml", scratch / "model"
    config.write_text(tomli_w.dumps(logs.config(log.train) | ({"live": {}} if live else {})))

    def command(*words: str | Path) -> harness.Run:
        cap = ["prlimit", f"--data={CAP_BYTES}"] if words[0] == "fit" else []
        return harness.run([*cap, harness.HEDGERANK, *words, "--json"], threads=threads)

    fitted = command("fit", config, "--out", model)
    print(f"Fitted in {fitted.cpu_seconds:.0f} CPU s and {fitted.peak_mb:,.0f} MB.", flush=True)
    inspected = json.loads(command("inspect", model).output)
    ids = sum(feature["values"] or 0 for feature in inspected["features"]["features"])
    size = inspected["model"]["summary"][0]["megabytes"]
    updated = command("update", model, log.test)
    return {
        "Rows": f"{rows:,}",
        "Ids": f"{ids:,}",
        "Fit s": f"{fitted.seconds:.1f}",
        "Rows/s": f"{rows / fitted.seconds:,.0f}",
        "Loop rows/s": f"{rows / fitted.result['seconds']:,.0f}",
        "CPU µs a row": f"{fitted.cpu_seconds / rows * 1e6:.2f}",
        "Peak MB": f"{fitted.peak_mb:,.0f}",
        "Model bytes an id": f"{size * 1e6 / ids:.0f}",
        "Update rows/s": f"{log.test_rows / updated.seconds:,.0f}",
        "Update peak MB": f"{updated.peak_mb:,.0f}",
    }


def main() -> None:
    """Print a row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[5_000_000, 50_000_000])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--live", action="store_true", help="replay the log in order of time")
    arguments, table = parser.parse_args(), []
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            table.append(measure(rows, arguments.threads, Path(scratch), live=arguments.live))
    harness.print_table(
        f"Under a cap of {CAP_BYTES / 1e9:g} GB, threads: {arguments.threads}", table
    )


if __name__ == "__main__":
    main()

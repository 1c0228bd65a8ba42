"""The papers' experiments on the simulators, beside the papers' own lifts.

python -m benchmarks.paper_experiments DATA [--seeds N] [--only NAME ...] [--premises]
    [--reports FOLDER]

DATA holds `paper_results.csv` and `jester/ratings.csv.gz`.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import polars as pl

import hedgerank
from hedgerank.report.page import write_page

PAPER_NAMES = {
    "deboost": "low-activity deboost",
    "explore": "high-activity exploration",
    "length": "length",
    "format": "format",
    "cold-start": "cold start",
    "suppression": "against average-reward rule",
    "unified": "against separate models",
    "explore-sweep": None,
    "jester": None,
}
COLUMNS = 8


def published(folder: Path) -> dict[tuple[str | None, str, str], float]:
    """Each lift in percent, by the paper's experiment, the arm and hedgerank's measure."""
    table = pl.read_csv(folder / "paper_results.csv")
    measure = pl.col("metric").str.to_lowercase().str.replace_all("[ -]", "_")
    rows = table.select("experiment", "arm", measure, "lift_percent").rows()
    return {(experiment, arm, name): lift for experiment, arm, name, lift in rows}


def cell(row: dict[str, Any], paper: float | None) -> str:
    """The lift ± half its interval, bold if that excludes zero; then the paper's, in brackets."""
    ours = f"{row['lift_pct']:+.2f} ± {row['lift_high'] - row['lift_pct']:.2f}"
    forms = {"higher": f"**{ours}**", "lower": f"**{ours}**", "same": "0", "undefined": "n/a"}
    text = forms.get(row["verdict"], ours) + ("" if paper is None else f" ({paper:+g})")
    return text.replace("-", "−")


def show(cells: list[str]) -> None:
    print(f"| {' | '.join(cells + [''] * (COLUMNS - len(cells)))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--only", nargs="+", choices=PAPER_NAMES, default=list(PAPER_NAMES))
    parser.add_argument("--premises", action="store_true", help="on the video platform")
    parser.add_argument("--reports", type=Path, help="a folder for each report, as HTML and JSON")
    given = parser.parse_args()
    paper = published(given.data)
    show(["Experiment and arm", "Lift in %"])
    show(["---"] * COLUMNS)
    for name in given.only:
        table = given.data / "jester" / "ratings.csv.gz" if name == "jester" else None
        report = hedgerank.simulate(
            name, seeds=given.seeds, table=table, premises=given.premises, threads=1
        )
        lifts = report["lifts"].tables["lifts"]
        show([f"**{name}**", *(f"`{m}`" for m in lifts["measure"].unique(maintain_order=True))])
        for (arm,), rows in lifts.group_by("arm", maintain_order=True):
            keyed = ((row, (PAPER_NAMES[name], arm, row["measure"])) for row in rows.to_dicts())
            show([arm, *(cell(row, paper.get(key)) for row, key in keyed)])
        if given.reports:
            write_page(report, given.reports / f"{name}.html")
            (given.reports / f"{name}.json").write_text(json.dumps(report.to_dict()))


if __name__ == "__main__":
    main()

"""The `demo` command."""

import shlex
from pathlib import Path

from hedgerank.cli.common import Json, present

NEXT = """
Open {page} for the charts. Then try:

  cd {folder}
  hedgerank rank model candidates.csv --top 10 --explain --out ranked.csv
  hedgerank update model test.csv
  hedgerank simulate experiment.toml --seeds 3
  hedgerank serve model"""


def demo(folder: Path = Path("hedgerank-demo"), /, *, json: Json = False) -> None:
    """Run all three signals on simulated users, and write a report. Needs no data.

    Args:
        folder: Where to put the logs, the configs, the models and the results.
    """
    from hedgerank.simulation.demo import run_demo, summary

    report = run_demo(folder)
    present(report if json else summary(report), as_json=json)
    if not json:
        print(NEXT.format(page=folder / "report.html", folder=shlex.quote(str(folder))))

"""The `demo` command."""

import shlex
from pathlib import Path

from hedgerank.cli.common import Json, present

NEXT = """
Open {page} for the charts. Then try:

  cd {folder}
  hedgerank rank model candidates.csv --policy policy.toml --top 10 --out ranked.csv
  hedgerank update model test.csv
  hedgerank simulate experiment.toml --seeds 3
  hedgerank serve model"""


def demo(folder: Path = Path("hedgerank-demo"), /, *, json: Json = False) -> None:
    """Show what hedgerank does on simulated users, and write a report. Needs no data.

    Args:
        folder: Where to put the logs, the configs, the models and the results.
    """
    from hedgerank.simulation.demo.run import run_demo

    present(run_demo(folder), as_json=json, brief=True)
    if not json:
        print(NEXT.format(page=folder / "report.html", folder=shlex.quote(str(folder))))

"""The `demo` command."""

from pathlib import Path

from hedgerank.cli.common import Json, present


def demo(folder: Path = Path("hedgerank-demo"), /, *, json: Json = False) -> None:
    """Simulate a video platform, then fit, rank and evaluate on it. Needs no data.

    Args:
        folder: Where to put the logs, the config, the model and the results.
    """
    from hedgerank.simulation.demo import run_demo

    present(run_demo(folder), as_json=json)
    if not json:
        print(
            f"\nOpen {folder / 'report.html'}. The config, logs, model and ranking are beside it."
        )

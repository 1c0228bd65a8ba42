"""The whole job on simulated data, leaving every file for the user to try commands on."""

from pathlib import Path

from hedgerank.core.errors import ConfigError
from hedgerank.core.progress import progress
from hedgerank.core.results import Report, Verdict
from hedgerank.report.page import write_page
from hedgerank.simulation.demo.feed import Feed
from hedgerank.simulation.demo.search import withheld_widgets

_MARKER = ".hedgerank-demo"
_CONFIGS = {
    "feed.toml": "hedgerank.toml",
    "search.toml": "search/hedgerank.toml",
    "experiment.toml": "experiment.toml",
}
_SUMMARY = (
    "These users are simulated, so each figure is measured against the known truth. Gains on "
    "your own logs will differ."
)


def run_demo(folder: Path) -> Report:
    """Rank a video feed and withhold a search page's widgets, and write all of it to a folder."""
    _prepare(folder)
    with progress("Simulating, fitting and measuring") as show:
        feed = Feed(folder)
        show(0.4)
        scenes = {
            "ranking": feed.against_popularity(),
            "live": feed.after_clicks(),
            "length": feed.without_length_bias(),
            "uplift": withheld_widgets(folder / "search"),
        }
        show(0.7)
        scenes["tuning"] = feed.tuned()
        sections = {name: scene.section for name, scene in scenes.items()}
        sections |= {name: feed.evaluation[name] for name in ("baselines", "uncertainty")}
        verdict = Verdict(summary=_SUMMARY, figures=[each.headline for each in scenes.values()])
        report = Report("hedgerank on a simulated video feed and search page", sections, verdict)
        write_page(report, folder / "report.html")
    return report


def _prepare(folder: Path) -> None:
    """Put the configs in the folder, unless that would lose something of the user's."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise ConfigError(f"{folder} holds other files. Give the demo a new or empty folder.")
    (folder / "search").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    for name, place in _CONFIGS.items():
        shipped, copy = Path(__file__).with_name(name).read_bytes(), folder / place
        if copy.exists() and copy.read_bytes() != shipped:
            raise ConfigError(f"{copy} has been changed. Remove it, or give the demo a new folder.")
        copy.write_bytes(shipped)

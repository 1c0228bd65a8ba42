"""The whole job on simulated data, leaving every file for the user to try commands on."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from hedgerank.core.errors import ConfigError
from hedgerank.core.progress import progress
from hedgerank.core.results import Report, Section
from hedgerank.io.writing import write_table
from hedgerank.model import fit
from hedgerank.report.page import write_page
from hedgerank.simulation.closed_loop import simulate
from hedgerank.simulation.search import SearchPage
from hedgerank.simulation.video import VideoPlatform

_DAYS = 14
_MARKER = ".hedgerank-demo"
_CONFIGS = {
    "demo.toml": "hedgerank.toml",
    "demo-search.toml": "search/hedgerank.toml",
    "demo-experiment.toml": "experiment.toml",
}


def run_demo(folder: Path) -> Report:
    """Rank videos with uncertainty and debiasing, suppress widgets, and try the policy live."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise ConfigError(f"{folder} holds other files. Give the demo a new or empty folder.")
    (folder / "search").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    for name, place in _CONFIGS.items():
        shipped, copy = Path(__file__).with_name(name).read_bytes(), folder / place
        if copy.exists() and copy.read_bytes() != shipped:
            raise ConfigError(f"{copy} has been changed. Remove it, or give the demo a new folder.")
        copy.write_bytes(shipped)
    sections: dict[str, Section] = {}
    with progress("Simulating, fitting and evaluating") as show:
        for done, part in enumerate((_feed, _search, _closed_loop), 1):
            sections |= part(folder)
            show(done / 4)
        report = Report("Three signals on a simulated video feed and search page", sections)
        write_page(report, folder / "report.html")
    return report


def summary(report: Report) -> Report:
    """The demo's main findings and two small tables, for a terminal."""
    doubt = report["uncertainty"].tables["by_age"]["item_link_sd"]
    bias = report["fair_watch"].tables["dependence"].filter(feature="duration_ms")
    left = dict(bias.select("signal", "correlation").rows())
    findings = [
        *report["ranking"].findings,
        f"Uncertainty: the model is {doubt[0] / doubt[-1]:.1f} times as unsure of the newest "
        "videos as of the oldest.",
        f"Debiasing: the correlation of predicted watch time with a video's length falls from "
        f"{left['prediction']:.2f} to {left['z']:.2f}.",
    ]
    sections = {
        "feed": Section(
            title="Video feed",
            findings=findings,
            tables={"truth": report["ranking"].tables["truth"]},
        ),
        "search": Section(title="Search page", findings=report["uplift"].findings[:1]),
        "lifts": replace(report["lifts"], findings=report["lifts"].findings[:1]),
    }
    return Report(report.title, sections)


def _feed(folder: Path) -> dict[str, Section]:
    world = VideoPlatform(seed=0)
    world.write(folder, _DAYS - 1)
    write_table([world.requests()], folder / "logged-candidates.csv")
    world.write(folder, 1)
    candidates = world.requests()
    write_table([candidates], folder / "candidates.csv")
    write_table([world.log(1)], folder / "test.csv")

    model = fit(folder / "hedgerank.toml")
    model.save(folder / "model")
    ranked = model.rank(candidates, top=10, explain=True)
    write_table([ranked], folder / "ranked.csv")
    found = model.evaluate(folder / "test.csv").sections
    first = {"ranking": _against_truth(world, candidates, ranked), "learning": found["learning"]}
    return first | found


def _search(folder: Path) -> dict[str, Section]:
    world, folder = SearchPage(withheld=0.5, seed=0), folder / "search"
    world.write(folder, _DAYS, file_format="parquet")
    write_table([later := world.log(7)], folder / "test.parquet")
    model = fit(folder / "hedgerank.toml")
    model.save(folder / "model")
    section = model.evaluate(folder / "test.parquet")["uplift"]

    rows, effect = world.truth(model.score(later)), pl.col("true_uplift_purchased")
    share, gain, best = rows.select(
        pl.mean("uplift.suppress"),
        gain=-effect.filter("uplift.suppress").sum(),
        best=-effect.clip(upper_bound=0).sum(),
    ).row(0)
    finding = (
        f"The certified rule withholds {share:.0%} of widgets. By the simulator's truth, that wins "
        f"back {gain / best:.0%} of the purchases that harmful widgets cost."
    )
    findings = [finding, *section.findings]
    return {"uplift": replace(section, title="Uplift on the search page", findings=findings)}


def _closed_loop(folder: Path) -> dict[str, Section]:
    found = simulate(folder / "experiment.toml")
    lifts, daily = found["lifts"], found["daily"]
    section = Section(
        title="The policy in a closed loop",
        findings=[*lifts.findings, *found["about"].findings],
        tables={"lifts": lifts.tables["lifts"].drop("arm"), **daily.tables},
        charts=daily.charts,
        details=daily.details,
    )
    return {"lifts": section}


def _against_truth(world: VideoPlatform, candidates: pl.DataFrame, ranked: pl.DataFrame) -> Section:
    truths = pl.col("true_click", "true_like", "true_watch", "true_preference").mean()
    table = pl.concat(
        world.truth(rows).select(pl.lit(name).alias("rows"), truths)
        for name, rows in (("all candidates", candidates), ("hedgerank's top ten", ranked))
    )
    chance, ours = table["true_click"]
    finding = (
        f"The simulator knows the truth: a random candidate is clicked {chance:.0%} of the time, "
        f"and one in hedgerank's top ten {ours:.0%} of the time."
    )
    first = ranked.filter(pl.col("request_id") == pl.first("request_id"))
    signals = "score", "click", "like", "watch", "click.link_sd", "click.risky", "fair_watch.z"
    shown = first.select("rank", pl.col("video_id").cast(str), *signals)
    return Section(
        title="Ranking", findings=[finding], tables={"truth": table, "one_request": shown}
    )

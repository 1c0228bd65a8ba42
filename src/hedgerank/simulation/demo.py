"""The whole job on simulated data, leaving every file for the user to try commands on."""

import shutil
from importlib.resources import files
from pathlib import Path

import polars as pl

from hedgerank.errors import ConfigError
from hedgerank.logs.writing import write_table
from hedgerank.model import fit
from hedgerank.report.page import write_page
from hedgerank.results import Report, Section
from hedgerank.simulation.video import VideoPlatform

_DAYS = 14
_MARKER = ".hedgerank-demo"


def run_demo(folder: Path) -> Report:
    """Simulate two weeks, fit on them, and evaluate and rank on the days after."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise ConfigError(f"{folder} holds other files. Give the demo a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    world = VideoPlatform(seed=0)
    world.write(folder, _DAYS)
    write_table([world.items()], folder / "items.csv")
    shutil.copyfile(str(files(__package__) / "demo.toml"), folder / "hedgerank.toml")
    candidates = world.requests()
    write_table([candidates], folder / "candidates.csv")
    write_table([world.log(1)], folder / "test.csv")

    model = fit(folder / "hedgerank.toml")
    model.save(folder / "model")
    ranked = model.rank(candidates, top=10, explain=True)
    write_table([ranked], folder / "ranked.csv")
    evaluation = model.evaluate(folder / "test.csv")
    sections = {"ranking": _against_truth(world, candidates, ranked), **evaluation.sections}
    report = Report("hedgerank on a simulated video platform", sections)
    write_page(report, folder / "report.html")
    return report


def _against_truth(world: VideoPlatform, candidates: pl.DataFrame, ranked: pl.DataFrame) -> Section:
    truths = pl.col("true_click", "true_like", "true_watch", "true_preference").mean()
    table = pl.concat(
        world.truth(rows).select(pl.lit(name).alias("rows"), truths)
        for name, rows in (("all candidates", candidates), ("hedgerank's top 10", ranked))
    )
    chance, ours = table["true_click"]
    finding = (
        f"The simulator knows the truth: a random candidate is clicked {chance:.0%} of the time, "
        f"and one in hedgerank's top 10 {ours:.0%}."
    )
    first = ranked.filter(pl.col("request_id") == pl.first("request_id"))
    shown = first.select("rank", pl.col("video_id").cast(str), "score", "click", "like", "watch")
    return Section(
        title="Ranking", findings=[finding], tables={"truth": table, "one_request": shown}
    )

"""The demo's search page, on which some widgets cost purchases."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from hedgerank.io.writing import write_table
from hedgerank.model import fit
from hedgerank.simulation.demo.scene import Scene, headline
from hedgerank.simulation.search import SearchPage

_USERS, _DAYS, _TEST_DAYS = 12_000, 14, 3


def withheld_widgets(folder: Path) -> Scene:
    """Learn from a log in which half the slots were left empty, and count what that wins back."""
    world = SearchPage(users=_USERS, withheld=0.5, seed=0)
    world.write(folder, _DAYS, file_format="parquet")
    write_table([later := world.log(_TEST_DAYS)], folder / "test.parquet")
    model = fit(folder / "hedgerank.toml")
    model.save(folder / "model")

    effect = pl.col("true_uplift_purchased")
    share, gain, harm = (
        world.truth(model.score(later))
        .select(
            pl.mean("uplift.suppress"),
            gain=-effect.filter("uplift.suppress").sum(),
            harm=-effect.clip(upper_bound=0).sum(),
        )
        .row(0)
    )
    figure = headline(
        "Lost purchases won back",
        f"{gain / harm:.0%}",
        f"of what harmful widgets cost, by withholding {share:.0%} of all widgets",
        gain=gain,
    )
    section = model.evaluate(folder / "test.parquet")["uplift"]
    return Scene(figure, replace(section, title="Harmful widgets are withheld"))

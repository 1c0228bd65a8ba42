"""The demo's video feed: one model, and four of its results."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from hedgerank.core.results import Chart, Section
from hedgerank.io.writing import write_table
from hedgerank.model import Model, fit
from hedgerank.policy.policy import Policy
from hedgerank.simulation.demo.scene import Scene, headline
from hedgerank.simulation.video import VideoPlatform

_USERS, _ITEMS, _DAYS, _TEST_DAYS, _TOP = 1_500, 1_000, 18, 6, 10
_GUARDRAIL = -0.01
_VISITOR, _CLICKS = "a new visitor", 5


class Feed:
    """Simulates some days, writes them to a folder, and fits the folder's config on them.

    Attributes:
        evaluation: The model's report on the test days.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._world = world = VideoPlatform(users=_USERS, items=_ITEMS, shuffled=0.5, seed=0)
        world.write(folder, _DAYS - 1)
        write_table([world.requests()], folder / "logged-candidates.csv")
        world.write(folder, 1)
        self._candidates, self._truth = world.requests(), world.copy().truth
        write_table([self._candidates], folder / "candidates.csv")
        offered, logged = zip(
            *((world.requests(), world.log(1)) for _ in range(_TEST_DAYS)), strict=True
        )
        write_table(offered, folder / "test-candidates.parquet")
        write_table(logged, folder / "test.csv")

        self._model = fit(folder / "hedgerank.toml")
        self._model.save(folder / "model")
        self.evaluation = self._model.evaluate(folder / "test.csv")

    def against_popularity(self) -> Scene:
        """The true click rate of the model's top ten, and of the videos with the best past rate."""
        ranked = self._model.rank(self._candidates, top=_TOP, explain=True)
        write_table([ranked], self._folder / "ranked.csv")
        pages = {
            "any candidate": self._candidates,
            "popularity's top ten": self._most_popular(),
            "hedgerank's top ten": ranked,
        }
        table = pl.concat(
            self._truth(rows).select(pl.lit(name).alias("videos"), pl.mean("true_click"))
            for name, rows in pages.items()
        )
        chance, popular, ours = table["true_click"]
        figure = headline(
            "Chance of a click in the top ten",
            f"{ours:.0%}",
            f"against {popular:.0%} by popularity and {chance:.0%} at random",
            gain=ours - popular,
        )
        first = ranked.filter(pl.col("request_id") == pl.first("request_id"))
        signals = "click", "click.low", "click.high", "watch", "fair_watch.percentile"
        section = Section(
            title="The ranker against popularity",
            findings=[
                "Popularity orders videos by their smoothed click rate in the same log. The true "
                "chances are for a video at the top of the page."
            ],
            tables={
                "truth": table,
                "one_request": first.select("rank", pl.col("video_id").cast(str), *signals),
            },
            charts=[
                Chart(
                    title="True chance of a click",
                    table="truth",
                    x="videos",
                    y=("true_click",),
                    kind="bar",
                )
            ],
        )
        return Scene(figure, section)

    def after_clicks(self) -> Scene:
        """A new visitor's page, before and after they click other videos of one category."""
        model, items = Model(self._model.scorer.snapshot), self._world.items()
        request = self._candidates.filter(pl.col("request_id") == pl.first("request_id"))
        request = request.select("video_id", "source").join(
            items.select("video_id", "category"), on="video_id", maintain_order="left"
        )

        def page() -> pl.DataFrame:
            return model.rank(request, user=_VISITOR, policy={"value": {"click": 1.0}})

        first = page()
        common = first.filter(pl.len().over("category") >= 3)
        category = common.sort(pl.mean("rank").over("category"), "category")["category"][-1]
        others = items.filter(category=category).join(request, on="video_id", how="anti")
        clicked = others.sort("video_id").head(_CLICKS)
        model.observe(clicked.select("video_id", user_id=pl.lit(_VISITOR), is_click=1))
        before, after = (each.filter(category=category)["rank"] for each in (first, page()))
        figure = headline(
            f"After {_CLICKS} clicks on {category}",
            f"Place {after[0]}",
            f"for a new visitor's best {category} video, against place {before[0]} before",
            gain=int(before[0]) - int(after[0]),
        )
        finding = (
            f"A visitor whom the model has never seen clicks {_CLICKS} other videos of {category}, "
            f"which ranked lowest of the categories with several of their {request.height} "
            "candidates. Nothing is trained in between. These are that category's places."
        )
        table = pl.DataFrame({"before": before, "after": after})
        return Scene(
            figure,
            Section(
                title="A click changes the answer", findings=[finding], tables={"places": table}
            ),
        )

    def without_length_bias(self) -> Scene:
        """How predicted watch time follows length and true preference, raw and debiased."""
        rows = self._truth(self._model.score(self._candidates))
        scores = {"predicted watch time": pl.col("watch").log(), "debiased": pl.col("fair_watch.z")}
        table = pl.concat(
            rows.select(
                pl.lit(name).alias("score"),
                with_length=pl.corr(score, pl.col("duration_ms").log()),
                with_true_preference=pl.corr(score, "true_preference"),
            )
            for name, score in scores.items()
        )
        (raw, fair), (raw_merit, fair_merit) = table["with_length"], table["with_true_preference"]
        figure = headline(
            "Correlation with a video's length",
            f"{abs(fair):.2f}",
            f"against {abs(raw):.2f} before debiasing; with true preference {fair_merit:.2f}, "
            f"against {raw_merit:.2f}",
            gain=abs(raw) - abs(fair),
        )
        found = self.evaluation["fair_watch"]
        tables = {"correlations": table} | found.tables
        section = replace(
            found, title="Length bias is removed", tables=tables, details=frozenset(found.tables)
        )
        return Scene(figure, section)

    def tuned(self) -> Scene:
        """Tune on the test days, and take the true effect on the requests of the day after."""
        tuning = self._model.tune(
            self._folder / "test.csv",
            candidates=self._folder / "test-candidates.parquet",
            maximize="watch",
            keep=f"click >= {_GUARDRAIL:.0%}",
        )
        tuning.save(self._folder / "policy.toml")
        lifts = self._earned(tuning.policy) / self._earned(None)
        watch, clicks = (lift - 1 for lift in lifts.row(0))
        kept = clicks >= _GUARDRAIL
        figure = headline(
            "Watch time under a tuned policy",
            f"{watch:+.1%}",
            f"with clicks {clicks:+.1%}, {'within' if kept else 'beyond'} the guardrail of "
            f"{_GUARDRAIL:.0%}",
            gain=watch if kept else -1,
        )
        pick, curve = tuning.report["pick"], tuning.report["curve"]
        section = Section(
            title="A tuned policy and its guardrail",
            findings=[*pick.findings, *curve.findings],
            tables=pick.tables | curve.tables,
            charts=curve.charts,
            details=frozenset(curve.tables),
        )
        return Scene(figure, section)

    def _most_popular(self) -> pl.DataFrame:
        log = pl.read_csv(self._folder / "logs" / "*.csv")
        mean = log["is_click"].sum() / log.height
        smoothed = (pl.sum("is_click") + 20 * mean) / (pl.len() + 20)
        rates = log.group_by("video_id").agg(rate=smoothed)
        rated = self._candidates.join(rates, on="video_id", how="left", maintain_order="left")
        place = pl.col("rate").fill_null(mean).rank("ordinal", descending=True).over("request_id")
        return rated.filter(place <= _TOP)

    def _earned(self, policy: Policy | None) -> pl.DataFrame:
        ranked = self._model.rank(self._world.requests(), top=_TOP, policy=policy)
        shown = self._world.truth(ranked.with_columns(position=pl.col("rank") - 1))
        return shown.select(pl.sum("true_watch", "true_click"))

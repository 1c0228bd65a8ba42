"""How a model serves each world, and what is measured there."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns, concat, take
from hedgerank.core.parallel import thread_count
from hedgerank.experiments import Design
from hedgerank.features.reading import open_rows
from hedgerank.model import Model
from hedgerank.policy.policy import Policy
from hedgerank.policy.withholding import Flips
from hedgerank.scoring.batch import parsed
from hedgerank.scoring.ranking import Decider
from hedgerank.simulation.draws import Chance
from hedgerank.simulation.response_table import ResponseTable
from hedgerank.simulation.search import SearchPage
from hedgerank.simulation.serving import served
from hedgerank.simulation.shopping import SLOTS
from hedgerank.simulation.video import VideoPlatform
from hedgerank.simulation.world import World

_ROLES = {"time": "time_ms", "user": "user_id", "request": "request_id"}
_PLAN = Design(arm="arm", control="arm", unit="user_id", time="time_ms")


class Surface[W: World](ABC):
    """The link between a kind of world and an experiment."""

    kind: type[W]
    roles: ClassVar[dict[str, str]]  # the [log] of every model
    plan: ClassVar[Design]  # which columns of `events` the built-in measures read
    measures: ClassVar[dict[str, str]]  # further measures, written as metrics of `ab`
    usual: ClassVar[list[str]]  # those reported unless the experiment says otherwise

    @abstractmethod
    def answer(
        self, world: W, candidates: pl.DataFrame, model: Model, policy: Policy, threads: int | None
    ) -> pl.DataFrame:
        """What to show for today's candidates, in the form that `respond` takes."""

    @abstractmethod
    def events(self, world: W, log: pl.DataFrame) -> pl.DataFrame:
        """The rows that measures add up, with the truth about them."""


class RankedList[W: VideoPlatform | ResponseTable](Surface[W]):
    """A surface that shows the policy's best candidates, as many as its logging policy does."""

    def answer(
        self, world: W, candidates: pl.DataFrame, model: Model, policy: Policy, threads: int | None
    ) -> pl.DataFrame:
        return served(model, policy, candidates, world.top, threads)


class Feed(RankedList[VideoPlatform]):
    """The video platform's feed."""

    kind = VideoPlatform
    roles: ClassVar = _ROLES | {
        "item": "video_id",
        "position": "position",
        "item_created": "created_ms",
    }
    plan = replace(
        _PLAN, watch="play_time_ms", engagement="is_like + is_share", category="category"
    )
    measures: ClassVar = {
        "watch_time": "play_time_ms / 1000",
        "clicks": "is_click",
        "likes": "is_like",
        "shares": "is_share",
        "click_rate": "is_click/views",
        "video_length": "(duration_ms / 1000)/views",
        "fresh_share": "(time_ms - created_ms < 3 * 86400000)/views",
    }
    usual: ClassVar = ["clicks", "watch_time", "likes", "hlt7"]

    def events(self, world: VideoPlatform, log: pl.DataFrame) -> pl.DataFrame:
        return world.truth(log).join(
            world.items().drop("duration_ms"), on="video_id", maintain_order="left"
        )


class Panel(RankedList[ResponseTable]):
    """A table of responses, whose users visit as a panel."""

    kind = ResponseTable
    roles: ClassVar = _ROLES | {"item": "item_id", "item_created": "created_ms"}
    plan = _PLAN
    measures: ClassVar = {
        "likes": "is_like",
        "likes_of_regulars": "is_like * is_regular",
        "likes_of_others": "is_like * (1 - is_regular)",
        "fresh_share": "(time_ms - created_ms < 3 * 86400000)/views",
    }
    usual: ClassVar = ["likes", "likes_of_regulars", "likes_of_others", "fresh_share"]

    def events(self, world: ResponseTable, log: pl.DataFrame) -> pl.DataFrame:
        users = world.users().select("user_id", pl.col("is_regular").cast(pl.Int64))
        return log.join(users, on="user_id", maintain_order="left").join(
            world.items().drop("name"), on="item_id", maintain_order="left"
        )


class Page(Surface[SearchPage]):
    """The policy's best widget in each slot, which stays empty if it drops them all.

    Whether that widget is withheld is left to chance as in the server, with the world's `withheld`
    as the budget, so that uplift keeps learning. Where no step withholds, that share is withheld.
    """

    kind = SearchPage
    roles: ClassVar = _ROLES | {"item": "widget"}
    plan = replace(_PLAN, click="1 - abandoned")
    measures: ClassVar = {
        "units": "purchased",
        "searches": "views",
        "search_click_rate": "viewed/views",
        "widgets_per_page": "is_shown/views",
    }
    usual: ClassVar = ["revenue", "true_revenue", "units", "search_abandonment"]

    def answer(
        self,
        world: SearchPage,
        candidates: pl.DataFrame,
        model: Model,
        policy: Policy,
        threads: int | None,
    ) -> pl.DataFrame:
        decider = Decider(model.scorer, policy)
        sources = open_rows(model.config, candidates)
        chunks = parsed(model.scorer, sources, decider.fields, thread_count(threads))
        inputs = concat([decider.inputs(model.scorer.score(r), len(c)) for c, r in chunks])
        key = candidates["request_id"] * SLOTS + candidates["slot"]
        best = _best_in_each_slot(decider, inputs, np.unique(key, return_inverse=True)[1])

        rng = Chance(world.seed).generator("flip", world.day)
        flips = Flips(chance=world.withheld, top=None, rng=rng)
        withholding = _with_steps(decider.policy, withholds=True)
        drawn = decider.rank(take(inputs, best), np.arange(len(best)), flips, policy=withholding)
        shown = rng.random(len(best)) >= world.withheld
        propensity = np.full(len(best), 1 - world.withheld)
        if drawn.propensity is not None and drawn.withheld is not None:
            decided = ~np.isnan(drawn.propensity)
            shown[decided], propensity[decided] = (
                ~drawn.withheld[decided],
                drawn.propensity[decided],
            )
        chosen = candidates.select("request_id", "slot", "widget")[best]
        return chosen.with_columns(is_shown=shown.astype(np.int64), propensity=propensity)

    def events(self, world: SearchPage, log: pl.DataFrame) -> pl.DataFrame:
        """One row for each page. `true_revenue` is its expected revenue."""
        added = (pl.col("is_shown") * pl.col("true_uplift")).sum()
        return (
            world.truth(log)
            .group_by("request_id", maintain_order=True)
            .agg(
                pl.first("user_id", "time_ms", "viewed", "purchased", "revenue", "abandoned"),
                pl.sum("is_shown", "is_click"),
                true_revenue=pl.first("true_base_revenue") + added,
            )
        )


def _best_in_each_slot(decider: Decider, inputs: Columns, slots: Array) -> Array:
    """The best candidate that the policy keeps, or else the best one that it withholds."""
    policies = decider.policy, _with_steps(decider.policy, withholds=False)
    best = np.concatenate([decider.rank(inputs, slots, policy=p).first(1)[0] for p in policies])
    return best[np.unique(slots[best], return_index=True)[1]]


def _with_steps(policy: Policy, *, withholds: bool) -> Policy:
    steps = [step for step in policy.steps if step.withholds == withholds]
    return policy.model_copy(update={"steps": steps})


SURFACES: dict[str, Surface[Any]] = {"video": Feed(), "search": Page(), "table": Panel()}

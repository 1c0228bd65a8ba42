"""How a model serves each world, and what is measured there."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerank.experiments import Design
from hedgerank.model import Model
from hedgerank.policy.policy import Policy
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


class Feed(Surface[VideoPlatform]):
    """The policy's best videos, as many as the logging policy shows."""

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

    def answer(
        self,
        world: VideoPlatform,
        candidates: pl.DataFrame,
        model: Model,
        policy: Policy,
        threads: int | None,
    ) -> pl.DataFrame:
        return served(model, policy, candidates, world.top, threads)

    def events(self, world: VideoPlatform, log: pl.DataFrame) -> pl.DataFrame:
        return world.truth(log).join(
            world.items().drop("duration_ms"), on="video_id", maintain_order="left"
        )


class Panel(Surface[ResponseTable]):
    """The policy's best items, as many as a visit shows."""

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

    def answer(
        self,
        world: ResponseTable,
        candidates: pl.DataFrame,
        model: Model,
        policy: Policy,
        threads: int | None,
    ) -> pl.DataFrame:
        return served(model, policy, candidates, world.top, threads)

    def events(self, world: ResponseTable, log: pl.DataFrame) -> pl.DataFrame:
        users = world.users().select("user_id", pl.col("is_regular").cast(pl.Int64))
        return log.join(users, on="user_id", maintain_order="left").join(
            world.items().drop("name"), on="item_id", maintain_order="left"
        )


class Page(Surface[SearchPage]):
    """The policy's best widget in each slot, which stays empty if it drops them all.

    Every decision is reversed with the world's chance `withheld`, so that uplift keeps learning.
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
        slots = candidates.with_columns(request_id=pl.col("request_id") * SLOTS + pl.col("slot"))
        showing = [step for step in policy.steps if not step.withholds]
        unchecked = policy.model_copy(update={"steps": showing})
        best = pl.concat(
            model.rank(slots, policy=each, top=1, threads=threads).select(
                "request_id", "slot", "widget", wanted=pl.lit(wanted)
            )
            for each, wanted in ((policy, True), (unchecked, False))
        ).unique("request_id", keep="first", maintain_order=True)
        key, wanted = best["request_id"].to_numpy(), best["wanted"].to_numpy()
        flipped = Chance(world.seed).uniform("flip", key) < world.withheld
        return best.with_columns(
            request_id=key // SLOTS,
            is_shown=(wanted ^ flipped).astype(np.int64),
            propensity=np.where(wanted, 1 - world.withheld, world.withheld),
        ).sort("request_id", "slot")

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


SURFACES: dict[str, Surface[Any]] = {"video": Feed(), "search": Page(), "table": Panel()}

"""`simulate`: arms that rank, are answered, and learn from their own traffic, day after day."""

from collections.abc import Callable
from itertools import count

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, HedgerankError, RefusedError
from hedgerank.core.progress import progress
from hedgerank.core.results import Report
from hedgerank.core.schema import Settings
from hedgerank.model import Data, Model, fit
from hedgerank.simulation.audience import midnight
from hedgerank.simulation.experiment import Experiment, SimulatedArm
from hedgerank.simulation.measures import DailySums, Measures
from hedgerank.simulation.outcome import Outcome
from hedgerank.simulation.world import World


def simulate(
    experiment: Settings,
    *,
    seeds: int | None = None,
    days: int | None = None,
    table: Data = None,
    premises: bool = False,
    threads: int | None = None,
) -> Report:
    """Run a closed-loop experiment on a simulated world, and compare each arm with the first.

    Args:
        experiment: The name of a shipped experiment, a TOML file, or a dict.
        seeds: How many worlds to run, in place of the experiment's own number.
        days: How long each arm runs, likewise.
        table: For a world that is a table, its file or frame of responses.
        premises: Switch on the video platform's three premises: users who leave after a bad miss,
            boredom, and retrieval that follows clicks.
        threads: Threads to use. By default, one for each core.

    Returns:
        The sections "lifts" and "daily", and as asked for "sweep" and "efficiency".
    """
    plan = Experiment.read(experiment, table=table, premises=premises, seeds=seeds, days=days)
    arms, runs, lived = plan.ready_arms(), [], count(1)
    with progress("Simulating") as show:
        total = plan.seeds * len(arms) * plan.days
        for seed in range(plan.first_seed, plan.first_seed + plan.seeds):
            run = _Run(plan, seed, threads, lambda: show(next(lived) / total))
            runs.append(run.all_arms(arms))
    sums = runs[0] if plan.seeds == 1 else _by_seed(runs)
    return Outcome(plan, run.measures, sums).report()


def _by_seed(runs: list[dict[str, DailySums]]) -> dict[str, DailySums]:
    return {
        arm: {name: np.concatenate([run[arm][name] for run in runs], axis=2) for name in sums}
        for arm, sums in runs[0].items()
    }


def _if_grown(table: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame | None:
    """A world's tables only ever gain rows, and a model keeps those that it has had."""
    return table if table.height > before.height else None


class _Run:
    """One seed: a world after its warm-up, which every arm copies."""

    def __init__(
        self, plan: Experiment, seed: int, threads: int | None, on_day: Callable[[], None]
    ) -> None:
        self.plan, self.seed, self.threads, self.on_day = plan, seed, threads, on_day
        self.world = plan.new_world(seed)
        earlier = [self.world.log(plan.warm_up - 1)] if plan.warm_up > 1 else []
        self.candidates = self.world.requests()
        self.log = pl.concat([*earlier, self.world.log(1)])
        if self.log.is_empty():
            raise RefusedError(f"Seed {seed}: nobody came in the warm-up. Raise `users`.")
        try:
            self.measures = Measures(plan, plan.surface.events(self.world, self.log.head(100)))
        except HedgerankError as error:
            raise ConfigError(f"measures: {error}") from None
        self._warmed: dict[str, Model] = {}

    def all_arms(self, arms: dict[str, SimulatedArm]) -> dict[str, DailySums]:
        """Each arm's sums: for each user, or for the whole world if there are several seeds."""
        found, control = {}, next(iter(arms.values()))
        for name, arm in arms.items():
            try:
                world, log = self._live(arm)
            except HedgerankError as error:
                raise type(error)(f'Arm "{name}", seed {self.seed}: {error}') from error
            sums = self.measures.daily_sums(world, log, self._measured(world, control))
            if self.plan.seeds > 1:
                sums = {key: each.sum(axis=2, keepdims=True) for key, each in sums.items()}
            found[name] = sums
        return found

    def _live(self, arm: SimulatedArm) -> tuple[World, pl.DataFrame]:
        world, logs = self.world.copy(), [self.log.clear()]
        model = Model(self._warm_model(arm.config).scorer.snapshot)
        for day in range(1, self.plan.days + 1):
            candidates, log = world.requests(), None
            if candidates.height:
                shown = self.plan.surface.answer(world, candidates, model, arm.policy, self.threads)
                logs.append(log := world.respond(shown))
            if day < self.plan.days:
                users, items = world.users(), world.items()
                world.next_day()
                model.update(
                    log,
                    users=_if_grown(world.users(), users),
                    items=_if_grown(world.items(), items),
                    candidates=candidates if arm.config.debias and candidates.height else None,
                    force=True,  # a change of policy can move the metrics, and the feed is sound
                    threads=self.threads,
                )
            self.on_day()
        return world, pl.concat(logs, how="diagonal_relaxed")

    def _warm_model(self, config: Config) -> Model:
        """Arms whose configs are equal start from one model."""
        if (key := config.model_dump_json()) not in self._warmed:
            settings = config.model_dump(mode="json")
            settings["training"]["seed"] += self.seed
            self._warmed[key] = fit(
                settings,
                self.log,
                users=self.world.users(),
                items=self.world.items(),
                candidates=self.candidates if config.debias and self.candidates.height else None,
                threads=self.threads,
            )
        return self._warmed[key]

    def _measured(self, world: World, control: SimulatedArm) -> pl.Series:
        """Everyone, or those of one activity at the start, before any arm could change it."""
        users = world.users()["user_id"]
        if not self.plan.activity:
            return users
        seen = self.log.unique("user_id").with_columns(time_ms=midnight(self.plan.warm_up))
        scored = self._warm_model(control.config).score(seen, threads=self.threads)
        high = users.is_in(scored.filter(activity="high")["user_id"].implode())
        return users.filter(high == (self.plan.activity == "high"))

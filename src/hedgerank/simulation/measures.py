"""An arm's log as running sums for each user, by the same definitions that `ab` uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.keys import keys_of
from hedgerank.experiments import Design
from hedgerank.experiments.aggregators import aggregators_for
from hedgerank.experiments.exposures import ExposureReader
from hedgerank.experiments.metric_definitions import HLT7, MEASURES, Metric, Summed, parse_metrics
from hedgerank.experiments.totals import Floats, running_totals
from hedgerank.io.sources import Source, open_sources
from hedgerank.simulation.audience import DAY_MS, midnight
from hedgerank.simulation.experiment import Experiment
from hedgerank.simulation.world import World

DailySums = dict[str, Floats]  # for each measure, [day, numerator or denominator, unit]

_LENGTHS = {"under 15 s": (0, 15), "15 to 30 s": (15, 30), "30 to 60 s": (30, 60)}
_LENGTHS["60 s and over"] = (60, 86_400)
_WATCH = "play_time_ms / 1000"
_OF_VIDEOS = ("breakout", "hlt_efficiency", "length_efficiency")


class Measures:
    """The measures that an experiment lists, checked against a sample of its events."""

    def __init__(self, experiment: Experiment, sample: pl.DataFrame) -> None:
        self._experiment, surface = experiment, experiment.surface
        self._metrics: dict[str, Metric] = {}
        self.reported: list[str] = []
        self.efficiencies: dict[str, tuple[str, str, int]] = {}  # sign × one lift / another
        source = _source(sample)
        known = [*surface.measures, *sample.columns]
        known += [
            name
            for name, needs in MEASURES.items()
            if (
                experiment.world == "video"
                if name in _OF_VIDEOS
                else all(getattr(surface.plan, option) for option in needs)
            )
        ]
        for name in dict.fromkeys(experiment.measures or surface.usual):
            if name.isidentifier() and name not in known:
                hint = suggest(name, known)
                raise ConfigError(f'this world has no "{name}". {hint}')
            self._add(name, source)
        _running_sums(source, surface.plan, self._metrics, sample["user_id"].unique(), [])

    def _add(self, name: str, source: Source) -> None:
        if name == "hlt_efficiency":
            self._metrics |= {"hlt7": HLT7, "watch_time": Metric(Summed(_WATCH))}
            self.efficiencies["HLT-efficiency"] = ("hlt7", "watch_time", -1)
        elif name == "length_efficiency":
            for label, (low, high) in _LENGTHS.items():
                where = f"duration_ms >= {1000 * low} AND duration_ms < {1000 * high}"
                watch, views = f"watch_time, {label}", f"views, {label}"
                self._metrics |= {watch: Metric(Summed(_WATCH, where))}
                self._metrics |= {views: Metric(Summed(where))}
                self.efficiencies[f"length {label}"] = (watch, views, 1)
        else:
            self.reported.append(name)
            if name != "breakout":
                surface = self._experiment.surface
                spec = surface.measures.get(name, name)
                self._metrics |= parse_metrics({name: spec}, surface.plan, source)

    def daily_sums(self, world: World, log: pl.DataFrame, users: pl.Series) -> DailySums:
        """The sums of these users at the end of each day. One who never came has zeros."""
        experiment, surface = self._experiment, self._experiment.surface
        source = _source(
            surface.events(world, log.filter(pl.col("user_id").is_in(users.implode())))
        )
        start = midnight(experiment.warm_up)
        days = range(start // DAY_MS, start // DAY_MS + experiment.days)
        sums = _running_sums(source, surface.plan, self._metrics, users, days)
        if "breakout" in self.reported:  # its units are the videos that are new since the start
            new = world.items().filter(pl.col("created_ms") >= start - DAY_MS)["video_id"]
            views = experiment.breakout_views
            design = replace(surface.plan, unit="video_id", new="duration_ms", breakout_views=views)
            sums |= _running_sums(source, design, {"breakout": Metric("broke_out")}, new, days)
        return sums


def _source(events: pl.DataFrame) -> Source:
    return open_sources(events.with_columns(arm=pl.lit("arm")))[0]


def _running_sums(
    source: Source,
    design: Design,
    metrics: Mapping[str, Metric],
    ids: pl.Series,
    days: Sequence[int],
) -> DailySums:
    aggregators = aggregators_for(design, list(metrics.values()))
    any_rows = False
    for rows in ExposureReader([source], design).read(
        spec for each in aggregators for spec in each.specs
    ):
        for aggregator in aggregators:
            aggregator.add(rows)
        any_rows = True
    frames = [aggregator.result() for aggregator in aggregators if any_rows]
    sums = {name: np.ones((len(days), 2, len(ids))) for name in metrics}
    units = pl.Series(keys_of(ids.cast(pl.String)))
    for day, totals in enumerate(running_totals(frames, units, days)):
        for name, metric in metrics.items():
            for part, values in enumerate(totals.of(metric).parts):
                sums[name][day, part] = values
    return sums

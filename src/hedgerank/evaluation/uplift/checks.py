"""What `inspect` and `evaluate` say about uplift and suppression."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, count, take
from hedgerank.core.errors import DataError
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.uplift.wording import ALL, group_label, rule_report
from hedgerank.signals.uplift.assignment import Assignment
from hedgerank.signals.uplift.curves import Qini, gain_by_group, qini, uplift_by_decile
from hedgerank.signals.uplift.evidence import Evidence
from hedgerank.signals.uplift.trials import evidence_arguments, group_names, trial_of

_TITLE = "Uplift"
_LISTED, _OTHERS = 200, -1  # groups that get a row each, and the key of the rest
_CHARTS = [
    Chart(
        title="Qini: the reward per row from showing only the highest estimates",
        table="qini",
        x="share",
        y=("gain", "random"),
    ),
    Chart(
        title="Uplift by decile of the estimate",
        table="deciles",
        x="decile",
        y=("observed", "predicted"),
        band=("low", "high"),
        kind="points",
        guide="zero",
    ),
]


def describe(name: str, config: Config, notes: Mapping[str, Any]) -> Section:
    """What is withheld and what that gains, or why nothing is."""
    uplift = _section(config)
    rule = rule_report(uplift, notes)
    left_out = _left_out(uplift, notes["not_randomised"], notes["incomplete"])
    findings = [*rule.actions, *rule.inactions, *rule.method, *left_out]
    return Section(title=_TITLE, findings=findings, tables=rule.tables)


def evaluate(name: str, held_out: HeldOut) -> Section:
    """How well the estimates order a later log, and what suppressing its rows would have gained."""
    uplift, rows = _section(held_out.config), held_out.rows
    trial, complete = trial_of(
        uplift,
        rows.trial,
        rows.requests(held_out.config.log.user),
        held_out.weight / (held_out.weight.mean() or 1),
    )
    trial, columns = take(trial, complete), take(held_out.columns, complete)
    try:
        units = trial["unit"] if uplift.unit else None
        assignment = Assignment.of(trial["shown"], trial["propensity"], units)
        assignment.check(both_arms=False)
    except DataError as error:
        raise DataError(f"uplift: {error}") from None
    findings = _left_out(uplift, assignment.unused, len(rows) - count(trial))
    if not count(trial):
        return Section(title=_TITLE, findings=["No row has a reward to measure.", *findings])

    estimate, suppress = columns[name], columns[f"{name}.suppress"]
    evidence = Evidence.of(
        **evidence_arguments(uplift, trial, estimate, columns[f"{name}.if_shown"])
    )
    curve, gains = qini(estimate, evidence), gain_by_group(suppress, evidence)
    gains = gains.with_columns(group=pl.lit(ALL))
    findings = [_ordering(curve), _gain(gains.row(0, named=True)), *findings]
    if uplift.by and rows.trial and rows.trial.group is not None:
        keys = rows.features[uplift.by][complete].view(np.int64)
        grouped = _by_group(suppress, evidence, keys, rows.trial.group[complete])
        gains = pl.concat([gains, grouped], how="vertical_relaxed")
    notes = held_out.scorer.snapshot.manifest["signals"][name]
    findings += rule_report(uplift, notes).inactions
    summary = {"qini": curve.coefficient, "low": curve.low, "high": curve.high, "note": curve.note}
    return Section(
        title=_TITLE,
        findings=findings,
        tables={
            "suppression": gains,
            "ordering": pl.DataFrame([summary]).cast({"note": pl.String}),
            "deciles": uplift_by_decile(estimate, evidence),
            "qini": curve.curve,
        },
        charts=[] if curve.note else _CHARTS,
        details=frozenset({"qini"}),
    )


def _section(config: Config) -> Uplift:
    assert config.uplift is not None
    return config.uplift


def _by_group(suppress: Array, evidence: Evidence, keys: Array, texts: Array) -> pl.DataFrame:
    """The groups with the most rows; any others together."""
    distinct, sizes = np.unique(keys, return_counts=True)
    largest = distinct[np.argsort(-sizes, kind="stable")[:_LISTED]]
    listed = np.isin(keys, largest)
    names = group_names(keys[listed], texts[listed])
    labels = {key: group_label(text, number) for number, (key, text) in enumerate(names.items(), 1)}
    table = gain_by_group(suppress, evidence, groups=np.where(listed, keys, _OTHERS))
    return table.with_columns(pl.col("group").replace_strict(labels, default="others")).sort(
        "group"
    )


def _left_out(uplift: Uplift, not_randomised: int, incomplete: int) -> list[str]:
    causes = {
        "have a propensity of 0 or 1": not_randomised,
        "lack a reward or their unit" if uplift.unit else "lack a reward": incomplete,
    }
    return [f"{rows:,} rows {why}, and are no evidence." for why, rows in causes.items() if rows]


def _ordering(curve: Qini) -> str:
    if curve.note:
        return f"Uplift cannot be measured here. {curve.note}"
    verdict = "cannot be told from"
    if curve.low > 0 or curve.high < 0:
        verdict = "is better than" if curve.low > 0 else "is worse than"
    return (
        f"The order of the estimates {verdict} a random one: Qini {curve.coefficient:.3g} (95% "
        f"interval {curve.low:.3g} to {curve.high:.3g})."
    )


def _gain(row: Mapping[str, Any]) -> str:
    if row["note"]:
        return f"The gain from suppression cannot be measured. {row['note']}"
    if not row["share"]:
        return "None of these rows would be suppressed."
    return (
        f"Suppressing {row['share']:.1%} of the rows changes the reward by {row['gain']:+.3g} per "
        f"row (95% interval {row['low']:+.3g} to {row['high']:+.3g})."
    )

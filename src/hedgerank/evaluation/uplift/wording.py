"""What a rule withholds and why, in sentences and a table, from the notes saved with the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from hedgerank.config.uplift import Uplift
from hedgerank.signals.uplift.findings import (
    NOTABLE_EFFECT,
    GroupFinding,
    Pattern,
    PosteriorFindings,
)

ALL = "all"
_TOLD = 10  # groups that get a sentence each


@dataclass(frozen=True, kw_only=True)
class RuleReport:
    """The state of a model's rule."""

    actions: list[str]  # what is withheld, and what that gains
    inactions: list[str]  # where nothing is withheld, and why
    method: list[str]
    tables: dict[str, pl.DataFrame]


def rule_report(uplift: Uplift, notes: Mapping[str, Any]) -> RuleReport:
    """Describe the rule of a model, given its signal's notes."""
    return _posterior(uplift, notes) if uplift.rule == "posterior" else _thresholds(uplift, notes)


def group_label(text: str, number: int) -> str:
    """What a report calls a group."""
    return text or f"unnamed {number}"


def _name(notes: Mapping[str, Any], slot: int) -> str:
    return group_label(notes["names"].get(str(slot), ""), slot)


def _posterior(uplift: Uplift, notes: Mapping[str, Any]) -> RuleReport:
    found = msgspec.convert(notes["findings"], PosteriorFindings)
    method = [
        f"The window holds {found.rows:,} randomised rows, of which {found.rows - found.shown:,} "
        f"were withheld and {found.rewarded:,} have a reward."
    ]
    if not uplift.gate:
        method.append("The gate is off, so rows may be withheld where showing has no effect.")
    if not (found.has_effect and found.overall):
        reason = f"Nothing is suppressed. {_why_shut(uplift, found)}"
        return RuleReport(actions=[], inactions=[reason], method=method, tables={})
    if uplift.gate:
        method.append(f"Showing has an effect: the e-value against none is {_e_value(found)}.")
    named = {_name(notes, group.slot): group for group in found.groups}
    actions, inactions = [], []
    if found.overall.share:
        actions = [f"The model withholds {_gain(found.overall)}.", *_patterns(found.patterns)]
    else:
        inactions = [
            "Nothing is suppressed: there is no credible sign that any rows do harm. Showing a row "
            f"changes the reward by {found.mean_uplift:+.3g} on average."
        ]
    for name, group in list(named.items())[:_TOLD]:
        where = f"{uplift.by} is {name}"
        if not group.measured:
            inactions.append(
                f"Nothing is suppressed where {where}. The window lacks a shown row, a withheld "
                "row or a reward there."
            )
        elif group.share:
            actions.append(f"Where {where}, it withholds {_gain(group)}.")
    rows = [
        {"group": name, "share": each.share, "gain": each.gain, "relative": each.relative_gain}
        for name, each in [(ALL, found.overall), *sorted(named.items())]
    ]
    tables = {"withheld": pl.DataFrame(rows)}
    return RuleReport(actions=actions, inactions=inactions, method=method, tables=tables)


def _why_shut(uplift: Uplift, found: PosteriorFindings) -> str:
    if not found.rows:
        return "The window holds no randomised row."
    if found.shown in (0, found.rows):
        return f"Every row in the window was {'shown' if found.shown else 'withheld'}."
    if not found.rewarded:
        return "No row in the window has a reward."
    evidence = f"(an e-value of {_e_value(found)}, where {1 / uplift.alpha:.3g} is needed)"
    if found.more_rows:
        return (
            f"There are signs that showing matters, but they could be chance {evidence}. If the "
            f"effect is as large as it seems, about {_roughly(found.more_rows)} more rows in the "
            "window would settle it, or fewer with a larger share withheld."
        )
    if not found.enough_rows:
        return "The rewards in the window do not vary."
    unit = "the reward's standard deviation" if "real" in uplift.reward_kinds else "the reward"
    change = f"a change by {NOTABLE_EFFECT:.0%} of {unit}"
    if found.enough_rows > found.rows:
        return (
            f"There is no sign yet that showing matters {evidence}. Finding {change} takes about "
            f"{_roughly(found.enough_rows - found.rows)} more rows in the window, or fewer with a "
            "larger share withheld."
        )
    return (
        f"There is no sign that showing matters {evidence}, though these rows would probably have "
        f"revealed {change}."
    )


def _e_value(found: PosteriorFindings) -> str:
    if found.log_e_value > math.log(1e6):
        return "over a million"
    value = math.exp(found.log_e_value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"


def _roughly(rows: float) -> str:
    return f"{float(f'{rows:.2g}'):,.0f}"


def _gain(group: GroupFinding) -> str:
    return (
        f"{group.share:.1%} of recent rows as likely to do harm, which is estimated to gain "
        f"{group.gain:.3g} per row, or {group.relative_gain:.1%} of the reward"
    )


def _patterns(patterns: list[Pattern]) -> list[str]:
    parts = [
        f"{each.feature} ({each.share:.0%} of the rows in its {each.where} are withheld)"
        if each.where
        else f"{each.feature} (up to {each.share:.0%} of the rows with one value are withheld)"
        for each in patterns
    ]
    return [f"That depends most on {', then on '.join(parts)}."] if parts else []


def _thresholds(uplift: Uplift, notes: Mapping[str, Any]) -> RuleReport:
    opening = f'Rule "{uplift.rule}" was set on a window of {notes["rows"]:,} randomised rows.'
    method = [opening]
    if uplift.rule != "certified":
        method.append(
            "This rule does not test whether suppressing gains reward, and it may act where "
            "nothing is harmful. Judge it with `evaluate`, or use the default rule."
        )
    if notes["reason"]:
        reason = f"Nothing is suppressed. {notes['reason']}"
        return RuleReport(actions=[], inactions=[reason], method=method, tables={})
    rows = [{"group": _name(notes, g["slot"]) if uplift.by else ALL} | g for g in notes["groups"]]
    actions, inactions = [], []
    for row in sorted(rows, key=lambda row: -row["rows"])[:_TOLD]:
        where = f" where {uplift.by} is {row['group']}" if uplift.by else ""
        if row["reason"]:
            inactions.append(f"Nothing is suppressed{where}. {row['reason']}")
        elif "gain" in row:
            least = f"at least {row['gain_low']:.3g}" if row["gain_low"] else "more than nothing"
            actions.append(
                f"Uplift below {row['threshold']:.3g} is suppressed{where}: {row['share']:.1%} of "
                f"rows, which gains {row['gain']:.3g} per row, and {least} with "
                f"{100 * (1 - uplift.alpha):g}% confidence."
            )
    tables = {"thresholds": _threshold_table(rows)} if rows else {}
    return RuleReport(actions=actions, inactions=inactions, method=method, tables=tables)


def _threshold_table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return (
        pl.DataFrame(rows, infer_schema_length=None)
        .drop("slot", "unused", strict=False)
        .cast({"threshold": pl.Float64, "reason": pl.String})
        .rename({"reason": "note"})
        .with_columns(pl.col("threshold").fill_null(math.nan))
        .sort("group")
    )

"""What `evaluate` and `inspect` say about a debias branch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.metrics import correlation, mean
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.debias.branch_rows import BranchRows
from hedgerank.evaluation.debias.length_efficiency import efficiency
from hedgerank.evaluation.debias.statistics import (
    correlation_ratio,
    gaussian_nll,
    ks_from_uniform,
)
from hedgerank.evaluation.held_out import HeldOut

_OFF_CENTRE = 0.25  # a mean z beyond this deserves a warning


def describe(name: str, config: Config, notes: Mapping[str, Any]) -> Section:
    """What the branch was fitted on."""
    section, title = config.debias[name], f"Debiasing: {name}"
    if not notes["rows"]:
        return Section(title=title, findings=[f"No row so far has a score for {section.task}."])
    population = "logged candidates" if notes["fitted_on"] == "candidates" else "shown rows"
    findings = [
        f"{name} compares {section.task} among rows alike in {', '.join(section.given)}. It was "
        f"fitted on {notes['rows']:,} {population}."
    ]
    if notes["fitted_on"] == "shown" and section.fit_on == "candidates":
        findings.append("Candidates that were not shown may get a lower z. Log some to centre it.")
    if stale := notes["periods_without_candidates"]:
        findings.append(
            f"The last {stale} period(s) brought no candidates, so it still describes earlier "
            "ones. Pass newer candidates to `update`."
        )
    return Section(title=title, findings=findings)


def evaluate(name: str, log: HeldOut) -> Section:
    """The paper's checks, with its baselines beside the branch."""
    notes = log.scorer.snapshot.manifest["signals"][name]
    about = describe(name, log.config, notes)
    if not notes["rows"]:
        return about
    if not len((scored := BranchRows(name, log)).z):
        return Section(title=about.title, findings=["No impression here has a prediction."])
    tables = {
        "fit": _fit(scored),
        "likelihood": _likelihood(scored),
        "dependence": _dependence(scored),
        "curves": _curves(scored),
        "efficiency": efficiency(scored),
    }
    tables = {key: table for key, table in tables.items() if table.height}
    charts = [
        Chart(title=title, table="curves", x="value", y=y, panels="feature")
        for title, y in (
            ("Bias before and after, in standard deviations", ("before", "after")),
            ("Mean of the prediction", ("mean", "observed_mean")),
            ("Spread of the prediction", ("sd", "observed_sd")),
        )
        if "curves" in tables
    ]
    mean_z, warnings = tables["fit"]["mean_z"][0], []
    if abs(mean_z) > _OFF_CENTRE and notes["fitted_on"] == "shown":
        warnings.append(
            f"{name}.z is off centre, at {mean_z:.2f}: the predictions or the traffic have "
            "drifted. Update the model."
        )
    return Section(
        title=about.title,
        findings=[*about.findings, *_findings(scored, tables, notes["fitted_on"]), *warnings],
        warnings=warnings,
        tables=tables,
        charts=charts,
        details=frozenset({"curves", "efficiency"} & set(tables)),
    )


def _findings(scored: BranchRows, tables: Mapping[str, pl.DataFrame], fitted_on: str) -> list[str]:
    fit = tables["fit"].row(0, named=True)
    findings = [
        f"z averages {fit['mean_z']:.2f} with a spread of {fit['sd_z']:.2f}, and the percentile is "
        f"within {fit['ks']:.3f} of uniform."
    ]
    if abs(fit["mean_z"]) > _OFF_CENTRE and fitted_on == "candidates":
        findings.append(
            "These are shown rows, which are expected to differ from the average candidate."
        )
    for feature in scored.groups:
        left = dict(tables["dependence"].filter(feature=feature)["signal", "correlation"].rows())
        if not np.isnan(left["prediction"] + left["z"]):
            findings.append(
                f"Correlation with {feature}: {left['prediction']:.3f} for the prediction, "
                f"{left['z']:.3f} for z."
            )
    buckets = " × ".join(scored.bucketed_by) or "all rows together"
    findings.append(f"The baselines use buckets of {buckets}, fitted on these very rows.")
    if not scored.labelled.any():
        findings.append("There are no labels, so the baselines that need them are left out.")
    return findings


def _fit(scored: BranchRows) -> pl.DataFrame:
    weight, known, labels = scored.weight, scored.labelled, scored.label_buckets
    errors = scored.label - scored.columns[scored.section.task]
    row = {
        "rows": len(weight),
        "mean_z": (mean_z := mean(scored.z, weight)),
        "sd_z": mean((scored.z - mean_z) ** 2, weight) ** 0.5,
        "ks": ks_from_uniform(scored.percentile, weight),
        "label_minus_prediction": mean(errors[known], weight[known]),
        "link_minus_mean": mean(scored.link - scored.mean, weight),
        "link_with_mean": correlation(scored.link, scored.mean, weight),
        "sd_with_bucket_sd": correlation(scored.sd, scored.link_buckets.sd(scored.buckets), weight),
        "sd_with_label_sd": np.nan,
    }
    if labels:
        in_label_units = scored.sd * _stretch(scored.kind, scored.mean)
        row["sd_with_label_sd"] = correlation(in_label_units, labels.sd(scored.buckets), weight)
    undefined = any(np.isnan(value) for value in row.values())
    why = "a correlation needs values that vary" if labels else "no labels, or constant values"
    return pl.DataFrame([row | {"note": why * undefined}])


def _likelihood(scored: BranchRows) -> pl.DataFrame:
    """The prediction's NLL under each model, all as densities on the link scale."""
    link, buckets, links = scored.link, scored.buckets, scored.link_buckets
    losses = {
        "branch": gaussian_nll(link, scored.mean, scored.sd),
        "prediction buckets": gaussian_nll(link, links.mean(buckets), links.sd(buckets)),
    }
    if labels := scored.label_buckets:
        loss = gaussian_nll(scored.prediction, labels.mean(buckets), labels.sd(buckets))
        losses["label buckets"] = loss - np.log(_stretch(scored.kind, link))
    return pl.DataFrame([{"model": m, "nll": mean(v, scored.weight)} for m, v in losses.items()])


def _stretch(kind: str, link: Array) -> Array:
    """How fast a prediction moves with its link."""
    link = link.clip(-60, 60)
    if kind == "binary":
        return 0.5 / (1 + np.cosh(link))
    return np.exp(link) if kind == "amount" else np.ones(len(link))


def _dependence(scored: BranchRows) -> pl.DataFrame:
    """How much each signal still follows each given feature."""
    rows = []
    for feature, groups in scored.groups.items():
        for signal, values in scored.signals.items():
            ratio = linear = correlation_ratio(values, groups, scored.weight)
            if feature in scored.numbers:
                linear = correlation(values, scored.numbers[feature], scored.weight)
            note = "constant, or no value repeats" * bool(np.isnan(ratio + linear))
            rows.append((feature, signal, linear, ratio, note))
    names = ["feature", "signal", "correlation", "correlation_ratio", "note"]
    return pl.DataFrame(rows, names, orient="row")


def _curves(scored: BranchRows) -> pl.DataFrame:
    """The branch's mean and sd against the predictions' own, by decile of each given number."""
    rows, standard = [], {}
    for name, signal in (("before", scored.link), ("after", scored.z)):
        centred = signal - mean(signal, scored.weight)
        standard[name] = centred / (mean(centred**2, scored.weight) ** 0.5 or 1)
    for feature, values in scored.numbers.items():
        for bucket in np.unique(scored.groups[feature][np.isfinite(values)]):
            chosen = scored.groups[feature] == bucket
            link, centre, sd, z, weight = (
                each[chosen]
                for each in (scored.link, scored.mean, scored.sd, scored.z, scored.weight)
            )
            ours, observed = mean(centre, weight), mean(link, weight)
            rows.append(
                {
                    "feature": feature,
                    "value": float(np.median(values[chosen])),
                    "rows": len(weight),
                    "mean": ours,
                    "observed_mean": observed,
                    "sd": mean(sd**2 + (centre - ours) ** 2, weight) ** 0.5,
                    "observed_sd": mean((link - observed) ** 2, weight) ** 0.5,
                    "mean_z": mean(z, weight),
                }
                | {name: mean(signal[chosen], weight) for name, signal in standard.items()}
            )
    return pl.DataFrame(rows)

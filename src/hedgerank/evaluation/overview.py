"""What `inspect` shows: what a model is, what it has learned, and how it did on the way."""

from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.results import Chart, Report, Section
from hedgerank.scoring.scorer import RETIRED, Scorer
from hedgerank.state.posteriors import Posteriors

_NEAR_UNIQUE = 0.5  # distinct values for each row
_OF_EVENTS = (
    "It learned a log of events, so its scores order a request's items. They are not "
    "probabilities of a click."
)
_MIGRATED = (
    "It was first fitted by hedgerank 0.1. It takes a new `fit` to match categories whatever their "
    "letter case, to give rules `seen` and `done`, and to recommend from the catalogue."
)


def inspect(scorer: Scorer) -> Report:
    """The model, its features, its learning curve and each of its signals."""
    config, manifest = scorer.config, scorer.snapshot.manifest
    sections = {"model": _model(scorer), "features": _features(scorer)}
    if posteriors := scorer.encoder.history.posteriors:
        sections["posteriors"] = _posteriors(posteriors, list(scorer.encoder.layout.labelled))
    if config.tasks:
        sections["learning"] = learning(scorer)
    for name, signal in config.signals.items():
        sections[name] = signal.module("checks").describe(name, config, manifest["signals"][name])
    return Report(f"Model {scorer.snapshot.version}", sections)


def learning(scorer: Scorer) -> Section:
    """Each period's metrics, from predictions made before it was learned."""
    periods = scorer.snapshot.manifest["periods"]
    rows = [
        {"number": number, "period": record["period"], "task": task}
        | {key: float("nan") if value is None else value for key, value in measured.items()}
        for number, record in enumerate(periods, 1)
        for task, measured in record["tasks"].items()
    ]
    if not rows:
        finding = "No labelled period has been predicted yet: the first one only teaches."
        return Section(title="Learning", findings=[finding])
    curve = pl.DataFrame(rows, infer_schema_length=None).drop("positives")
    finding = (
        "Each period was predicted before it was learned. For a task that is not binary, the AUC "
        "tells labels above the period's median from the rest."
    )
    if scorer.config.log.of_events:
        curve = curve.drop("rmse", "mean_label", "mean_prediction")
        finding = (
            "Each period was predicted before it was learned. The AUC tells the items that users "
            "chose from others that were retrieved for them."
        )
    chart = Chart(title="Learning curves", table="curve", x="number", y=("auc",), series=("task",))
    return Section(
        title="Learning",
        findings=[finding],
        tables={
            "latest": curve.filter(pl.col("number") == pl.max("number")).drop("number"),
            "curve": curve,
        },
        charts=[chart],
        details=frozenset({"curve"}),
    )


def _model(scorer: Scorer) -> Section:
    snapshot, config = scorer.snapshot, scorer.config
    periods = snapshot.manifest["periods"]
    summary = {
        "version": snapshot.version,
        "rows": _rows(scorer),
        "periods": len(periods),
        "first_period": periods[0]["period"],
        "last_period": periods[-1]["period"],
        "megabytes": sum(array.nbytes for array in snapshot.arrays.values()) / 1e6,
    }
    tasks = [
        {
            "task": name,
            "kind": task.kind,
            "label": task.label,
            "predicted_by": task.prediction or "ranker",
        }
        for name, task in config.tasks.items()
    ]
    policy = config.adopt(config.policy)
    value = " + ".join(f"{weight:g} × {name}" for name, weight in policy.value.items())
    steps = "".join(f", then {step.do}" for step in policy.steps)
    findings = [f"It ranks by {value}{steps}.", f"Scoring adds: {', '.join(scorer.columns)}."]
    findings += [f"{name} is left out: {why}" for name, why in scorer.left_out.items()]
    if config.log.of_events:
        findings.append(_OF_EVENTS)
    elif config.live:
        findings.append(
            f"It is live: it learned each outcome {config.live.delay:g} s after it was complete."
        )
    if scorer.encoder.retriever:
        items, retired = len(scorer.retriever.catalogue), len(snapshot.arrays.get(RETIRED, ()))
        findings.append(f"Its catalogue has {items:,} items, and {retired:,} are retired.")
    if scorer.encoder.notes["exact_keys"]:
        findings.append(_MIGRATED)
    tables = {"summary": pl.DataFrame([summary]), "tasks": pl.DataFrame(tasks)}
    return Section(title="Model", findings=findings, tables=tables)


def _features(scorer: Scorer) -> Section:
    encoder, findings = scorer.encoder, []
    vocabulary, ids = encoder.vocabulary, scorer.config.log.ids.values()
    roles = {name: role for role, names in encoder.notes["described"].items() for name in names}
    rows: dict[str, dict[str, Any]] = {
        name: {"feature": encoder.parser.column(name), "type": kind, "describes": roles.get(name)}
        for name, kind in encoder.parser.types.items()
    }
    for field, name in enumerate(vocabulary.fields):
        values, evicted = int(vocabulary.counts[field]), int(vocabulary.evictions[field])
        refused = int(vocabulary.turned_away[field])
        row = rows.setdefault(name, {"feature": name, "type": "history key"})
        row |= {"values": values, "evicted": evicted, "rows_over_cap": refused}
        if evicted or refused:
            findings.append(f"{name} has reached the cap of {vocabulary.cap:,} values (`max_ids`).")
        distinct = values + evicted + refused
        if row["type"] == "key" and name not in ids and distinct > _NEAR_UNIQUE * _rows(scorer):
            findings.append(
                f"{name} is nearly unique to each row: it costs memory and teaches little."
            )
    table = pl.DataFrame(list(rows.values()), infer_schema_length=None)
    return Section(title="Features", findings=findings, tables={"features": table})


def _posteriors(posteriors: Posteriors, tasks: list[str]) -> Section:
    fields = posteriors.layout.fields
    every = pl.DataFrame(
        {
            "field": [field.name for field in fields],
            "keys": posteriors.table.counts(len(fields)),
            "prior_sd": np.sqrt(posteriors.priors[:, 0]),
            "gain": 1000 * posteriors.gains.sum(axis=1),
        }
    ).sort("gain", descending=True, maintain_order=True)
    kept = pl.col("field").is_in([f.name for f in compress(fields, posteriors.kept)])
    findings = ["The log is still too short to say which fields matter, so all are kept."]
    keyed = pl.col("field").is_in([field.name for field in fields if field.columns])
    if leading := every.filter(kept, keyed, pl.col("gain") > 0)["field"].head(4).to_list():
        findings = [
            f"The fields that matter most: {'; '.join(leading)}.",
            "`gain` is the log-likelihood that a field adds to all the others, per 1,000 rows and "
            f"over all tasks. `prior_sd` is the spread of its keys' effects on {tasks[0]}.",
        ]
    if not posteriors.kept.all():
        findings.append(f"{np.sum(~posteriors.kept)} more fields were tried, and added too little.")
    if posteriors.table.is_at_cap:
        findings.append(
            "The posteriors have reached their cap (`max_megabytes` in [state]), so keys with "
            "little recent evidence are evicted as new ones come."
        )
    return Section(
        title="Posteriors",
        findings=findings,
        tables={"fields": every.filter(kept), "dropped": every.filter(~kept).drop("keys")},
        details=frozenset({"dropped"}),
    )


def _rows(scorer: Scorer) -> int:
    return sum(record["rows"] for record in scorer.snapshot.manifest["periods"])

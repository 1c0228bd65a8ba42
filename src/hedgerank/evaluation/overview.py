"""What `inspect` shows: what a model is, what it has learned, and how it did on the way."""

from typing import Any

import polars as pl

from hedgerank.core.results import Chart, Report, Section
from hedgerank.scoring.scorer import Scorer

_NEAR_UNIQUE = 0.5  # distinct values for each row


def inspect(scorer: Scorer) -> Report:
    """The model, its features, its learning curve and each of its signals."""
    config, manifest = scorer.config, scorer.snapshot.manifest
    sections = {"model": _model(scorer), "features": _features(scorer)}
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


def _rows(scorer: Scorer) -> int:
    return sum(record["rows"] for record in scorer.snapshot.manifest["periods"])

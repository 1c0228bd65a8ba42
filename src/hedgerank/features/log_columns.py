"""What a config reads from a log besides features, and which values belong there."""

from collections.abc import Iterator

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import Domain, LogColumn
from hedgerank.core.arrays import Array
from hedgerank.io.expressions import columns_needed
from hedgerank.io.tables import RawTable

_WANTS: dict[Domain, str] = {
    "binary": "0 or 1",
    "amount": "a finite number of at least 0",
    "real": "a finite number",
    "chance": "a number from 0 to 1",
}


def prediction_columns(config: Config) -> Iterator[LogColumn]:
    """A team's own scores, which scoring needs too."""
    for name, task in config.tasks.items():
        if task.prediction:
            domain: Domain = "chance" if task.kind == "binary" else task.kind
            yield LogColumn(
                target="scores",
                name=name,
                source=task.prediction,
                domain=domain if task.scale == "mean" else "real",
                purpose=f'the score of task "{name}"',
                advice="Every candidate needs one. If it is no probability, set `scale` or `kind`.",
            )


def outcome_columns(config: Config) -> Iterator[LogColumn]:
    """What only learning needs: the labels, and how each row came to be logged."""
    advice = {"binary": 'For a count, set kind = "amount".', "amount": 'Or set kind = "real".'}
    for name, task in config.tasks.items():
        if task.label:
            yield LogColumn(
                target="labels",
                name=name,
                source=task.label,
                domain=task.kind,
                purpose=f'task "{name}"',
                advice=advice.get(task.kind, ""),
                outcome=True,
            )
    if weight := config.log.weight:
        yield LogColumn(target="weight", source=weight, domain="amount", purpose="the weight")
    if position := config.log.position:
        yield LogColumn(target="position", source=position, domain="amount", purpose="the position")
    if config.live and (after := config.live.after):
        purpose = "`after` in [live]"
        yield LogColumn(target="after", source=after, domain="real", purpose=purpose, optional=True)
    for signal in config.signals.values():
        yield from signal.log_columns(config)


def valid(column: LogColumn, values: Array) -> Array:
    """Which values belong in the column."""
    if column.domain == "binary":
        return (values == 0) | (values == 1)
    if column.domain == "real":
        return np.isfinite(values)
    return np.isfinite(values) & (values >= 0) & ((values <= 1) | (column.domain == "amount"))


def outside(column: LogColumn, values: Array, *, may_lack: bool) -> tuple[int, str] | None:
    """The first row whose value does not belong in the column, and what is wrong with it."""
    for row in np.flatnonzero(~valid(column, values) & ~(may_lack & np.isnan(values)))[:1]:
        found = "no value" if np.isnan(values[row]) else f"{values[row]:g}"
        wants = f'{column.purpose} needs {_WANTS[column.domain]} in "{column.source}"'
        return int(row), f"{wants}, but found {found}. {column.advice}".rstrip()
    return None


def columns_read(table: RawTable, column: LogColumn) -> list[str]:
    """The table's columns from which a log column is made."""
    return columns_needed(column.source, table.has) if isinstance(column.source, str) else []


def require_columns(source: RawTable, column: LogColumn) -> list[str]:
    """Like `columns_read`, but raises if a needed one is not there."""
    if column.domain == "name":
        return [str(column.source)]
    names = columns_read(source, column)
    for name in names:
        source.require(name, column.purpose)
    return names

"""A decision log as a plain table, for A/B tests, off-policy estimates and people."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
import polars.selectors as cs

from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.keys import text_of
from hedgerank.decisions.joining import Joined, Reading
from hedgerank.decisions.records import Fields
from hedgerank.decisions.segments import Place
from hedgerank.io.chunks import NEW, split_tags
from hedgerank.io.writing import write_table

BATCH_ROWS = 50_000
_FLAGS = ("withheld", "sampled")
_WHOLE = ("index", "returned_at")


def read_decisions(
    folder: str | os.PathLike[str],
    *,
    rows: Literal["seen", "all"] = "seen",
    wait_minutes: float | None = None,
) -> Iterator[pl.DataFrame]:
    """The requests in the server's log, joined with their feedback, some thousands at a time.

    Args:
        folder: The folder that `hedgerank serve` logs to.
        rows: The items reported as seen, or all the logged candidates. Either way a request has
            at least one row, with no item if need be.
        wait_minutes: Take requests of this age, even if their waiting time is not over.
    """
    if rows not in ("seen", "all"):
        raise ConfigError(f'rows must be "seen" or "all", not {rows!r}.')
    requests = Reading(folder, wait_minutes=wait_minutes).requests(unanswered=True)
    return _frames(requests, only_seen=rows == "seen")


@dataclass(frozen=True, kw_only=True)
class Seen:
    """What was seen in all requests so far, as a file for an A/B test."""

    path: Path
    of_items: frozenset[str]  # the columns that feedback reported for items
    findings: list[str]  # about the feedback that is missing
    lossy: bool  # so much was skipped that a test may mislead


@contextmanager
def as_file(folders: Sequence[Place]) -> Iterator[Seen]:
    """Where nothing was seen every outcome is 0: leaving those users out would bias a test."""
    reading, reported = Reading(folders, wait_minutes=0), set[str]()
    asked, answered = Counter[str](), Counter[str]()

    def requests() -> Iterator[Joined]:
        for joined in reading.requests(unanswered=True):
            reported.update(*joined.seen.values())
            asked[joined.decision.arm] += 1
            answered[joined.decision.arm] += joined.answered
            yield joined

    with tempfile.TemporaryDirectory(prefix="hedgerank-") as scratch:
        draft, path = Path(scratch, "draft.parquet"), Path(scratch, "decisions.parquet")
        write_table(_frames(requests(), only_seen=True), draft)
        if not (columns := pl.read_parquet_schema(draft)):
            raise DataError(f"{folders[0]} holds no requests yet. Send some to `hedgerank serve`.")
        of_items = frozenset(
            f"input.{name}" if f"input.{name}" in columns else name
            for name in reported - {"position"}
        )
        numbers = cs.numeric() | cs.boolean()
        of_item = numbers & cs.by_name(of_items, require_all=False)
        of_page = numbers & cs.starts_with("page.")
        pl.scan_parquet(draft, glob=False).with_columns(
            pl.when("seen").then(of_item.cast(pl.Float64)).otherwise(0),
            of_page.cast(pl.Float64).fill_null(0),
            pl.lit(True).alias(NEW),
            **({} if "views" in columns else {"views": pl.col("seen").cast(pl.Int64)}),
        ).sink_parquet(path)
        shares = ", ".join(f'"{arm}" {answered[arm] / asked[arm]:.1%}' for arm in sorted(asked))
        del reading.tally["unanswered"]
        yield Seen(
            path=path,
            of_items=of_items,
            findings=[f"Requests with feedback, by arm: {shares}.", *reading.notes()],
            lossy=reading.tally["unknown"] + reading.tally["damaged"] > asked.total() / 100,
        )


def column_of(values: Sequence[Any]) -> pl.Series:
    """JSON values as one column: numbers if all are, tags if any is a list, and else text."""
    types = set(map(type, values)) - {type(None)}
    if list in types:
        tags = [v if isinstance(v, list) else split_tags(text_of(v)) for v in values]
        return pl.Series([list(map(text_of, each)) for each in tags], dtype=pl.List(pl.String))
    if types <= {str}:
        return pl.Series(values, dtype=pl.String if types else pl.Null)
    if types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if str not in types and all(abs(v) <= 2**53 for v in values if type(v) is int):
        numbers = pl.Series(np.array(values, np.float64), nan_to_null=True)
        return numbers if float in types else numbers.cast(pl.Int64)
    return pl.Series([v if v is None else text_of(v) for v in values], dtype=pl.String)


def _frames(requests: Iterable[Joined], *, only_seen: bool) -> Iterator[pl.DataFrame]:
    batch: list[Fields] = []
    for joined in requests:
        batch += _rows(joined, sorted(joined.seen) if only_seen else range(len(joined.fields)))
        if len(batch) >= BATCH_ROWS:
            yield _frame(batch)
            batch = []
    if batch:
        yield _frame(batch)


def _rows(joined: Joined, which: Iterable[int]) -> list[Fields]:
    decision = joined.decision
    request = {
        "request": decision.id,
        "time": joined.time,
        "arm": decision.arm,
        "model_version": decision.model_version,
        "user": decision.user,
        "answered": joined.answered,
        "repeated": joined.repeated,
        "shuffled": decision.shuffled,
        "candidates": decision.candidates,
        "kept": decision.kept,
    }
    signals = {f"signal.{name}": column for name, column in decision.signals.columns().items()}
    columns = {name: column.tolist() for name, column in (joined.choices | signals).items()}
    numbers, rows = decision.numbers.columns(), []
    for row in which:
        report = dict(joined.seen.get(row, {}))
        own = request | {name: column[row] for name, column in columns.items()}
        own |= {"item": joined.item(row), "seen": row in joined.seen}
        own["position"] = report.pop("position", own["returned_at"] if own["seen"] else None)
        given = {name: float(column[row]) for name, column in numbers.items()}
        given |= joined.fields[row] | report
        rows.append(own | {f"input.{n}" if n in own else n: v for n, v in given.items()})
    rows = rows or [decision.shared() | request | {"item": None, "seen": False}]
    rows[0] |= {f"page.{name}": value for name, value in joined.page.items()}
    return rows


def _frame(rows: Sequence[Fields]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row)
    frame = pl.DataFrame({name: column_of([row.get(name) for row in rows]) for name in names})
    return frame.with_columns(
        pl.col("time").cast(pl.Datetime("ms", "UTC")),
        *(pl.col(name).cast(pl.Boolean) for name in _FLAGS if name in names),
        *(pl.col(name).cast(pl.Int64) for name in _WHOLE if name in names),
    )

"""How the top places shift between policies: by length, item age, category and activity."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.policies.candidates import find
from hedgerank.evaluation.policies.category_names import CategoryNames
from hedgerank.evaluation.policies.plan import OWN, Plan

_AGES = np.array([2, 7, 30])  # in days
_CATEGORIES = 12
_TITLES = {"length": "length", "item_age": "item age", "category": "category"}


class Exposure:
    """Counts each policy's top places, a block of the requests at a time."""

    def __init__(self, config: Config, plan: Plan, sample: Columns) -> None:
        """The buckets come from a `sample` of the candidates."""
        self._plan, self._facts = plan, config.facts
        self._tasks = [task for task in config.tasks if task in sample]
        self._sums: dict[str, Array] = {}  # for each kind of bucket: [bucket, policy, figure]
        self._edges: dict[str, tuple[str, Array]] = {}
        if plan.length and len(known := sample[plan.length][np.isfinite(sample[plan.length])]):
            fifths = [float(f"{edge:.2g}") for edge in np.quantile(known, [0.2, 0.4, 0.6, 0.8])]
            self._edges["length"] = plan.length, np.unique(fifths)
        if "item.age" in self._facts:
            self._edges["item_age"] = "item.age", _AGES
        if plan.category:
            keys, sizes = np.unique(categories(sample[plan.category]), return_counts=True)
            self._common = np.sort(keys[np.argsort(-sizes, kind="stable")[:_CATEGORIES]])

    def add(self, rows: Columns, shown: Mapping[str, Array]) -> None:
        """`shown` has for each policy the indices of the candidates in its top places."""
        usual = np.zeros(count(rows), bool)
        usual[shown[OWN]] = True
        for number, top in enumerate(shown.values()):
            figures = [None, ~usual[top], *(np.nan_to_num(rows[t][top]) for t in self._tasks)]
            for by, bucket, size in self._buckets(take(rows, top)):
                sums = self._sums.setdefault(by, np.zeros((size, len(shown), len(figures))))
                sums[:, number] += np.column_stack([np.bincount(bucket, f, size) for f in figures])

    def section(
        self, policies: list[str], findings: list[str], spell: CategoryNames | None
    ) -> Section:
        """`spell` gives the names of categories."""
        labels = {"all": ["all"], "activity": ["low", "high"]}
        labels |= {by: _ranges(edges) for by, (_, edges) in self._edges.items()}
        if spell:
            labels["category"] = [*spell(self._common), "(others)"]
        tables = {}
        figures = ["views", "swapped", *(f"predicted_{task}" for task in self._tasks)]
        for by in (by for by in labels if by in self._sums):
            rows = [
                (label, policy, *sums)
                for label, of_bucket in zip(labels[by], self._sums[by], strict=True)
                for policy, sums in zip(policies, of_bucket.tolist(), strict=True)
                if of_bucket.any() or by == "all"
            ]
            if rows:
                counted = pl.DataFrame(rows, ["bucket", "policy", *figures], orient="row")
                tables[by] = counted.select(
                    pl.col("bucket").alias(by), "policy", *self._figures(by)
                )
        tables = {"overall": tables.pop("all").drop("all"), **tables}
        charts = [
            Chart(
                title=f"Share of the top places by {title} (%)",
                table=by,
                x=by,
                y=("share_pct",),
                series=("policy",),
                kind="bar",
            )
            for by, title in _TITLES.items()
            if by in tables
        ]
        findings = [
            *findings,
            *(_shift(policy, tables) for policy in policies[1:]),
            self._columns(),
        ]
        return Section(
            title="What each policy shows", findings=findings, tables=tables, charts=charts
        )

    def _buckets(self, rows: Columns) -> Iterator[tuple[str, Array, int]]:
        """For each kind of bucket: its name, each row's bucket, and how many buckets there are."""
        yield "all", np.zeros(count(rows), np.int64), 1
        for by, (name, edges) in self._edges.items():
            bucket = np.searchsorted(edges, rows[name], side="right")
            yield by, np.where(np.isfinite(rows[name]), bucket, len(edges) + 1), len(edges) + 2
        if self._plan.category:
            place, common = find(categories(rows[self._plan.category]), self._common)
            yield "category", np.where(common, place, len(self._common)), len(self._common) + 1
        if "activity" in self._facts:
            yield "activity", (rows["activity"] == "high").astype(np.int64), 2

    def _figures(self, by: str) -> list[pl.Expr]:
        views = pl.col("views")
        if by not in _TITLES:  # every request has its places, so what fills them is what can move
            means = [pl.col(f"predicted_{task}") / views for task in self._tasks]
            return [
                views.cast(pl.Int64),
                (100 * pl.col("swapped") / views).alias("swapped_pct"),
                *means,
            ]
        figures = [
            (100 * views / views.sum().over("policy")).alias("share_pct"),
            _lift("views").alias("views_lift_pct"),
        ]
        note = pl.when(_lift("views").is_nan()).then(pl.lit(f'"{OWN}" shows none of these.'))
        if by == "length" and self._plan.watch in self._tasks:
            watch, still = _lift(f"predicted_{self._plan.watch}"), _lift("views") == 0
            ratio = pl.when(still).then(np.nan).otherwise(watch / _lift("views"))
            figures += [watch.alias("watch_lift_pct"), ratio.alias("efficiency")]
            note = note.when(still).then(pl.lit("Views are the same, so there is no ratio."))  # type: ignore[assignment]
        return [*figures, note.alias("note")]

    def _columns(self) -> str:
        plan = self._plan
        roles = {"length": plan.length, "category": plan.category, "watch": plan.watch}
        used = ", ".join(f'{role} is "{name}"' for role, name in roles.items() if name)
        unused = " or ".join(f"`{role}`" for role, name in roles.items() if not name)
        sentences = [
            f"Here {used}." if used else "",
            f"For more tables, set the option {unused}." if unused else "",
            "Predicted figures are the model's belief, and no evidence of a gain.",
        ]
        return " ".join(filter(None, sentences))


def categories(column: Array) -> Array:
    """One key for each row: of tags, the first."""
    return column if column.ndim == 1 else column[:, 0]


def _lift(name: str) -> pl.Expr:
    """Percent above the model's own policy, which is first in each bucket."""
    base = pl.first(name).over("bucket")
    return pl.when(base > 0).then(100 * (pl.col(name) / base - 1)).otherwise(np.nan)


def _ranges(edges: Array) -> list[str]:
    marks = [f"{edge:,.12g}" for edge in edges]
    between = [f"{low} to {high}" for low, high in pairwise(marks)]
    return [f"under {marks[0]}", *between, f"{marks[-1]} and over", "unknown"]


def _shift(policy: str, tables: Mapping[str, pl.DataFrame]) -> str:
    swapped = tables["overall"].filter(policy=policy)["swapped_pct"].item()
    if not swapped > 0:
        return f'"{policy}" shows nothing that "{OWN}" does not.'
    moves = []
    for by, title in ((by, title) for by, title in _TITLES.items() if by in tables):
        before, after = (tables[by].filter(policy=name) for name in (OWN, policy))
        row = int(np.argmax((after["share_pct"] - before["share_pct"]).to_numpy()))
        shares = f"{before['share_pct'][row]:.1f}% to {after['share_pct'][row]:.1f}%"
        if after["share_pct"][row] > before["share_pct"][row]:
            moves.append(f'{title} "{after[by][row]}" from {shares}')
    gains = f" The largest gains in share: {'; '.join(moves)}." if moves else ""
    return (
        f'"{policy}" fills {swapped:.1f}% of its places with items that "{OWN}" leaves out.{gains}'
    )

"""Time what three business rules add to a request of 500 candidates.

    python -m benchmarks.rules

The rules are a value that multiplies by a price, a `drop` and a `pin`. The model has one task and
no signals, so the rules weigh as much as they can. Their fields are no features: with ids they come
from the item table, and with dicts from each candidate, which has them with or without the rules.
Each figure is the median CPU time of a request, over rounds that alternate between the two
policies. The last table times `Policy.rank` alone on a million candidates.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks import harness, logs
from benchmarks.logs import ITEM, LABEL, USER
from benchmarks.rank import cpu_seconds
from hedgerank.policy.policy import Policy
from hedgerank.scoring.ranking import Decider

OF_ITEM = ["author_id", "category", "language", "duration_s", "price", "quality"]
GOAL = 0.15
RULES = {
    "value": {f"{LABEL} * margin": 1.0},
    "steps": [
        {"do": "drop", "where": "stock = 0"},
        {"do": "pin", "where": "promoted", "at": 1},
    ],
}


def item_table(log: pl.DataFrame) -> pl.DataFrame:
    """The log's items with a margin, a stock that is 0 for a tenth, and a hundredth promoted."""
    items, rng = log.select(ITEM, *OF_ITEM).unique(ITEM).sort(ITEM), np.random.default_rng(0)
    return items.with_columns(
        margin=rng.lognormal(0, 0.5, len(items)).round(2),
        stock=rng.integers(10, size=len(items)),
        promoted=rng.random(len(items)) < 0.01,
    )


def requests_of(log: logs.Log, items: pl.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Twenty requests of 500 candidates, as ids with a context and as dicts."""
    fields = {row[ITEM]: row for row in items.drop(OF_ITEM).to_dicts()}
    ids, dicts = [], []
    for request in logs.requests(log.test, 20):
        known = [each for each in request["candidates"] if each[ITEM] in fields]
        candidates = [each | fields[each[ITEM]] for each in (known * 500)[:500]]
        context = {n: v for n, v in known[0].items() if n not in (ITEM, USER, *OF_ITEM)}
        ids.append(request | {"candidates": [c[ITEM] for c in candidates], "context": context})
        dicts.append(request | {"candidates": candidates})
    return {"500 ids": ids, "500 dicts": dicts}


def answer(decider: Decider, top: int | None, **request: Any) -> None:
    """What `Model.rank` does with a request."""
    decider.answer(**request).listed(top)


def many_candidates(rounds: int) -> list[dict[str, str]]:
    """A million candidates in requests of 100, with their columns already worked out."""
    rng, size = np.random.default_rng(0), 1_000_000
    columns = {
        f"{LABEL} * margin": rng.random(size),
        "where stock = 0": rng.random(size) < 0.1,
        "where promoted": rng.random(size) < 0.01,
        "author_id": rng.integers(1, 30, size).astype(np.uint64),
    }
    limit = {"do": "limit", "by": "author_id", "at_most": 1}
    policies = {
        "value alone": RULES | {"steps": []},
        "three rules": RULES,
        "three rules and a limit": RULES | {"steps": [*RULES["steps"], limit]},
    }
    request = np.arange(size) // 100
    tools = {n: partial(Policy.read(p).rank, columns, request, {}) for n, p in policies.items()}
    seconds = cpu_seconds(tools, [{}], rounds)
    return [{"Policy": name, "CPU ms": f"{1000 * each:.0f}"} for name, each in seconds.items()]


def main() -> None:
    """Fit a model, and print both tables."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    log = logs.generate(options.rows, items=options.items)
    items = item_table(pl.read_csv(log.train))
    model = hedgerank.fit(logs.config(log.train), items=items, threads=1)
    deciders = {"plain": model.decider(), "rules": model.decider(RULES)}
    rows = []
    for name, requests in requests_of(log, items).items():
        for top in (20, None):
            tools = {n: partial(answer, each, top) for n, each in deciders.items()}
            plain, rules = cpu_seconds(tools, requests, options.rounds).values()
            rows.append(
                {
                    "Request": name,
                    "Returned": top or "all",
                    "No rules, µs": f"{1e6 * plain:.0f}",
                    "Three rules, µs": f"{1e6 * rules:.0f}",
                    "Added": f"{rules / plain - 1:.1%}",
                    "Goal": f"at most {GOAL:.0%}",
                }
            )
    harness.print_table("One request", rows)
    harness.print_table("Ordering a million candidates", many_candidates(3))


if __name__ == "__main__":
    main()

"""The decision log: how fast it is joined, and whether late feedback is learned without bias.

    python -m benchmarks.decision_log join [--against OTHER_CHECKOUT/src]
    python -m benchmarks.decision_log late

Both call a worker in this process, on the simulated video platform and its clock.

join: each version of hedgerank logs the same requests, with ten items returned and seen, and reads
its own log. A busy server logs many requests in one record, and a quiet one a record for each.

late: a server runs for some days with an update after each, all settings at their defaults. Clicks
are reported at once, and likes as late as the scenario says.
"""

import argparse
import asyncio
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
import polars as pl

import hedgerank
from benchmarks import harness
from hedgerank.decisions import read_decisions
from hedgerank.server.app import Worker
from hedgerank.server.options import Options
from hedgerank.simulation import VideoPlatform

HOUR, DAY = 3600, 86_400
LABELS = ["position", "is_click", "is_like", "play_time_ms"]
CONFIG = {
    "log": {"time": "time_ms", "user": "user_id", "item": "video_id"}
    | {"request": "request_id", "position": "position", "item_created": "created_ms"},
    "features": {
        "categorical": ["source", "region", "age_band", "device", "author_id", "category"],
        "numeric": ["duration_ms"],
        "tags": ["tags"],
    },
    "tasks": {
        "click": {"label": "is_click"},
        "like": {"label": "is_like"},
        "finish": {"label": "play_time_ms >= duration_ms"},
        "watch": {"label": "play_time_ms / 1000", "kind": "amount"},
    },
    "policy": {"value": {"click": 1.0}},
    "serving": {"arms": {"a": {}, "b": {}}},
}
DELAYS: dict[str, Callable[[np.random.Generator, int], Any]] = {  # of each like, in seconds
    "None": lambda _, likes: np.zeros(likes),
    "Half are two hours late": lambda rng, likes: 2 * HOUR * rng.integers(2, size=likes),
    "All are one to three days late": lambda rng, likes: rng.uniform(DAY, 3 * DAY, likes),
}

type Call = tuple[float, str, dict[str, Any]]  # its epoch seconds, its path and its body


def fitted(world: VideoPlatform, folder: Path) -> None:
    """Save a model that has learned three days."""
    days = world.log(3)
    hedgerank.fit(CONFIG, days, users=world.users(), items=world.items(), threads=1).save(folder)


def send(model: Path, groups: Iterable[Sequence[Call]]) -> None:
    """Let a worker take each group of calls at once, at the time of its last."""

    async def run() -> None:
        now = 0.0
        app = Worker(Options(model=model, log=model / "decisions", clock=lambda: now)).app
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://worker")
        async with app.router.lifespan_context(app), client:
            for group in groups:
                now = group[-1][0]
                posts = (client.post(path, json=body) for _, path, body in group)
                for response in await asyncio.gather(*posts):
                    response.raise_for_status()

    asyncio.run(run())


def pages(shown: pl.DataFrame) -> Iterator[tuple[Call, Call]]:
    """For each request of a log, a call that ranks what it showed, and one with its feedback."""
    for (name, user), rows in shown.group_by("request_id", "user_id", maintain_order=True):
        start, candidates = rows["time_ms"][0] / 1000, rows.select("video_id", "source").to_dicts()
        request = {"id": name, "user": user, "candidates": candidates}
        feedback = {"id": name, "items": rows.select(*LABELS, item="video_id").to_dicts()}
        yield (start, "/rank", request), (start + 1, "/feedback", feedback)


def join(*, requests: int, together: int, threads: int) -> dict[str, float]:
    """CPU microseconds a request, for each reader of the log."""
    with tempfile.TemporaryDirectory() as scratch:
        world, model = VideoPlatform(users=1000, items=500, seed=0), Path(scratch, "model")
        fitted(world, model)
        shown = world.log(1, rows_per_day=10 * requests).sort("time_ms")
        chunks = batched(pages(shown), together, strict=False)
        send(model, (calls for chunk in chunks for calls in zip(*chunk, strict=True)))
        log, costs = model / "decisions", {}
        readers: dict[str, Callable[[], Any]] = {
            "read_decisions": lambda: list(read_decisions(log)),
            "ab": lambda: hedgerank.ab(log, arm="arm", control="a", metrics=["is_click"]),
            "All of update": lambda: hedgerank.load(model).update(log, force=True, threads=threads),
        }
        for name, read in readers.items():
            times = []
            for _ in range(2):
                start = time.process_time()
                read()
                times.append(time.process_time() - start)
            costs[name] = 1e6 * min(times) / shown["request_id"].n_unique()
        return costs


def mean_like(model: hedgerank.Model, shown: pl.DataFrame) -> float:
    """The mean prediction for a log's rows, at the positions at which they were shown."""
    from hedgerank.features.reading import TableRows, open_log  # which not every version has

    chunks = TableRows(*open_log(model.config, shown)).logged(model.scorer.encoder.parser)
    return float(
        np.concatenate([model.scorer.score(rows).columns["like"] for rows in chunks]).mean()
    )


def late(scenario: str, days: int, rows_per_day: int) -> dict[str, str]:
    """Each day's mean predicted like, over the true mean, before that day is learned."""
    world, rng = VideoPlatform(users=1000, items=500, seed=0), np.random.default_rng(0)
    due, ratios, refused = list[Call](), [], 0
    with tempfile.TemporaryDirectory() as scratch:
        fitted(world, folder := Path(scratch, "model"))
        for _ in range(days):
            shown = world.truth(world.log(1, rows_per_day=rows_per_day))
            ratios.append(mean_like(hedgerank.load(folder), shown) / shown["true_like"].mean())
            midnight = (shown["time_ms"][0] // 1000 // DAY + 1) * DAY
            for request, (when, path, feedback) in pages(shown):
                liked = [item for item in feedback["items"] if item["is_like"]]
                for item, delay in zip(liked, DELAYS[scenario](rng, len(liked)), strict=True):
                    if delay:
                        item["is_like"], later = 0, [{"item": item["item"], "is_like": 1}]
                        due.append((when + delay, path, feedback | {"items": later}))
                due += [request, (when, path, feedback)]
            due.sort(key=lambda call: call[0])
            send(folder, ([call] for call in due if call[0] < midnight))
            due, model = [call for call in due if call[0] >= midnight], hedgerank.load(folder)
            try:
                with patch("time.time", return_value=midnight):
                    model.update(folder / "decisions", items=world.items(), threads=1)
                model.save(folder)
            except hedgerank.RefusedError as error:
                refused += 1
                print(error)
    return {
        "Delay of likes": scenario,
        "By day": " ".join(f"{ratio:.2f}" for ratio in ratios),
        "Last third": f"{np.mean(ratios[-(days // 3) :]):.2f}",
        "Updates refused": str(refused),
    }


def main() -> None:
    """Run the part that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["join", "late"])
    parser.add_argument("--against", type=Path, help="the src folder of another version")
    parser.add_argument("--requests", type=int, default=20_000, help="for join")
    parser.add_argument("--days", type=int, default=15, help="for late")
    parser.add_argument("--rows-per-day", type=int, default=5000, help="for late")
    args = parser.parse_args()
    if args.part == "late":
        rows = [late(scenario, args.days, args.rows_per_day) for scenario in DELAYS]
        print(harness.table(rows))
        return
    rows = []
    contenders = {"16 requests at once": (16, None), "One at a time": (1, None)}
    contenders |= {"The other version": (16, args.against)} if args.against else {}
    for name, (together, source) in contenders.items():
        with patch.dict(os.environ, {"PYTHONPATH": str(source)} if source else {}):
            options = {"requests": args.requests, "together": together, "threads": 1}
            costs = harness.call("benchmarks.decision_log:join", **options).result
        rows.append({"Log": name} | {reader: f"{cost:.0f}" for reader, cost in costs.items()})
    harness.print_table("CPU microseconds a request", rows)


if __name__ == "__main__":
    main()

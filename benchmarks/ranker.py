"""Time hedgerank beside torch-rechub, LightGBM and Vowpal Wabbit on one generated log.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.ranker --rows 5000000 --threads 1 2

Each step runs in a fresh process, confined to as many cores as threads. A figure is the median of
the rounds.

* Training rows/s: the training loop, once the log has been read. hedgerank's includes its
  encoding, history and honest predictions; the peers' leaves their encoding out.
* Fit: from the start of the process to its exit, with the model saved. Peak MB is that process's.
* Score: a process that reads the test CSV and writes every row with its prediction. The AUC is
  computed from that file.
* Rank: one call on 500 dicts, encoding and sorting included, over different requests.

torch-rechub-bf16 trains in mixed precision, which pays only on processors with bfloat16
instructions. It scores with the same float32 graph as torch-rechub.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import harness, logs

PLAIN, SIGNALS = "hedgerank", "hedgerank+signals"
RECHUB, RECHUB_BF16, VW = "torch-rechub", "torch-rechub-bf16", "vw"
PEERS = {RECHUB: "rechub", RECHUB_BF16: "rechub", "lightgbm": "lgbm", VW: "vw"}
NAMES = [PLAIN, SIGNALS, *PEERS]


@dataclass(frozen=True)
class Result:
    """All that is measured of one tool at one number of threads."""

    rows_per_second: float
    auc: float
    fit: harness.Run
    score: harness.Run
    rank: dict[str, float] | None

    def cells(self) -> dict[str, str]:
        """The tool's row of the table."""
        cells = {
            "AUC": f"{self.auc:.4f}",
            "Training rows/s": f"{self.rows_per_second:,.0f}",
            "Fit s": f"{self.fit.seconds:.1f}",
            "Fit CPU s": f"{self.fit.cpu_seconds:.1f}",
            "Peak MB": f"{self.fit.peak_mb:,.0f}",
            "Score s": f"{self.score.seconds:.2f}",
            "Score CPU s": f"{self.score.cpu_seconds:.2f}",
        }
        if self.rank:
            cells |= {f"Rank {cut} ms": f"{self.rank[cut]:.2f}" for cut in ("p50", "p99")}
        return cells


def median(rounds: Sequence[Result]) -> Result:
    """The middle round of each step."""

    def middle(values: Iterable[Any], key: Callable[[Any], float] | None = None) -> Any:
        return sorted(values, key=key)[len(rounds) // 2]

    return Result(
        rows_per_second=middle(each.rows_per_second for each in rounds),
        auc=middle(each.auc for each in rounds),
        fit=middle((each.fit for each in rounds), lambda run: run.seconds),
        score=middle((each.score for each in rounds), lambda run: run.seconds),
        rank=rounds[0].rank and middle((each.rank for each in rounds), lambda cuts: cuts["p50"]),
    )


def rank(*, model: str, test: str, count: int, threads: int) -> dict[str, float]:
    """The latency of `count` different requests to hedgerank."""
    import hedgerank

    loaded = hedgerank.load(model)
    return harness.latency(lambda request: loaded.rank(**request), logs.requests(test, count))


def measure(name: str, log: logs.Log, scratch: Path, *, threads: int, requests: int) -> Result:
    """Fit, score and rank with one tool."""
    from sklearn.metrics import roc_auc_score

    model, out = scratch / "model", scratch / "scores.csv"

    def step(module: str, function: str, **arguments: Any) -> harness.Run:
        print(f"{name}: {function}", file=sys.stderr)
        target = f"benchmarks.{module}:{function}"
        return harness.call(target, model=model, threads=threads, **arguments)

    if name in PEERS:
        from benchmarks.peers.tables import PREDICTION

        module, column = f"peers.{PEERS[name]}", PREDICTION
        model.mkdir()
        options = {"bf16": True} if name == RECHUB_BF16 else {}
        fitted = step(module, "fit", train=log.train, **options)
        if name in (RECHUB, RECHUB_BF16):
            step(module, "export")
            module = "peers.rechub_onnx"
        scored = step(module, "score", test=log.test, out=out)
    else:
        module, column = "ranker", logs.LABEL
        config = scratch / "config.toml"
        config.write_text(logs.toml(logs.config(log.train, signals=name == SIGNALS)))
        fitted, scored = (
            harness.run([harness.HEDGERANK, *words, "--threads", str(threads)], threads=threads)
            for words in (
                ["fit", config, "--out", model, "--json"],
                ["score", model, log.test, "--out", out],
            )
        )

    ranks = name in (PLAIN, SIGNALS, RECHUB)
    ranked = step(module, "rank", test=log.test, count=requests).result if ranks else None
    labels = pl.read_csv(log.test, columns=[logs.LABEL]).to_series()
    auc = roc_auc_score(labels, pl.read_csv(out, columns=[column]).to_series())
    return Result(log.train_rows / fitted.result["seconds"], float(auc), fitted, scored, ranked)


def comparisons(results: dict[str, Result]) -> list[dict[str, str]]:
    """hedgerank beside its goals, as far as the tools were run. Above 1x, hedgerank is ahead."""
    peers = {name: result for name, result in results.items() if name in PEERS}
    ours, signals = results.get(PLAIN), results.get(SIGNALS)
    rows = []

    def ratio(what: str, peer: str, value: float, goal: float) -> None:
        rows.append(
            _verdict(f"{what}, against {peer}", f"{value:.2f}x", f"{goal}x", met=value >= goal)
        )

    if ours and peers:
        best = max(peers, key=lambda name: peers[name].auc)
        lead = ours.auc - peers[best].auc
        rows.append(_verdict(f"AUC, less the best ({best})", f"{lead:+.4f}", "0", met=lead >= 0))
        fastest = min(peers, key=lambda name: peers[name].score.seconds)
        speed = peers[fastest].score.seconds / ours.score.seconds
        ratio("Score", f"the fastest ({fastest})", speed, 3)
    for name, peer in peers.items():
        is_rechub = name in (RECHUB, RECHUB_BF16)
        if ours and (is_rechub or name == VW):
            goal = 4 if is_rechub else 1
            ratio("Training", name, ours.rows_per_second / peer.rows_per_second, goal)
            ratio("Fit", name, peer.fit.seconds / ours.fit.seconds, goal)
        if signals and is_rechub:
            ratio("Fit with signals", name, peer.fit.seconds / signals.fit.seconds, 3)
        if ours and is_rechub:
            ratio("Peak memory", name, peer.fit.peak_mb / ours.fit.peak_mb, 1)
        if ours and ours.rank and peer.rank:
            ratio("Rank p50", name, peer.rank["p50"] / ours.rank["p50"], 3)
    return rows


def _verdict(what: str, measured: str, goal: str, *, met: bool) -> dict[str, str]:
    return {"hedgerank": what, "Measured": measured, "Goal": goal, "Met": "yes" if met else "NO"}


def main() -> None:
    """Run the tools that the command line names, and print the tables."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    logs.add_arguments(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--requests", type=int, default=1000, help="rank calls to time")
    parser.add_argument("--rounds", type=int, default=3, help="in which the tools take turns")
    args = parser.parse_args()
    log = logs.generate(
        args.rows, users=args.users, items=args.items, days=args.days, folder=args.folder
    )

    fit_seconds = {}
    for threads in args.threads:
        rounds: dict[str, list[Result]] = {name: [] for name in args.only}
        for name in args.only * args.rounds:
            with tempfile.TemporaryDirectory(dir=log.test.parent.parent) as scratch:
                rounds[name].append(
                    measure(name, log, Path(scratch), threads=threads, requests=args.requests)
                )
        results = {name: median(each) for name, each in rounds.items()}
        harness.print_table(
            f"{log.train_rows:,} training rows, {log.test_rows:,} test rows, threads: {threads}",
            [{"Tool": name, **result.cells()} for name, result in results.items()],
        )
        rows = comparisons(results)
        if PLAIN in results:
            fit_seconds[threads] = results[PLAIN].fit.seconds
            if threads == 2 and 1 in fit_seconds:
                gain = fit_seconds[1] / fit_seconds[2]
                rows.append(
                    _verdict("Fit, against one thread", f"{gain:.2f}x", "1.5x", met=gain >= 1.5)
                )
        if rows:
            print(f"\n{harness.table(rows)}")


if __name__ == "__main__":
    main()

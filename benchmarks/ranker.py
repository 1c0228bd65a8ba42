"""Time hedgerank beside torch-rechub, LightGBM and Vowpal Wabbit on one generated log.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.ranker --rows 5000000 --threads 1 2

Each step runs in a fresh process, confined to as many cores as threads. A figure is the median of
the rounds.

* Training rows/s: the training loop, once the log has been read. hedgerank's includes its
  encoding, history and prequential predictions; the peers' leaves their encoding out.
* Fit: from the start of the process to its exit, with the model saved. Peak MB is that process's.
* Score: a process that reads the test CSV and writes every row with its prediction. The AUC is
  computed from that file.

torch-rechub runs at two sizes. "rechub-same" has hedgerank's dimension, layers and widths, and is
the like-for-like comparison. "rechub-large" has several times the weights. Each also trains in
mixed precision ("-bf16"), which pays only on processors with bfloat16 instructions, and then scores
with the same float32 graph. Each ratio is against the faster of a size's two precisions.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from benchmarks import harness, logs

PLAIN = "hedgerank"
VARIANTS = {  # what each adds to the default config
    PLAIN: {},
    "hedgerank+signals": logs.SIGNALS,
    "hedgerank+live": {"live": {}},
    "hedgerank-posteriors": {"state": {"posteriors": False}},
}


@dataclass(frozen=True)
class Peer:
    """Another tool: its module in `benchmarks.peers`, and for torch-rechub its settings."""

    module: str
    size: str | None = None
    bf16: bool = False


PEERS = {
    "rechub-same": Peer("rechub", "same"),
    "rechub-same-bf16": Peer("rechub", "same", bf16=True),
    "rechub-large": Peer("rechub", "large"),
    "rechub-large-bf16": Peer("rechub", "large", bf16=True),
    "lightgbm": Peer("lgbm"),
    "vw": Peer("vw"),
}
NAMES = [*VARIANTS, *PEERS]


@dataclass(frozen=True)
class WeightCounts:
    """The weights of a network, outside its embedding tables and in them."""

    dense: int
    embedding: int


@dataclass(frozen=True)
class Result:
    """All that is measured of one tool at one number of threads."""

    weights: WeightCounts | None
    rows_per_second: float
    auc: float
    fit: harness.Run
    score: harness.Run

    def cells(self) -> dict[str, str]:
        """The tool's row of the table."""
        return {
            "Dense weights": f"{self.weights.dense:,}" if self.weights else "",
            "Embedding weights": f"{self.weights.embedding:,}" if self.weights else "",
            "AUC": f"{self.auc:.4f}",
            "Training rows/s": f"{self.rows_per_second:,.0f}",
            "Fit s": f"{self.fit.seconds:.1f}",
            "Fit CPU s": f"{self.fit.cpu_seconds:.1f}",
            "Peak MB": f"{self.fit.peak_mb:,.0f}",
            "Score s": f"{self.score.seconds:.2f}",
            "Score CPU s": f"{self.score.cpu_seconds:.2f}",
        }


def median(rounds: Sequence[Result]) -> Result:
    """The middle round of each step."""

    def middle(values: Iterable[Any], key: Callable[[Any], float] | None = None) -> Any:
        return sorted(values, key=key)[len(rounds) // 2]

    return Result(
        weights=rounds[0].weights,
        rows_per_second=middle(each.rows_per_second for each in rounds),
        auc=middle(each.auc for each in rounds),
        fit=middle((each.fit for each in rounds), lambda run: run.cpu_seconds),
        score=middle((each.score for each in rounds), lambda run: run.cpu_seconds),
    )


def count_weights(model: Path) -> WeightCounts:
    """The weights of a saved hedgerank model's ranker."""
    import hedgerank

    network = hedgerank.load(model).scorer.snapshot.arrays.under("network")
    return WeightCounts(
        network["weights/ranker.optimiser.latest"].size, network["tables/ranker/rows"].size
    )


def measure(name: str, log: logs.Log, scratch: Path, *, threads: int) -> Result:
    """Fit and score with one tool."""
    from sklearn.metrics import roc_auc_score

    model, out = scratch / "model", scratch / "scores.csv"

    def step(module: str, function: str, **arguments: Any) -> harness.Run:
        print(f"{name}: {function}", file=sys.stderr)
        target = f"benchmarks.{module}:{function}"
        return harness.call(target, model=model, threads=threads, **arguments)

    if peer := PEERS.get(name):
        from benchmarks.peers.tables import PREDICTION

        module, column, weights = f"peers.{peer.module}", PREDICTION, None
        model.mkdir()
        options = {"size": peer.size, "bf16": peer.bf16} if peer.size else {}
        fitted = step(module, "fit", train=log.train, **options)
        if peer.size:
            weights = WeightCounts(fitted.result["weights"], fitted.result["embedding_weights"])
            step(module, "export")
            module = "peers.rechub_onnx"
        scored = step(module, "score", test=log.test, out=out)
    else:
        column, config = logs.LABEL, scratch / "config.toml"
        config.write_text(tomli_w.dumps(logs.config(log.train) | VARIANTS[name]))
        fitted, scored = (
            harness.run([harness.HEDGERANK, *words, "--threads", str(threads)], threads=threads)
            for words in (
                ["fit", config, "--out", model, "--json"],
                ["score", model, log.test, "--out", out],
            )
        )
        weights = count_weights(model)

    labels = pl.read_csv(log.test, columns=[logs.LABEL]).to_series()
    auc = roc_auc_score(labels, pl.read_csv(out, columns=[column]).to_series())
    speed = log.train_rows / fitted.result["seconds"]
    return Result(weights, speed, float(auc), fitted, scored)


def comparisons(results: dict[str, Result]) -> list[dict[str, str]]:
    """hedgerank against each other tool that was run, like for like first.

    Above 1x, hedgerank is ahead in CPU time. Each measure takes a size's better precision.
    """
    ours, groups, rows = results[PLAIN], defaultdict(list), []
    for name in PEERS:
        if name in results:
            groups[name.removesuffix("-bf16")].append(results[name])
    for name, peers in groups.items():
        row = {"hedgerank against": name}
        if ours.weights and (theirs := peers[0].weights):
            row["Its dense weights"] = f"{theirs.dense / ours.weights.dense:.2f} of ours"
        row["AUC lead"] = f"{ours.auc - max(peer.auc for peer in peers):+.4f}"
        ratios = {
            "Fit": [peer.fit.cpu_seconds / ours.fit.cpu_seconds for peer in peers],
            "Score": [peer.score.cpu_seconds / ours.score.cpu_seconds for peer in peers],
            "Peak memory": [peer.fit.peak_mb / ours.fit.peak_mb for peer in peers],
        }
        rows.append(row | {what: f"{min(each):.2f}x" for what, each in ratios.items()})
    return rows


def main() -> None:
    """Run the tools that the command line names, and print the tables."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    logs.add_arguments(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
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
                rounds[name].append(measure(name, log, Path(scratch), threads=threads))
        results = {name: median(each) for name, each in rounds.items()}
        title = f"{log.train_rows:,} training rows, {log.test_rows:,} test rows, threads: {threads}"
        if PLAIN in results and (ratios := comparisons(results)):
            harness.print_table(f"Above 1x, hedgerank is ahead. {title}", ratios)
        harness.print_table(
            title, [{"Tool": name, **result.cells()} for name, result in results.items()]
        )
        if PLAIN in results:
            fit_seconds[threads] = results[PLAIN].fit.seconds
            if threads > 1 and 1 in fit_seconds:
                gain = fit_seconds[1] / fit_seconds[threads]
                print(f"\nOn {threads} threads, hedgerank fits {gain:.2f}x as fast as on one.")


if __name__ == "__main__":
    main()

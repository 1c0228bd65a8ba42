"""Measure work in a fresh process at a set number of threads, and print the results (Linux only).

This module loads in every measured process, so it imports nothing but the standard library.
"""

import importlib
import json
import os
import platform
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).parent.parent
HEDGERANK = str(Path(sys.executable).with_name("hedgerank"))
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
KERNEL_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

# Linux starts a child's peak memory at its parent's, so the parent has to be a tiny process.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    """What a process cost from its start to its exit, and what it printed."""

    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    @property
    def result(self) -> Any:
        """The return value of a function that was run by `call`."""
        return json.loads(self.output.splitlines()[-1])


def environment(threads: int) -> dict[str, str]:
    """This process's environment, with every numerical library held to `threads`."""
    kept = {name: value for name, value in os.environ.items() if name not in KERNEL_OVERRIDES}
    return kept | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"ORT_DISABLE_TELEMETRY": "1"}


def pinned(command: Sequence[str | Path], *, threads: int) -> list[str]:
    """`command`, confined to `threads` cores, so that no background thread is free of charge."""
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= threads <= len(cores):
        raise ValueError(f"Asked for {threads} threads, but there are {len(cores)} cores.")
    return ["taskset", "--cpu-list", ",".join(map(str, cores[-threads:])), *map(str, command)]


def run(command: Sequence[str | Path], *, threads: int) -> Run:
    """Run `command` from the repository's root; raise `CalledProcessError` if it fails."""
    launch = pinned([sys.executable, "-S", "-c", LAUNCHER, *command], threads=threads)
    done = subprocess.run(
        launch, env=environment(threads), cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        raise subprocess.CalledProcessError(done.returncode, command, done.stdout)
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    seconds, cpu_seconds, peak_kb = map(float, usage.split())
    return Run(seconds, cpu_seconds, peak_kb / 1024, output)


def call(function: str, /, *, threads: int, **arguments: Any) -> Run:
    """Run ``"module:function"`` in a fresh process, as ``function(threads=..., **arguments)``.

    Arguments and the return value travel as JSON, so a path arrives as a string.
    """
    encoded = json.dumps(arguments | {"threads": threads}, default=str)
    return run([sys.executable, "-m", "benchmarks.harness", function, encoded], threads=threads)


@contextmanager
def serving(model: Path, *options: str | Path) -> Iterator[int]:
    """Run `hedgerank serve` on one core, and give its port on loopback once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = pinned([HEDGERANK, "serve", model, "--port", str(port), *options], threads=1)
    with subprocess.Popen(command, env=environment(1), stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as client:
                    if server.poll() is not None or not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def latency[T](
    function: Callable[[T], object], inputs: Iterable[T], *, warmup: int = 20
) -> dict[str, float]:
    """Milliseconds for one call, over all `inputs` but the first `warmup`."""
    times = []
    for value in inputs:
        start = time.perf_counter()
        function(value)
        times.append(1000 * (time.perf_counter() - start))
    return percentiles(times[warmup:])


def percentiles(values: Sequence[float]) -> dict[str, float]:
    """The ``p50``, ``p90``, ``p99`` and ``mean`` of `values`."""
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    return {"p50": cuts[49], "p90": cuts[89], "p99": cuts[98], "mean": statistics.fmean(values)}


def hardware() -> str:
    """One line that names the processor, cores, memory and Python."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GB, {platform.system()}, Python {platform.python_version()}"
    )


def table(rows: Sequence[dict[str, Any]]) -> str:
    """A Markdown table with a column for each key; a row that lacks a key has an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in cells
    )


def print_table(title: str, rows: Sequence[dict[str, Any]]) -> None:
    """Print a table of timings under its title and the hardware that they came from."""
    print(f"\n{title}\n{hardware()}\n\n{table(rows)}", flush=True)


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    returned = getattr(importlib.import_module(module), name)(**json.loads(sys.argv[2]))
    print(f"\n{json.dumps(returned)}")

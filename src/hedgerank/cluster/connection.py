"""Joining a running cluster, and finding room on it."""

import logging
import re
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self

from hedgerank.core.errors import ClusterError, ConfigError
from hedgerank.core.parallel import thread_count

_CONNECT_TIMEOUT = 3  # seconds
_ADDRESS = re.compile(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):(\d{1,5})")


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Where to work. It is checked when it is made, so a mistake shows before a log is read."""

    address: str
    workers: int | None = None  # by default, one for each node that has CPUs
    threads: int | None = None  # for each worker

    def __post_init__(self) -> None:
        found = _ADDRESS.fullmatch(self.address) if isinstance(self.address, str) else None
        if not found or int(found[3]) > 65_535:
            raise ConfigError(
                f"The Ray address must be HOST:PORT, as `ray start --head` prints it, not "
                f"{self.address!r}. hedgerank joins a running cluster, and never starts one."
            )
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"workers must be at least 1, not {self.workers}.")
        if not find_spec("ray"):
            raise ClusterError(
                'Ray is not installed. In the source folder, run: pip install ".[ray]"'
            )
        try:  # Ray itself would retry for minutes
            socket.create_connection(
                (found[1] or found[2], int(found[3])), _CONNECT_TIMEOUT
            ).close()
        except OSError as error:
            raise ClusterError(
                f"No Ray cluster answers at {self.address} ({error.strerror or error}). Give the "
                "address that `ray start --head` printed."
            ) from None

    @classmethod
    def named(
        cls, address: str | None, workers: int | None, threads: int | None, device: str = "cpu"
    ) -> Self | None:
        """The cluster that these options name, if any."""
        if address is None:
            if workers is not None:
                raise ConfigError("--workers is for a Ray cluster. Add --ray, or use --threads.")
            return None
        if device != "cpu":
            raise ConfigError(f'Ray workers train on CPUs, not "{device}". Drop --device or --ray.')
        threads = None if threads is None else thread_count(threads)
        return cls(address=address, workers=workers, threads=threads)

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Be connected. A connection that the caller had made to this cluster is kept."""
        import ray

        ours = not ray.is_initialized()
        if not ours and (current := ray.get_runtime_context().gcs_address) != self.address:
            raise ConfigError(
                f"This process is connected to Ray at {current}, not {self.address}. Give that "
                "address, or call ray.shutdown() first."
            )
        try:
            with _signal_handlers_restored():
                if ours:
                    self._connect()
                yield
        except ray.exceptions.RayError as error:
            raise self.failure(error) from error
        finally:
            if ours:
                ray.shutdown()

    def room(self, *, most_threads: int) -> tuple[int, int]:
        """The number of workers, and of threads for each. Ray would wait for ever for too many."""
        import ray

        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        workers = self.workers or max(1, sum(cpus > 0 for cpus in nodes))
        for threads in [self.threads] if self.threads else range(most_threads, 0, -1):
            if sum(cpus // threads for cpus in nodes) >= workers:
                return workers, threads
        raise ClusterError(
            f"The Ray cluster at {self.address} has no room for {workers} × {self.threads or 1} "
            f"CPUs: its nodes have {', '.join(map(str, nodes))}. Lower --workers or --threads."
        )

    def failure(self, error: Exception) -> ClusterError:
        """What to raise when Ray gives up."""
        return ClusterError(
            f"The Ray cluster at {self.address} could not finish, and nothing was kept: "
            f"{_gist(error)} See Ray's logs, and check that every node has this hedgerank."
        )

    def _connect(self) -> None:
        import ray

        try:
            ray.init(address=self.address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise ClusterError(
                f"Cannot join the Ray cluster at {self.address}: {_gist(error)} Run this on one of "
                "its nodes, with its token and its versions of Ray and Python."
            ) from error


@contextmanager
def _signal_handlers_restored() -> Iterator[None]:
    """Put back the handlers that Ray replaces and never removes.

    Ray Train's handler for Ctrl-C calls an actor. Once the connection has been closed, that call
    would make Ray start a local cluster.
    """
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _gist(error: Exception) -> str:
    """The line of Ray's long message that names the cause."""
    lines = [line.strip() for line in str(error).strip().splitlines()] or [repr(error)]
    named = [line for line in lines if re.match(r"[\w.]+Error: ", line)]
    return (named[-1] if named else lines[0]).rstrip(".:") + "."

"""Start a server on loopback, and send it a bounded number of requests over raw sockets."""

import re
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from benchmarks import harness

HOST = "127.0.0.1"


class Connection:
    """One kept-alive connection. Any status but 200 is an error."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb", 1 << 16)
        self.send = self._socket.sendall

    def receive(self) -> bytes:
        """The body of the next answer."""
        status, length = self._reader.readline(), 0
        while line := self._reader.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line[15:])
        body = self._reader.read(length)
        if b" 200 " not in status:
            raise RuntimeError(f"The server answered {status!r}: {body[:300]!r}")
        return body

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def message(path: str, body: bytes | None = None) -> bytes:
    """A POST with this body, or a GET."""
    head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: {HOST}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body or b'')}\r\n\r\n"
    return head.encode() + (body or b"")


@dataclass(frozen=True)
class Server:
    """A server process, confined to one core."""

    pid: int
    port: int

    def call(self, request: bytes) -> bytes:
        """One request on a connection of its own."""
        connection = Connection(self.port)
        try:
            connection.send(request)
            return connection.receive()
        finally:
            connection.close()

    def saturate(self, requests: Sequence[bytes], count: int, connections: int = 4) -> float:
        """Send `count` requests, with some always waiting, and return the seconds that took."""
        with ExitStack() as stack:
            waiting: deque[Connection] = deque()
            start = time.perf_counter()
            for request in islice(cycle(requests), count):
                if len(waiting) < connections:
                    connection = Connection(self.port)
                    stack.callback(connection.close)
                else:
                    (connection := waiting.popleft()).receive()
                connection.send(request)
                waiting.append(connection)
            for connection in waiting:
                connection.receive()
            return time.perf_counter() - start

    def pace(self, requests: Sequence[bytes], count: int, rate: float) -> dict[str, float]:
        """Milliseconds from when each evenly spaced request was due, so that a stall counts."""
        connection, times, start = Connection(self.port), [], time.perf_counter()
        for number, request in enumerate(islice(cycle(requests), count)):
            due = start + number / rate
            while time.perf_counter() < due:
                pass  # waking from a sleep takes too long
            connection.send(request)
            connection.receive()
            times.append(1000 * (time.perf_counter() - due))
        connection.close()
        return harness.percentiles(times)

    def cpu_seconds(self) -> float:
        """What all of its threads have used so far."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def megabytes(self, which: str = "VmRSS") -> float:
        """Its resident memory."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{which}:\s+(\d+)", status)[0]) / 1024


@contextmanager
def started(command: Sequence[str | Path]) -> Iterator[Server]:
    """Run a command that prints its loopback address, on the last core."""
    with tempfile.NamedTemporaryFile("w") as errors:
        process = subprocess.Popen(
            harness.pinned(command, threads=1),
            env=harness.environment(1),
            cwd=harness.ROOT,
            stderr=errors,
        )
        try:
            said = Path(errors.name).read_text
            while not (found := re.search(rf"{HOST}:(\d+)", said())):
                if process.poll() is not None:
                    raise RuntimeError(said())
                time.sleep(0.05)
            server = Server(process.pid, int(found[1]))
            server.call(message("/readyz"))
            yield server
        finally:
            process.terminate()
            process.wait()

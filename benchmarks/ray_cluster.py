"""A two-node Ray cluster that cannot reach, or be reached from, anything else (Linux only).

Ray asks cloud metadata addresses about its machine when it starts, and listens on every interface.
So it runs in a network namespace with nothing but loopback, and in a process namespace, whose
processes all end with its first.
"""

import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, environment

ADDRESS = "127.0.0.1:6379"
_USER = ["--map-root-user"] if os.geteuid() else []
_UNSHARE = ["unshare", *_USER, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE = ["setpriv", "--pdeathsig", "KILL", *_UNSHARE]  # even if its parent is killed
_LOOPBACK_UP = ["ip", "link", "set", "lo", "up"]


def possible() -> bool:
    """Whether this user can make such namespaces."""
    return bool(shutil.which("setpriv")) and not (
        subprocess.run([*_UNSHARE, *_LOOPBACK_UP], capture_output=True, check=False).returncode
    )


@contextmanager
def cluster(*, cpus: int, patience: float = 600) -> Iterator[Callable[..., Any]]:
    """Gives `inside(function, ...)`, which calls a function where `ADDRESS` is the cluster's."""
    from ray import cloudpickle

    here, there = Pipe()

    def inside(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        here.send_bytes(cloudpickle.dumps((function, arguments, options)))
        if not here.poll(patience):
            raise TimeoutError(f"The cluster gave no answer in {patience} s.")
        result, error = here.recv()
        if error:
            raise error
        return result

    settings = environment(1) | {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo"}
    settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        words = [*_UNSHARE, sys.executable, "-m", __name__, str(there.fileno()), str(cpus), folder]
        with subprocess.Popen(words, cwd=ROOT, env=settings, pass_fds=[there.fileno()]) as process:
            there.close()
            try:
                yield inside
            finally:
                here.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()


def _start(cpus: str, folder: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getpid() != 1:
        sys.exit("Refusing to start Ray outside a namespace that has nothing but loopback.")
    subprocess.run(_LOOPBACK_UP, check=True)
    start = [str(Path(sys.executable).with_name("ray")), "start", "--disable-usage-stats"]
    start += [f"--num-cpus={cpus}", "--num-gpus=0", "--object-store-memory=1000000000"]
    head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}"]
    for role in (head, [f"--address={ADDRESS}"]):
        subprocess.run([*start, *role], check=True, stdout=subprocess.DEVNULL)


def _answer(calls: Connection) -> None:
    with suppress(EOFError):
        while True:
            function, arguments, options = pickle.loads(calls.recv_bytes())
            try:
                calls.send((function(*arguments, **options), None))
            except (Exception, SystemExit) as error:
                error.add_note(traceback.format_exc())
                calls.send((None, error))


if __name__ == "__main__":
    _start(*sys.argv[2:])
    _answer(Connection(int(sys.argv[1])))

"""Starting the server: checks, the socket, and the workers."""

import errno
import gc
import ipaddress
import logging
import os
import re
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from hedgerank.config.policy_file import read_policy_file
from hedgerank.core.errors import ConfigError
from hedgerank.decisions.folder_access import prepare
from hedgerank.decisions.segments import IN_MODEL, Place
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.scorer import Scorer
from hedgerank.server.app import Worker
from hedgerank.server.connections import LimitedConnection, allow_more_files
from hedgerank.server.deployment import Deployment
from hedgerank.server.options import Options
from hedgerank.server.redis_relay import connect

_MEMORY = Path("/dev/shm")  # where a full disk cannot break a memory-mapped counter
_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s [%(process)d] %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        name: {"handlers": ["stderr"], "level": level, "propagate": False}
        for name, level in (("hedgerank", "INFO"), ("uvicorn", "WARNING"))
    },
}


def serve(
    model: Place,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    policy: Place | None = None,
    log: Place | bool = True,
    token: str | None = None,
    events: str | None = None,
    clock: Callable[[], float] = time.time,
    poll_seconds: float = 0.5,
) -> None:
    """Serve a model folder until the process is told to stop.

    Args:
        model: The model folder, which is watched for new versions.
        host: The address to listen on. Any but loopback needs a token.
        port: The port; 0 for any free one.
        workers: How many processes answer requests.
        policy: A TOML file with [policy], [serving] or both, which is watched for changes.
        log: The decision log's folder; True for the usual one, False for none.
        token: The bearer token that clients must send.
        events: The URL of a Redis server, through which machines share events and feedback.
        clock: Gives the epoch seconds that the log records, for simulations. With several workers
            it must be importable.
        poll_seconds: How often to look for a new model or policy.
    """
    _check(host, port, workers, token)
    if events is not None:
        if not log:
            raise ConfigError("--events shares what is logged, so it cannot go with --no-log.")
        connect(events)
    folder, file = Path(model).expanduser(), Path(policy) if policy else None
    settings = read_policy_file(file)
    snapshot = Folder(folder).load()
    Deployment(Scorer(snapshot), settings, str(file))  # so that a fault ends in one clear message
    del snapshot  # or its files would stay mapped once a new version has replaced them
    logged = (
        (folder / IN_MODEL if log else None) if isinstance(log, bool) else Path(log).expanduser()
    )
    if logged:
        _prepare(logged)
    options = Options(
        model=folder,
        policy=file,
        settings=settings,
        log=logged,
        token=token,
        events=events,
        clock=clock,
        poll_seconds=poll_seconds,
    )
    with _listen(host, port) as listener:
        if workers == 1:
            uvicorn.Server(_config(options, listener, workers)).run([listener])
            return
        memory = _MEMORY if os.access(_MEMORY, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix="hedgerank-", dir=memory) as shared:
            options = replace(options, shared=Path(shared), supervisor=os.getpid())
            Multiprocess(_config(options, listener, workers), [listener]).run()


def _check(host: str, port: int, workers: int, token: str | None) -> None:
    if not 0 <= port < 1 << 16 or workers < 1:
        raise ConfigError("The port must be from 0 to 65535, and there must be at least 1 worker.")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(
            "The token is empty, or has spaces or characters beyond ASCII. Replace it."
        )
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback and not token:
        raise ConfigError(
            f'Other machines may reach "{host}", so it needs a bearer token. Set HEDGERANK_TOKEN '
            "or --token-file, or listen on 127.0.0.1."
        )


def _prepare(log: Path) -> None:
    try:
        prepare(log)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk must not stop ranking
            raise ConfigError(
                f"Cannot log to {log}: {error.strerror}. Choose another --log, or use --no-log."
            ) from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def _config(options: Options, listener: socket.socket, workers: int) -> uvicorn.Config:
    config = uvicorn.Config(
        partial(_app, options),
        factory=True,
        workers=workers,
        lifespan="on",
        http=LimitedConnection,
        ws="none",
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=620,  # longer than load balancers keep theirs, so that they close first
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=60,
    )
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    where = f"logging to {options.log}" if options.log else "with no log"
    logging.getLogger("hedgerank").info("Listening on %s, %s.", address, where)
    return config


def _app(options: Options) -> Any:
    allow_more_files()
    # Collections would otherwise walk every module, and run within each large request.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    return Worker(options).app

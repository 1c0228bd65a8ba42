"""What every worker is told."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `hedgerank.server.run.serve`."""

    model: Path
    policy: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # what `policy` held at the start
    log: Path | None = None
    token: str | None = field(default=None, repr=False)
    events: str | None = field(default=None, repr=False)  # a URL, which may hold a password
    shared: Path | None = None  # the folder through which several workers share their counts
    supervisor: int | None = None  # the id of the process that started several workers
    clock: Callable[[], float] = time.time
    poll_seconds: float = 0.5

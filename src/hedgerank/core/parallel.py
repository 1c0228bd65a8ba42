"""Threads that overlap stages of work and never change a result or its order."""

import importlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from hedgerank.core.errors import ConfigError


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the number of cores that this process may use."""
    if threads is None:
        usable = getattr(os, "sched_getaffinity", None)
        return len(usable(0)) if usable else os.cpu_count() or 1
    if threads < 1:
        raise ConfigError(f"threads must be at least 1, not {threads}.")
    return threads


def ahead[Out](items: Iterable[Out], threads: int, depth: int = 2) -> Generator[Out]:
    """The items, made up to `depth` early by another thread if there is more than one."""
    if threads == 1:
        yield from items
        return
    boxed = ([item] for item in items)
    with ThreadPoolExecutor(1) as pool:
        coming: deque[Future[list[Out]]] = deque(pool.submit(next, boxed, []) for _ in range(depth))
        while box := coming.popleft().result():
            coming.append(pool.submit(next, boxed, []))
            yield box.pop()


def mapped[In, Out](
    function: Callable[[In], Out], items: Iterable[In], threads: int
) -> Iterator[Out]:
    """`map`, with up to `threads` calls running while the next item is made."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Out]] = deque()
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


@contextmanager
def importing(modules: Iterable[str], threads: int) -> Iterator[None]:
    """Import slow modules on another thread, if there is one, while the block runs."""
    with ThreadPoolExecutor(1) as pool:
        for module in modules if threads > 1 else ():
            pool.submit(importlib.import_module, module)
        yield

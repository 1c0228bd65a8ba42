"""Progress bars for long work, shown only where a person is watching."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SHOWING = threading.Lock()  # work inside work that has a bar gets none of its own


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. The bar is on standard error, if a terminal."""
    if not (sys.stderr and sys.stderr.isatty() and _SHOWING.acquire(blocking=False)):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    with ExitStack() as stack, bars:
        stack.callback(_SHOWING.release)
        task = bars.add_task(description, total=1)
        yield lambda done: bars.update(task, completed=done)

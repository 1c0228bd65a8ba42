"""The command line: thin commands over the Python interface, which each imports when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, Parameter

from hedgerank.cli import ab, demo, learning, recommending, serving, simulate, using
from hedgerank.core.errors import HedgerankError, printable

app = App(
    name="hedgerank",
    help="Train a ranker from impression logs, and rank by how far each prediction can be trusted.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    learning.init,
    learning.fit,
    learning.update,
    using.score,
    using.rank,
    recommending.recommend,
    recommending.retire,
    using.evaluate,
    using.tune,
    using.inspect,
    serving.serve,
    learning.rollback,
    serving.export,
    ab.ab,
    simulate.simulate,
]
for place, command in enumerate(_COMMANDS):
    app.command(command, sort_key=place)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault in what it was given ends with one message and status 1."""
    if arguments is None:  # the process is ours
        # Imports make many lasting objects. Walking them, as they come and at the exit, would take
        # a sixth of a short command's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's characters
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments)
    except (HedgerankError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))

"""The errors that hedgerank raises on purpose. Each message says where, what, and what to do."""

import difflib
import re
from collections.abc import Iterable

# What can move a terminal's cursor, change its colours, or reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, apart from tabs and newlines."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class HedgerankError(Exception):
    """A fault in what the caller gave. The command line prints it without a traceback.

    A message may quote any cell, name or path, so its control characters are spelled out.
    """

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class ConfigError(HedgerankError, ValueError):
    """A config, a policy or an option is not valid."""


class DataError(HedgerankError, ValueError):
    """A log, a table or a request cannot be used as it is."""


class ModelError(HedgerankError):
    """A model folder cannot be read or written."""


class RefusedError(HedgerankError):
    """The input is well formed, but going on would harm the model or mislead."""


class ClusterError(HedgerankError):
    """A Ray cluster cannot be reached, or could not finish the work."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the known ones."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"Choose from: {listed}." if names else "There are none to choose from."

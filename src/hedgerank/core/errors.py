"""The errors that hedgerank raises on purpose. Each message says where, what, and what to do."""

import difflib
from collections.abc import Iterable


class HedgerankError(Exception):
    """A fault in what the caller gave. The command line prints it without a traceback."""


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

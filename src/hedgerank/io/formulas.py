"""Keeping text from running as a spreadsheet formula, in a way that reading undoes.

A cell gets a leading apostrophe if it starts with ``=``, or with ``+``, ``-`` or ``@`` and is
more than a number or a word: without brackets, quotes or operators, nothing can be called.
"""

import re

import polars as pl

_OPENING = r"\s*[=+\-@]"
_HARMLESS = r"^'*\s*[+\-@](?:[\w.\-]*|[\d.,]+[eE]\+\d+|[\d., ]+)\s*$"


def guard(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before each cell that could run."""
    runs = text.str.contains(f"^'*{_OPENING}") & ~text.str.contains(_HARMLESS)
    return pl.when(runs).then("'" + text).otherwise(text)


def may_run(text: pl.Series) -> bool:
    """A quick test of whether `guard` might change anything."""
    joined = text.str.join("").cast(pl.Binary).item()
    if not any(sign in joined for sign in (b"=", b"+", b"@")) and (
        b"-" not in joined or not joined.translate(None, b"-.0123456789")
    ):
        return False
    return bool(text.str.contains(f"^'*{_OPENING}").any())


def unguard(text: pl.Expr) -> pl.Expr:
    """Take off the apostrophes that `guard` puts on."""
    guarded = text.str.contains(f"^'+{_OPENING}") & ~text.str.contains(_HARMLESS)
    return pl.when(guarded).then(text.str.slice(1)).otherwise(text)


def unguard_name(name: str) -> str:
    """`unguard` for a header cell."""
    return name[1:] if re.match(f"'+{_OPENING}", name) and not re.match(_HARMLESS, name) else name

"""The file that `tune` writes: a policy, and the arms of a test that confirms it online."""

import os
import zlib
from pathlib import Path
from typing import Any

import tomli_w

from hedgerank.config.serving import Serving
from hedgerank.core.schema import Table
from hedgerank.policy.policy import Policy

TODAY, TUNED = "today", "tuned"  # the arms
TRIAL_SHARE = 0.1  # of the users, for a pick that the log cannot vouch for

_KEPT = "# Today's policy: the log supported no change."
_VOUCHED = f"""\
# [policy] is the tuned policy. A server gives it to half of the users, and today's to the others.
# Once `hedgerank ab` confirms the gain over "{TODAY}", delete the arms."""
_ON_TRIAL = f"""\
# [policy] is still today's, because the log had no propensities to vouch for the tuned one.
# A server tries that on {TRIAL_SHARE:.0%} of the users. Compare the arms with `hedgerank ab`."""


def policy_file(today: Policy, pick: Policy | None, serving: Serving, *, vouched: bool) -> str:
    """The text of the file. It repeats the server's other settings, since it replaces them all."""
    policy, settings, comment = today, _plain(serving), _KEPT
    if pick and vouched:
        policy, comment = pick, _VOUCHED
        settings["arms"] = {TODAY: {"share": 0.5, "policy": _plain(today)}, TUNED: {"share": 0.5}}
    elif pick:
        comment, trial = _ON_TRIAL, {"share": TRIAL_SHARE, "policy": _plain(pick)}
        settings["arms"] = {TODAY: {"share": 1 - TRIAL_SHARE}, TUNED: trial}
    if pick:  # each test deals the users out afresh, so that no earlier one's effects carry over
        settings["salt"] = f"tune-{zlib.crc32(pick.model_dump_json().encode()):08x}"
    tables = {"policy": _plain(policy)} | ({"serving": settings} if settings else {})
    return f"{comment}\n\n{tomli_w.dumps(tables)}"


def write_policy_file(text: str, path: Path) -> None:
    """Replace a file at once, since a server may be watching it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _plain(table: Table) -> dict[str, Any]:
    plain = table.model_dump(mode="json", exclude_defaults=True)
    if isinstance(table, Serving):  # arms must all state their share, if any does
        for name, arm in table.arms.items():
            plain["arms"][name]["share"] = arm.share
    return plain

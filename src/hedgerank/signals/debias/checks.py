"""What `evaluate` and `inspect` say about a debias branch."""

from collections.abc import Mapping
from typing import Any

from hedgerank.config import Config
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.results import Section


def evaluate(name: str, log: HeldOut) -> Section:
    """The paper's checks."""
    return describe(name, log.config, log.scorer.snapshot.manifest["signals"][name])


def describe(name: str, config: Config, notes: Mapping[str, Any]) -> Section:
    """What the branch was fitted on."""
    return Section(title=f"Debiasing: {name}", findings=[f"Fitted on {notes['rows']:,} rows."])

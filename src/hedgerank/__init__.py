"""A ranking stage for feeds and search pages that knows how far to trust each prediction."""

import importlib
from typing import TYPE_CHECKING, Any

from hedgerank.errors import (
    ClusterError,
    ConfigError,
    DataError,
    HedgerankError,
    ModelError,
    RefusedError,
)

if TYPE_CHECKING:
    from hedgerank.config.draft import draft_config as draft_config
    from hedgerank.evaluation.ab import ab as ab
    from hedgerank.model import Model as Model
    from hedgerank.model import fit as fit
    from hedgerank.model import load as load
    from hedgerank.model import rollback as rollback
    from hedgerank.results import Report as Report
    from hedgerank.simulation.closed_loop import simulate as simulate

_HOMES = {  # imported on first use, so that the command line starts quickly
    "Model": "model",
    "Report": "results",
    "ab": "evaluation.ab",
    "draft_config": "config.draft",
    "fit": "model",
    "load": "model",
    "rollback": "model",
    "simulate": "simulation.closed_loop",
}
__all__ = [
    "ClusterError",
    "ConfigError",
    "DataError",
    "HedgerankError",
    "ModelError",
    "RefusedError",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hedgerank' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hedgerank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

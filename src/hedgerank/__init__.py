"""A ranking stage for feeds and search pages that knows how far to trust each prediction."""

import importlib
from typing import TYPE_CHECKING, Any

from hedgerank.core.errors import (
    ClusterError,
    ConfigError,
    DataError,
    HedgerankError,
    ModelError,
    RefusedError,
)

if TYPE_CHECKING:
    from hedgerank.core.results import Report as Report
    from hedgerank.drafting.draft import draft_config as draft_config
    from hedgerank.experiments import ab as ab
    from hedgerank.model import Model as Model
    from hedgerank.model import fit as fit
    from hedgerank.model import load as load
    from hedgerank.model import rollback as rollback
    from hedgerank.simulation.closed_loop import simulate as simulate

_HOMES = {  # imported on first use, so that the command line starts quickly
    "Model": "model",
    "Report": "core.results",
    "ab": "experiments",
    "draft_config": "drafting.draft",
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

"""The policy steps. Every subclass of `Step` in this package is available to a policy."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any, get_args

from hedgerank.core.errors import suggest
from hedgerank.policy.step import Step


def step_from(given: Any) -> Step:
    """The step that a TOML table describes."""
    if isinstance(given, Step):
        return given
    name = given.get("do") if isinstance(given, Mapping) else None
    if not isinstance(name, str) or name not in _classes():
        raise ValueError(f"`do` must name a step, not {name!r}. {suggest(str(name), _classes())}")
    return _classes()[name].model_validate(given)


@cache
def _classes() -> dict[str, type[Step]]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    members = [m for each in modules for m in vars(importlib.import_module(each.name)).values()]
    steps = [member for member in members if isinstance(member, type) and issubclass(member, Step)]
    return {name: step for step in steps for name in get_args(step.model_fields["do"].annotation)}

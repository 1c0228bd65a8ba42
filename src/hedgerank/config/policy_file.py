"""The file that stands in for a model's own `[policy]`, its `[serving]`, or both."""

from collections.abc import Mapping
from typing import Any

from hedgerank.config.root import Config
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.schema import Settings, read_settings


def read_policy_file(file: Settings | None) -> Mapping[str, Any]:
    """The tables "policy" and "serving" of a file. One with neither is a policy as a whole."""
    if file is None:
        return {}
    values, where = read_settings(file, "policy")
    if not values:
        raise ConfigError(f"{where} is empty. Give it a [policy] or a [serving] table.")
    tables = {key: table for key, table in values.items() if key in ("policy", "serving")}
    for key in values.keys() - Config.model_fields.keys() if tables else ():
        raise ConfigError(f'{where}: unknown key "{key}". {suggest(key, ["policy", "serving"])}')
    return tables or {"policy": values}

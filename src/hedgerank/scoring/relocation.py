"""Finding a model's attribute tables after its project has been copied or moved."""

import os
from pathlib import Path
from typing import Any

from hedgerank.config.sections import AttributeFile


def relocated(log: dict[str, Any], saved_in: str, folder: Path) -> dict[str, Any]:
    """A saved `[log]` section whose tables are the ones that came along with the model.

    A table is sought where it lay relative to the model. If it is not there, the model has moved
    alone, and the table keeps its path.

    Args:
        log: The section, as a manifest holds it.
        saved_in: The absolute path that the model folder had when this version was saved.
        folder: The model folder now.
    """
    now = os.path.abspath(folder)  # noqa: PTH100 (`resolve` would follow links out of the project)
    if now == saved_in:
        return log
    moved = {}
    for key in ("users", "items"):
        if table := log[key]:
            relative = (os.path.relpath(path, saved_in) for path in table["path"])
            paths = [os.path.normpath(Path(now, path)) for path in relative]
            if AttributeFile(path=paths).exists():
                moved[key] = table | {"path": paths}
    return log | moved

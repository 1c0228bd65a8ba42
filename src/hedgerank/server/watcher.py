"""Picking up a new model version or policy while the old one serves."""

import gc
import logging
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.schema import read_settings
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.server.deployment import Deployment

logger = logging.getLogger("hedgerank")

Stamp = tuple[int, ...] | None


def read_policy_file(path: Path | None) -> Mapping[str, Any]:
    """The tables "policy" and "serving" of a file. One with neither is a policy as a whole."""
    if path is None:
        return {}
    values, _ = read_settings(path, "policy")
    if not values:
        raise ConfigError(f"{path} is empty. Give it a [policy] or a [serving] table.")
    tables = {key: table for key, table in values.items() if key in ("policy", "serving")}
    for key in values.keys() - Config.model_fields.keys() if tables else ():
        raise ConfigError(f'{path}: unknown key "{key}". {suggest(key, ["policy", "serving"])}')
    return tables or {"policy": values}


class Watcher:
    """`deployment` is the latest model and policy that work together. Replacing it is atomic."""

    def __init__(
        self,
        model: Path,
        policy: Path | None,
        first_settings: Mapping[str, Any],
        changed: Callable[[Deployment, bool], None],
    ) -> None:
        """`changed` is told what serves after each attempt, and whether anything was refused."""
        self._folder, self._policy, self._changed = Folder(model), policy, changed
        self._tried = self._seen = self._stamps()
        # A worker that starts again must not fail on a change that the others have refused.
        self._load(self._folder.versions()[::-1] or [model], None, first_settings)

    def look(self) -> None:
        """Act on a change once it has stood still since the last look, as a copy may take time."""
        stamps, before = self._stamps(), self._seen
        self._seen = stamps
        if stamps == before and stamps != self._tried:
            self._tried = stamps
            versions = self._folder.versions()[-1:] or [self._folder.path]
            self._load(versions, self.deployment.scorer, self.deployment.settings)
            gc.collect()  # so that the old version lets go of its files now

    def _stamps(self) -> list[Stamp]:
        files = [file for version in self._folder.versions()[-1:] for file in version.glob("*")]
        return [_stamp(path) for path in [*sorted(files), *filter(None, [self._policy])]]

    def _load(self, versions: list[Path], old: Scorer | None, settings: Mapping[str, Any]) -> None:
        """Serve the first pair that works, preferring a new model and then a new policy."""
        faults: dict[str, Exception] = {}

        def attempt(make: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return make(*arguments)
            except Exception as error:  # a damaged model can fail in any library, in any way
                faults[str(error)] = error
                return None

        read = attempt(read_policy_file, self._policy)
        policies = [settings] if read in (None, settings) else [read, settings]
        scorers = filter(None, chain((attempt(_scorer_of, path) for path in versions), [old]))
        where = str(self._policy)
        candidates = (
            attempt(Deployment, scorer, each, where) for scorer in scorers for each in policies
        )
        if not (chosen := next(filter(None, candidates), None)):
            raise next(iter(faults.values()))
        self.deployment: Deployment = chosen
        self._changed(chosen, bool(faults))
        for fault in faults:
            logger.error("Refused: %s", fault)
        total = sum(arm.share for arm in chosen.serving.arms.values())
        arms = (f"{name} {arm.share / total:.1%}" for name, arm in chosen.serving.arms.items())
        logger.info("Serving model %s, arms: %s.", chosen.version, ", ".join(arms))


def _scorer_of(version: Path) -> Scorer:
    return Scorer(Snapshot.read(version))


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns

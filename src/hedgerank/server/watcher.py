"""Picking up a new model version or policy while the old one serves."""

import gc
import logging
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from hedgerank.config import Config
from hedgerank.config.policy_file import read_policy_file
from hedgerank.decisions.follower import LogFollower
from hedgerank.decisions.framing import SECOND
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.server.deployment import Deployment
from hedgerank.server.options import Options
from hedgerank.server.trials import try_observing

logger = logging.getLogger("hedgerank")

type Stamp = tuple[int, ...] | None


class _Version(NamedTuple):
    """A model in memory."""

    scorer: Scorer
    follower: LogFollower | None
    stamps: list[Stamp]  # of the files that it was read from


class Watcher:
    """`deployment` is the latest model and policy that work together. Replacing it is atomic."""

    def __init__(self, options: Options, changed: Callable[[Deployment, bool], None]) -> None:
        """`changed` is told what serves after each attempt, and whether anything was refused."""
        self._folder, self._policy, self._changed = Folder(options.model), options.policy, changed
        self._log, self._clock = options.log, options.clock
        self._observed_with: Config | None = None
        self._loaded_from: list[Stamp] = []
        self._tried = self._seen = self._stamps()
        # A worker that starts again must not fail on a change that the others have refused.
        self._load(self._folder.versions()[::-1] or [options.model], None, options.settings)

    def look(self) -> None:
        """Act on a change once it has stood still since the last look, as a copy may take time."""
        stamps, before = self._stamps(), self._seen
        self._seen = stamps
        if stamps == before and stamps != self._tried:
            self._tried = stamps
            versions = self._folder.versions()[-1:] or [self._folder.path]
            old = _Version(self.deployment.scorer, self.deployment.follower, self._loaded_from)
            self._load(versions, old, self.deployment.settings)
            gc.collect()  # so that the old version lets go of its files now

    def _stamps(self) -> list[Stamp]:
        of_model = [stamp for path in self._folder.versions()[-1:] for stamp in _stamps_in(path)]
        return [*of_model, _stamp(self._policy)] if self._policy else of_model

    def _version_at(self, path: Path, old: _Version | None) -> _Version:
        """The model in a folder. The old one stays, with its live state, if it is the same."""
        stamps = _stamps_in(path)
        if old and stamps == old.stamps:
            return old
        scorer = Scorer(Snapshot.read(path))
        if not self._log:
            return _Version(scorer, None, stamps)
        if scorer.config != self._observed_with:
            try_observing(scorer.snapshot)
            self._observed_with = scorer.config
        return _Version(scorer, LogFollower(scorer, self._log), stamps)

    def _deployed(self, model: _Version, settings: Mapping[str, Any], is_new: bool) -> Deployment:
        """A new model first catches up with the log here, where no request waits for it."""
        deployment = Deployment(model.scorer, settings, str(self._policy), model.follower)
        if model.follower and deployment.counts_pending:
            since = self._clock() - 60 * deployment.serving.wait_minutes
            model.follower.count_pending(round(since * SECOND))
        if model.follower and is_new:
            model.follower.catch_up()
        return deployment

    def _load(
        self, versions: list[Path], old: _Version | None, settings: Mapping[str, Any]
    ) -> None:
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
        models = chain((attempt(self._version_at, path, old) for path in versions), [old])
        candidates = (
            (attempt(self._deployed, model, each, model is not old), model.stamps)
            for model in filter(None, models)
            for each in policies
        )
        chosen, stamps = next((pair for pair in candidates if pair[0]), (None, []))
        if not chosen:
            raise next(iter(faults.values()))
        self.deployment: Deployment = chosen
        self._loaded_from = stamps
        self._changed(chosen, bool(faults))
        for fault in faults:
            logger.error("Refused: %s", fault)
        total = sum(arm.share for arm in chosen.serving.arms.values())
        arms = (f"{name} {arm.share / total:.1%}" for name, arm in chosen.serving.arms.items())
        logger.info("Serving model %s, arms: %s.", chosen.version, ", ".join(arms))


def _stamps_in(version: Path) -> list[Stamp]:
    return list(map(_stamp, sorted(version.glob("*"))))


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns

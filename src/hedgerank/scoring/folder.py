"""A model folder: numbered versions, of which the highest is the model.

A version is written aside and renamed into place, so a reader sees all of it or none of it.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hedgerank.core.errors import ModelError
from hedgerank.scoring.snapshot import NewerFormatError, Snapshot, sync

_OURS = re.compile(r"(version|withdrawn|unfinished)-(\d{6,})")


class Folder:
    """Reads, saves and rolls back the model at a path. It touches no file that is not its own."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def versions(self) -> list[Path]:
        """The folders of the saved versions, oldest first."""
        return [path for kind, _, path in self._entries() if kind == "version"]

    def load(self) -> Snapshot:
        """The current version."""
        while versions := self.versions():
            try:
                return Snapshot.read(versions[-1])
            except ModelError:
                if self.versions() == versions:  # else it was replaced while it was being read
                    raise
        raise ModelError(f"There is no model in {self.path}. Make one with `hedgerank fit`.")

    def save(self, snapshot: Snapshot, *, replacing: str | None = None) -> None:
        """Make a snapshot the current version, and keep the last sound one before it.

        With `replacing`, refuse unless that is still the current version.
        """
        with self.locked():
            sound = self._latest_sound(self.versions())
            current = sound[1] if sound and sound[0] == self.versions()[-1] else None
            if current == snapshot.version:
                return
            if replacing and current not in (None, replacing):
                raise ModelError(
                    f"{self.path} changed from version {replacing} to {current} after this model "
                    "was loaded from it. Load it again and repeat the update, or save elsewhere."
                )
            number = 1 + max((number for _, number, _ in self._entries()), default=0)
            draft, final = (self.path / f"{kind}-{number:06}" for kind in ("unfinished", "version"))
            try:
                draft.mkdir()
                snapshot.write(draft)
                draft.rename(final)
                sync(self.path)
            except Exception as error:  # safetensors has its own class for a full disk
                shutil.rmtree(draft, ignore_errors=True)
                raise ModelError(f"Cannot save to {self.path}: {error}.") from error
            for _, old, path in self._entries():
                if path not in (final, sound and sound[0]):
                    shutil.rmtree(path.rename(self.path / f"unfinished-{old:06}"))

    def rollback(self) -> str:
        """Go back to the version before the current one, and return its name."""
        if not self.versions():
            self.load()
        with self.locked():
            versions = self.versions()
            if not (sound := self._latest_sound(versions[:-1])):
                raise ModelError(f"{self.path} holds no earlier version to go back to.")
            for path in versions[versions.index(sound[0]) + 1 :]:
                path.rename(path.with_name(path.name.replace("version", "withdrawn")))
            sync(self.path)
            return sound[1]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other writers. A thread may take the lock again while it holds it."""
        from filelock import FileLock

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path.resolve() / ".lock", is_singleton=True)
            lock.acquire()
        except OSError as error:
            raise ModelError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def _entries(self) -> list[tuple[str, int, Path]]:
        paths = self.path.iterdir() if self.path.is_dir() else ()
        found = [(m[1], int(m[2]), path) for path in paths if (m := _OURS.fullmatch(path.name))]
        return sorted(found, key=lambda entry: entry[1])

    @staticmethod
    def _latest_sound(versions: list[Path]) -> tuple[Path, str] | None:
        for path in reversed(versions):
            try:
                return path, Snapshot.read(path).version
            except NewerFormatError:  # not damaged, so not to be deleted or passed over
                raise
            except ModelError:
                continue
        return None

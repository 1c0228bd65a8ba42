"""Saves a version into copies of a folder, killing the process one line later each time.

Usage: kill_during_save.py FOLDER NEW_VERSION OUT. Leaves OUT/0, OUT/1, …; the last was not killed.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from hedgerank.scoring.folder import Folder


def save_and_die(folder, snapshot, lines):
    counter = itertools.count()

    def trace(frame, event, _):
        name = frame.f_code.co_name
        saving = name in ("save", "write", "sync") and "scoring" in frame.f_code.co_filename
        if not (saving or name == "_rmtree_safe_fd"):
            return None
        if event == "line" and next(counter) == lines:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    Folder(folder).save(snapshot)
    os._exit(0)


if __name__ == "__main__":
    original, new, out = map(Path, sys.argv[1:])
    with Folder(new).locked():  # loads the lock's library once, not in every child
        snapshot = Folder(new).load()
    for lines in itertools.count():
        folder = shutil.copytree(original, out / str(lines))
        if not (child := os.fork()):
            save_and_die(folder, snapshot, lines)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)

"""Writing results without losing those of an earlier run."""

import contextlib
import fcntl
import itertools
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from foveal._files import staged

RESULTS_NAME = "detections.json"
DRAWN_SUFFIX = ".detected.jpg"

#: An entry of detections.json.
Result = dict[str, Any]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Serialises runs that share a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _dated_name(path: Path, suffix: str) -> Path:
    """An unused name that holds the file's modification time."""
    date = time.strftime("%Y%m%d-%H%M%S", time.localtime(path.lstat().st_mtime))
    stem = f"{path.name.removesuffix(suffix)}.{date}"
    repeats = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    names = (path.with_name(f"{stem}{repeat}{suffix}") for repeat in repeats)
    return next(name for name in names if not os.path.lexists(name))


def _write(path: Path, suffix: str, data: bytes, includes: Callable[[bytes], bool]) -> Path | None:
    """Writes `data`. Backs up any old file that fails `includes`, and returns the backup's path."""

    def is_redundant() -> bool:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > 2 * len(data):
            return False
        try:
            return includes(path.read_bytes())
        except (OSError, RecursionError, TypeError, ValueError):
            return False  # It is unreadable, damaged or another program's.

    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path, lambda file: file.write(data)) as temporary, _locked(path.parent):
        kept = None
        if os.path.lexists(path) and not is_redundant():
            kept = path.rename(_dated_name(path, suffix))
        temporary.replace(path)
    return kept


def write_picture(path: Path, jpeg: bytes) -> Path | None:
    """Returns the backup's path, if a different picture had this name."""
    return _write(path, DRAWN_SUFFIX, jpeg, lambda earlier: earlier == jpeg)


def _findings(text: bytes) -> Any:
    """Parses results, each to a string: as a dictionary, it would take several times the memory."""
    # Photos are renumbered whenever one is added.
    return json.loads(text, object_hook=lambda result: json.dumps({**result, "image_id": None}))


def write_results(path: Path, results: Iterable[Result]) -> Path | None:
    """Returns the backup's path, if the earlier file held anything that `results` lack."""
    data = b"[\n%b\n]\n" % ",\n".join(map(json.dumps, results)).encode()

    def includes(earlier: bytes) -> bool:
        if earlier == data:
            return True
        stored = _findings(earlier)
        return isinstance(stored, list) and set(_findings(data)).issuperset(stored)

    return _write(path, ".json", data, includes)

"""Careful reading and writing of files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_MOST_SMALL_BYTES = 16 << 20


def read_small(path: Path) -> bytes:
    """A file of settings or names. A large one, given by mistake, is refused without being read."""
    with path.open("rb") as file:
        data = file.read(_MOST_SMALL_BYTES + 1)
    if len(data) > _MOST_SMALL_BYTES:
        raise ValueError(f"it must have at most {_MOST_SMALL_BYTES >> 20} MiB")
    return data


def write_whole(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Leaves the old file or the new one, never a part, and never writes through a link."""
    partial = path.with_name(f".foveal-{os.urandom(8).hex()}")
    try:
        with partial.open("xb") as file:
            write(file)
        partial.replace(path)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()

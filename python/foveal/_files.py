"""Bounded reads and atomic writes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

_MAX_SMALL_BYTES = 16 << 20


def open_input(path: Path) -> BinaryIO:
    """Opens a file or a pipe. A FIFO that nothing writes to reads as empty, and does not hang."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    os.set_blocking(file.fileno(), True)
    return file


def read_small(path: Path) -> bytes:
    """Reads a settings or names file. A large file, given by mistake, is rejected early."""
    with open_input(path) as file:
        data = file.read(_MAX_SMALL_BYTES + 1)
    if len(data) > _MAX_SMALL_BYTES:
        raise ValueError(f"it must have at most {_MAX_SMALL_BYTES >> 20} MiB")
    return data


@contextlib.contextmanager
def staged(path: Path, write: Callable[[BinaryIO], object]) -> Iterator[Path]:
    """Writes a temporary file beside `path`, and removes it unless the block renames it."""
    temporary = path.with_name(f".foveal-{os.urandom(8).hex()}")
    try:
        with temporary.open("xb") as file:
            write(file)
        yield temporary
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Leaves either the old file or the complete new one, and never writes through a symlink."""
    with staged(path, write) as temporary:
        temporary.replace(path)

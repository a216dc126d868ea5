"""What the formats with named fields share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]

_MOST_HEADER_BYTES = 1 << 20
_MOST_TEXT_BYTES = 1 << 30  # Parsing takes several times a text's size in memory.


def read_header(path: Path, last_line: re.Pattern[bytes]) -> bytes | None:
    """The file's start, up to the end of that line, or None if it has none."""
    with path.open("rb") as file:
        start = file.read(_MOST_HEADER_BYTES)
    found = last_line.search(start)
    return start[: found.end()] if found else None


def read_text_rows(path: Path, header: bytes) -> list[bytes]:
    """The lines after the header that are not blank."""
    if (size := path.stat().st_size) > _MOST_TEXT_BYTES:
        raise ValueError(
            f"a text file must have at most {_MOST_TEXT_BYTES >> 30} GiB, got {size:,} bytes: "
            "store it as binary"
        )
    return [row for row in path.read_bytes()[len(header) :].splitlines() if row.strip()]


def points_of_fields(fields: Mapping[str, NDArray[Any]], count: int) -> Points:
    """The fields as columns: x, y and z, then the rest in their order."""
    names = {name.lower(): name for name in fields}
    if not all(axis in names for axis in "xyz"):
        raise ValueError(f"it must have the fields x, y and z, got {', '.join(fields) or 'none'}")
    position = [names[axis] for axis in "xyz"]
    ordered = position + [name for name in fields if name not in position]
    points = np.empty((count, len(ordered)), np.float32)
    for column, name in enumerate(ordered):
        if fields[name].size != count or fields[name].dtype.kind not in "fiub":
            raise ValueError(f"its field {name} must hold one number for each of {count} points")
        points[:, column] = fields[name].reshape(count)
    return points


def checked_text_rows(rows: list[bytes], count: int, columns: int) -> list[bytes]:
    """Rows of text with single spaces, if they are as many and as wide as a header says."""
    if len(rows) < count:
        raise ValueError(f"it is truncated: its header says {count} points, and {len(rows)} follow")
    if len(rows) > count:
        raise ValueError(f"its header says {count} points, and {len(rows)} follow")
    tidied = []
    for number, row in enumerate(map(bytes.split, rows), 1):
        if len(row) != columns:
            cause = "it is truncated: " if number == count and len(row) < columns else ""
            raise ValueError(
                f"{cause}its header says {columns} columns, and point {number} has {len(row)}"
            )
        tidied.append(b" ".join(row))
    return tidied


@contextmanager
def blaming_the_file(problem: str) -> Iterator[None]:
    """Turns whatever a library raises on a bad file into a ValueError."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:200]
        raise ValueError(f"{problem} ({type(error).__name__}: {detail})") from error

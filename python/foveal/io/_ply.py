"""The vertices of a PLY file, through trimesh, which trusts a header that is checked here."""

import io
import re
from pathlib import Path

import numpy as np

from foveal._extras import require
from foveal.io._fields import (
    Points,
    blaming_the_file,
    checked_text_rows,
    points_of_fields,
    read_header,
    read_text_rows,
)

_LAST_HEADER_LINE = re.compile(rb"^end_header[ \t\r]*\n", re.MULTILINE)
_ELEMENT = re.compile(rb"^element\s+(\S+)\s+(\d+)", re.MULTILINE)


def read_ply(path: Path) -> Points:
    ply = require("trimesh.exchange.ply", "Reading a PLY file")
    if (head := read_header(path, _LAST_HEADER_LINE)) is None:
        raise ValueError("it has no end_header line: it is truncated, or no PLY file")
    if re.search(rb"^format\s+ascii", head, re.MULTILINE):
        data = head + _checked_text(head, read_text_rows(path, head))
        problem = "it is damaged"
    else:
        data = path.read_bytes()
        problem = "it is truncated, or its data is not what its header says"
    with blaming_the_file(problem):
        mesh = ply.load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
    vertex = mesh["metadata"]["_ply_raw"].get("vertex")
    if vertex is None:
        raise ValueError("it has no vertex element")
    count = vertex["length"]
    fields = {name: vertex["data"][name] if count else np.empty(0) for name in vertex["properties"]}
    return points_of_fields(fields, count)


def _checked_text(head: bytes, rows: list[bytes]) -> bytes:
    """Each element is a row, and each of a vertex's properties a column."""
    _, *elements = _ELEMENT.split(head)
    first = 0
    for name, count, lines in zip(elements[::3], elements[1::3], elements[2::3], strict=True):
        end = first + int(count)
        if name == b"vertex":
            columns = len(re.findall(rb"^property\b", lines, re.MULTILINE))
            rows[first:end] = checked_text_rows(rows[first:end], int(count), columns)
        first = end
    if len(rows) != first:
        cause = "it is truncated: " if len(rows) < first else ""
        raise ValueError(f"{cause}its header says {first} rows of data, and {len(rows)} follow")
    return b"\n".join(rows)

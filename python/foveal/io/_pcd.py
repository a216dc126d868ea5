"""The Point Cloud Library's format, through pypcd4, which trusts a header that is checked here."""

import io
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal._extras import require
from foveal.io._fields import (
    Points,
    blaming_the_file,
    checked_text_rows,
    points_of_fields,
    read_header,
    read_text_rows,
)

_LAST_HEADER_LINE = re.compile(rb"^DATA\b.*\n", re.MULTILINE)
_MOST_COLUMNS = 1 << 16


def read_pcd(path: Path) -> Points:
    pypcd4 = require("pypcd4", "Reading a PCD file")
    if (head := read_header(path, _LAST_HEADER_LINE)) is None:
        raise ValueError("it has no DATA line: it is truncated, or no PCD file")
    with blaming_the_file("its header is not that of PCD 0.7"):
        header = pypcd4.MetaData.parse_header([row.strip() for row in head.decode().splitlines()])
    _check_header(header)
    if header.data == "ascii":
        shape = (header.points, sum(header.count))
        data = head + b"\n".join(checked_text_rows(read_text_rows(path, head), *shape))
    else:
        data = path.read_bytes()
        if header.points > 0:
            _check_binary_body(header, memoryview(data)[len(head) :])
    with blaming_the_file("its data is damaged"):
        cloud = pypcd4.PointCloud.from_fileobj(io.BytesIO(data))
    return points_of_fields(_fields_of(cloud.metadata, np.atleast_1d(cloud.pc_data)), header.points)


def _check_header(header: Any) -> None:
    if len({len(header.fields), len(header.size), len(header.type), len(header.count)}) > 1:
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines disagree on the number of columns")
    if sum(header.count) > _MOST_COLUMNS:
        raise ValueError(f"its COUNT line must add up to at most {_MOST_COLUMNS} columns")
    if header.width * header.height != header.points:
        raise ValueError(
            f"its header says {header.points} points, but {header.width} by {header.height}"
        )


def _check_binary_body(header: Any, body: memoryview) -> None:
    point_bytes = sum(size * count for size, count in zip(header.size, header.count, strict=True))
    needed = header.points * point_bytes
    stored = needed
    if header.data != "binary":
        compressed, found = struct.unpack_from("<II", body) if len(body) >= 8 else (0, needed)
        if found != needed:
            raise ValueError(f"its header says {needed} bytes of points, and its data {found}")
        stored = 8 + compressed
    if len(body) < stored:
        raise ValueError(f"it is truncated: it needs {stored} bytes of data, and has {len(body)}")
    if bytes(body[stored:]).strip(b"\0\r\n") and header.data == "binary":  # PCL pads with zeros.
        raise ValueError(f"its header says {stored} bytes of data, and {len(body)} follow")


def _fields_of(header: Any, records: NDArray[Any]) -> dict[str, NDArray[Any]]:
    names = iter(records.dtype.names or ())
    fields = {}
    for field, count in zip(header.fields, header.count, strict=True):
        parts = {name: records[name] for name in [next(names) for _ in range(count)]}
        if field.startswith("#"):  # pypcd4's name for padding
            continue
        if count > 1 and header.data not in ("ascii", "binary"):
            # A compressed field is stored point by point, and pypcd4 cuts it element by element.
            block = np.concatenate(list(parts.values())).reshape(-1, count)
            parts = dict(zip(parts, block.T, strict=True))
        if field in ("rgb", "rgba") and count == 1 and records[field].itemsize == 4:
            # float32 holds these 24 bits exactly.
            parts[field] = records[field].view(np.uint32) & 0xFFFFFF
        fields.update(parts)
    return fields

"""The Point Cloud Library's format, in its versions 0.5 to 0.7."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foveal._extras import require
from foveal.io._ascii import read_body, with_declared_types
from foveal.io._fields import Array, Field, position_first, quoted
from foveal.io._header import Header, parse_count, read_header

_TYPES = {"I1", "I2", "I4", "I8", "U1", "U2", "U4", "U8", "F2", "F4", "F8"}
_PADDING = "_"
_MAX_COLUMNS = 1 << 16
_MAX_LZF_RATIO = 88  # Its longest back-reference turns 3 bytes into 264.


class _FieldSpec(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    width: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width

    @property
    def is_colour(self) -> bool:
        return self.name in ("rgb", "rgba") and self.width == 1 and self.size == 4


_Blocks = list[tuple[_FieldSpec, Array]]


def read_pcd(path: Path) -> list[Array]:
    if (header := read_header(path, rb"DATA[ \t]+(?:ascii|binary|binary_compressed)")) is None:
        raise ValueError(
            "it has no DATA line that says ascii, binary or binary_compressed: it is truncated, "
            "or not a PCD file"
        )
    entries = _parse_entries(header)
    declared, count = _parse_fields(entries), _parse_point_count(entries)
    encoding = entries["DATA"][0].lower()
    if encoding == "ascii":
        blocks = _read_ascii(path, header, declared, count)
    else:
        data = memoryview(path.read_bytes())[header.size :]
        read = _read_binary if encoding == "binary" else _read_compressed
        blocks = read(data, declared, count)
    fields = [
        # float32 holds a colour's 24 bits exactly.
        Field(field.name, values.view("<u4") & 0xFFFFFF if field.is_colour else values)
        for field, values in blocks
        if field.name != _PADDING
    ]
    return position_first(fields)


def _parse_entries(header: Header) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for key, *words in header.lines:
        words = words[: next((at for at, word in enumerate(words) if word[0] == "#"), None)]
        if not key.startswith("#") and entries.setdefault(key.upper(), words) != words:
            raise ValueError(f"its header has two {quoted(key)} lines")
    return entries


def _parse_fields(entries: dict[str, list[str]]) -> list[_FieldSpec]:
    if not (names := entries.get("FIELDS") or entries.get("COLUMNS")):
        raise ValueError("its header has no FIELDS line")
    defaults = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    lines = [entries.get(key, [default] * len(names)) for key, default in defaults.items()]
    if any(len(line) != len(names) for line in lines):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines disagree on the number of columns")
    fields = []
    for name, kind, size, width in zip(names, *lines, strict=True):
        if kind.upper() + size not in _TYPES:
            raise ValueError(
                f"its field {quoted(name)} has an unknown TYPE and SIZE: {quoted(f'{kind} {size}')}"
            )
        dtype = np.dtype(f"<{kind.lower()}{size}")
        fields.append(_FieldSpec(name, dtype, parse_count(width, "COUNT")))
    if not 1 <= sum(field.width for field in fields) <= _MAX_COLUMNS:
        raise ValueError(f"its COUNT line must add up to between 1 and {_MAX_COLUMNS} columns")
    return fields


def _parse_point_count(entries: dict[str, list[str]]) -> int:
    width, height, points = (
        parse_count(" ".join(entries[key]), key) if key in entries else None
        for key in ("WIDTH", "HEIGHT", "POINTS")
    )
    if width is None:
        if points is None:
            raise ValueError("its header has neither a POINTS nor a WIDTH line")
        return points
    height = 1 if height is None else height
    if points not in (None, width * height):
        raise ValueError(f"its header says {points} points, but {width} by {height}")
    return width * height


def _without_padding(fields: list[_FieldSpec]) -> list[_FieldSpec]:
    """Some writers declare padding, and store it only in the uncompressed binary form."""
    return [field for field in fields if field.name != _PADDING]


def _split(table: Array, widths: list[int]) -> list[Array]:
    return np.split(table, np.cumsum(widths)[:-1], axis=-1)


def _read_ascii(path: Path, header: Header, fields: list[_FieldSpec], count: int) -> _Blocks:
    unpadded = sum(field.width for field in _without_padding(fields))
    body = read_body(path, header, count * unpadded)
    if body.widths.max(initial=0) == unpadded > 0:
        fields = _without_padding(fields)
    widths = [field.width for field in fields]
    body.check_rows(0, count, sum(widths))
    if (rows := np.count_nonzero(body.widths)) != count:
        cause = "it is truncated: " if rows < count else ""
        raise ValueError(f"{cause}its header says {count} points, and {rows} follow")
    blocks = _split(body.numbers.reshape(count, sum(widths)), widths)
    with np.errstate(all="ignore"):
        for index, (field, block) in enumerate(zip(fields, blocks, strict=True)):
            if field.is_colour:  # Recover its bits, through the type that it was printed from.
                numbers = block if field.dtype.kind == "f" else block.astype(np.int64)
                blocks[index] = numbers.astype(field.dtype).view("<u4")
    types = [np.dtype("<u4") if field.is_colour else field.dtype for field in fields]
    return list(zip(fields, with_declared_types(blocks, types), strict=True))


def _check_length(data: memoryview, needed: int) -> None:
    if len(data) < needed:
        raise ValueError(f"it is truncated: it needs {needed} bytes of data, and has {len(data)}")


def _read_binary(data: memoryview, fields: list[_FieldSpec], count: int) -> _Blocks:
    sizes = [field.size for field in fields]
    _check_length(data, needed := count * sum(sizes))
    if bytes(data[needed:]).strip(b"\0\r\n"):  # PCL pads with zeros.
        raise ValueError(f"its header says {needed} bytes of data, and {len(data)} follow")
    parts = _split(np.frombuffer(data[:needed], np.uint8).reshape(count, sum(sizes)), sizes)
    return [(field, part.view(field.dtype)) for field, part in zip(fields, parts, strict=True)]


def _read_compressed(data: memoryview, fields: list[_FieldSpec], count: int) -> _Blocks:
    """The data is LZF-compressed, and stored field by field."""
    if count == 0:
        return _read_binary(data[:0], fields, 0)
    _check_length(data, 8)
    compressed, size = struct.unpack_from("<II", data)
    _check_length(data, 8 + compressed)
    if size == count * sum(field.size for field in _without_padding(fields)) > 0:
        fields = _without_padding(fields)
    sizes = [count * field.size for field in fields]
    if size != sum(sizes) or size > _MAX_LZF_RATIO * compressed:
        raise ValueError(
            f"it is truncated or damaged: its header says {sum(sizes)} bytes of points, and its "
            f"data holds {size} in {compressed}"
        )
    lzf = require("lzf", "Reading a compressed PCD file")
    try:
        raw = lzf.decompress(bytes(data[8 : 8 + compressed]), size)
    except ValueError:
        raw = None
    if raw is None or len(raw) != size:
        raise ValueError("its compressed data is damaged")
    parts = _split(np.frombuffer(raw, np.uint8), sizes)
    return [
        (field, part.view(field.dtype).reshape(count, field.width))
        for field, part in zip(fields, parts, strict=True)
    ]

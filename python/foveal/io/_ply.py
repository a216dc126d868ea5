"""The vertices of a PLY file."""

import struct
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.io._ascii import read_body, with_declared_types
from foveal.io._fields import Array, Field, position_first, quoted
from foveal.io._header import Header, parse_count, read_header

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# The codes mean the same to NumPy and to struct.
_TYPES = {
    "char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I",
    "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I",
    "int64": "q", "uint64": "Q", "float": "f", "double": "d",
    "float16": "e", "float32": "f", "float64": "d",
}  # fmt: skip


class _Property(NamedTuple):
    name: str
    type: str
    length_type: str | None  # Only a list has one.


class _Element(NamedTuple):
    name: str
    size: int  # in records
    properties: list[_Property]

    @property
    def scalars(self) -> list[_Property]:
        return [item for item in self.properties if item.length_type is None]


def read_ply(path: Path) -> list[Array]:
    if (header := read_header(path, b"end_header")) is None:
        raise ValueError("it has no end_header line: it is truncated, or not a PLY file")
    encoding, elements = _parse_header(header)
    found = [item for item in elements if item.name.lower() in ("vertex", "vertices")]
    if len(found) != 1:
        raise ValueError(f"it must have one vertex element, got {len(found)}")
    index = elements.index(found[0])
    if encoding == "ascii":
        columns = _read_ascii(path, header, elements, index)
    else:
        data = memoryview(path.read_bytes())[header.size :]
        columns, end = _read_elements(data, _BYTE_ORDERS[encoding], elements, index)
        if bytes(data[end : end + 3]) not in (b"", b"\n", b"\r", b"\r\n"):
            raise ValueError(f"its header says {end} bytes of data, and {len(data)} follow")
    names = (item.name for item in found[0].scalars)
    return position_first(list(map(Field, names, columns)))


def _parse_header(header: Header) -> tuple[str, list[_Element]]:
    if header.lines[0][0].lower() != "ply":
        raise ValueError("it is not a PLY file: it does not start with 'ply'")
    encoding = None
    elements: list[_Element] = []
    for words in header.lines:
        match [word.lower() for word in words]:
            case ["format", name, *_] if name in _BYTE_ORDERS and encoding in (None, name):
                encoding = name
            case ["element", _, count]:
                elements.append(_Element(words[1], parse_count(count, "count of elements"), []))
            case ["property", "list", length, kind, _, *_] if (
                elements and length in _TYPES and kind in _TYPES
            ):
                elements[-1].properties.append(_Property(words[4], _TYPES[kind], _TYPES[length]))
            case ["property", kind, _, *_] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(" ".join(words[2:]), _TYPES[kind], None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has an invalid line: {quoted(' '.join(words))}")
    if encoding is None:
        raise ValueError("its header has no format line")
    return encoding, elements


def _read_ascii(path: Path, header: Header, elements: list[_Element], index: int) -> list[Array]:
    """Parses the text to float64s, then reads those as a binary body."""
    body = read_body(path, header, sum(item.size * len(item.properties) for item in elements))
    as_parsed = [
        item._replace(properties=[_Property(n, "d", t and "d") for n, _, t in item.properties])
        for item in elements
    ]
    vertex = elements[index]
    rows = [item.size if item.properties else 0 for item in elements]

    def check_rows() -> None:
        if vertex.properties == vertex.scalars:
            body.check_rows(sum(rows[:index]), rows[index], len(vertex.properties))

    # Records may be laid out freely. Where each has its own line, a wrong one can be named, and
    # the lines after the vertices need only be there: writers often get faces wrong.
    numbers, widths = body.numbers, body.widths[body.widths > 0]
    if widths.size == sum(rows):
        check_rows()
        if body.has_last_line_end:
            numbers = numbers[: widths[: sum(rows[: index + 1])].sum()]
            as_parsed = as_parsed[: index + 1]
    try:
        columns, end = _read_elements(numbers.view(np.uint8).data, "=", as_parsed, index)
        if end < numbers.nbytes:
            check_rows()
            raise ValueError(f"its header says {end // 8} numbers, and {numbers.size} follow")
    except ValueError as error:
        whole_lines = widths.size - (not body.has_last_line_end)
        if sum(rows[: index + 1]) <= whole_lines < sum(rows):
            raise ValueError(
                f"it is truncated: its header says {sum(rows):,} records, and {whole_lines:,} "
                "whole lines follow"
            ) from error
        raise
    return with_declared_types(columns, [np.dtype(item.type) for item in vertex.scalars])


def _read_elements(
    data: memoryview, order: str, elements: Sequence[_Element], index: int
) -> tuple[list[Array], int]:
    """The scalar properties of one element, and where the last element ends."""
    end = 0
    for number, element in enumerate(elements):
        records, end = _read_element(data, end, order, element)
        if number == index:
            columns = [records[name] for name in records.dtype.names or ()]
    return columns, end


def _read_element(data: memoryview, start: int, order: str, element: _Element) -> tuple[Array, int]:
    """The records without their lists, and where they end."""
    scalars = np.dtype([("", order + item.type) for item in element.scalars])
    if not element.properties or element.size == 0:
        return np.empty(0, scalars), start
    layout = _Layout(element, order)
    try:
        table, end = layout.read_uniform(data, start) or layout.read_each(data, start)
    except (EOFError, OverflowError, struct.error):
        raise ValueError(
            f"it is truncated: its header says {element.size:,} of the element "
            f"{quoted(element.name)}, and its data ends before the last"
        ) from None
    return (table.view(scalars)[:, 0] if element.scalars else np.empty(0, scalars)), end


class _Layout:
    """An element's record as runs of scalars, with a list between each two."""

    def __init__(self, element: _Element, order: str) -> None:
        self.count = element.size
        self.runs = [0]  # in bytes
        self.lists: list[tuple[struct.Struct, int]] = []  # The length's format; an item's bytes
        for item in element.properties:
            size = struct.calcsize(order + item.type)
            if item.length_type is None:
                self.runs[-1] += size
            else:
                self.lists.append((struct.Struct(order + item.length_type), size))
                self.runs.append(0)
        self.min_size = sum(self.runs) + sum(length.size for length, _ in self.lists)

    def _find_runs(self, data: memoryview, position: int, count: int) -> tuple[Array, int]:
        """Where each run of `count` records starts, and where the last ends."""
        if position + count * self.min_size > len(data):
            raise EOFError
        starts = array("q")
        steps = list(zip(self.runs, self.lists, strict=False))
        for _ in range(count):
            for run, (length_format, item_size) in steps:
                starts.append(position)
                (length,) = length_format.unpack_from(data, position + run)
                if length < 0 or length % 1 != 0:
                    raise ValueError(f"it is damaged: a list has the length {length}")
                position += run + length_format.size + int(length) * item_size
            starts.append(position)
            position += self.runs[-1]
        if position > len(data):
            raise EOFError
        return np.asarray(starts).reshape(count, len(self.runs)), position

    def read_uniform(self, data: memoryview, start: int) -> tuple[Array, int] | None:
        """The scalars' bytes and the end, if all records' lists are as long as the first's."""
        starts, first_end = self._find_runs(data, start, 1)
        end = start + self.count * (first_end - start)
        if end > len(data):
            return None
        table = np.frombuffer(data[start:end], np.uint8).reshape(self.count, -1)
        runs = [slice(at, at + run) for at, run in zip(starts[0] - start, self.runs, strict=True)]
        for run, (length_format, _) in zip(runs, self.lists, strict=False):
            lengths = table[:, run.stop : run.stop + length_format.size]
            if (lengths != lengths[0]).any():
                return None
        return (np.hstack([table[:, run] for run in runs]) if self.lists else table), end

    def read_each(self, data: memoryview, start: int) -> tuple[Array, int]:
        """The same for any lists, record by record."""
        starts, end = self._find_runs(data, start, self.count)
        source = np.frombuffer(data, np.uint8)
        windows = (np.lib.stride_tricks.sliding_window_view(source, run) for run in self.runs)
        return np.hstack([window[at] for window, at in zip(windows, starts.T, strict=True)]), end

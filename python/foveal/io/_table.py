"""Text with one point per line: .xyz, .csv, .pts and similar."""

import csv
import json
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from foveal.io._ascii import check_last_line, check_text_size
from foveal.io._fields import Array, Field, Geographic, check_not_transposed, position_first, quoted
from foveal.io._header import MAX_HEADER_BYTES
from foveal.io._table_cells import MISSING, filled_width, plain, split_lines, without_comment
from foveal.io._table_layout import Layout, find_layout

_MAX_LINE_LENGTH = 1 << 17
_LAYOUT_LINES = 1 << 10  # Non-blank lines from which the layout is inferred.
# Swapped, so that a decimal point among decimal commas fails to parse.
_COMMA_TO_POINT = str.maketrans(",.", ".,")
# A column of these is an error, whereas a column of labels or dates is skipped.
_NEARLY_A_NUMBER = re.compile(
    r"[+-]?\d{1,3}([,.'\s]\d{3})+([.,]\d+)?"
    r"|[+-]?\d+([.,]\d+(\s?([eEdD][+-]?\d+|[cm]?m|ft|%|°))?|\s[cm]?m|°.*)"
)


def read_table(path: Path, columns: int | None) -> list[Array]:
    check_text_size(path)
    with path.open("rb") as binary:
        encoding = json.detect_encoding(binary.read(4))  # UTF-8, 16 or 32, whatever the text is
    with path.open(encoding=encoding, errors="replace") as file:
        lines = _lines(file)
        head = _take_head(lines)
        table = _Table(find_layout(head), head)
        table.read(islice(chain(head, lines), table.layout.first_line - 1, None))
    check_last_line(path)
    fields = table.fields()
    if names := table.layout.names:
        blocks = position_first(fields)
        return Geographic(blocks) if names.is_geographic else blocks
    if len(fields) < 3:
        raise ValueError(f"it must have at least 3 columns of numbers, got {len(fields)}")
    if columns is None:
        check_not_transposed((table.row_count, len(fields)))
    return [field.values for field in fields]


def _lines(file: TextIO) -> Iterator[str]:
    number = 0
    while line := file.readline(_MAX_LINE_LENGTH):
        number += 1
        if "\0" in line:
            raise ValueError(f"it is not text, or damaged: line {number} has a zero byte")
        if len(line) == _MAX_LINE_LENGTH:
            raise ValueError(f"line {number} must have fewer than {_MAX_LINE_LENGTH} characters")
        yield line.strip("\ufeff\x1a")  # Concatenated files keep their BOM and EOF marks.


def _take_head(lines: Iterator[str]) -> list[str]:
    """Enough lines to show the layout."""
    head, size, count = [], 0, 0
    for line in lines:
        head.append(line)
        size += len(line)
        count += bool(without_comment(line).strip())
        if count == _LAYOUT_LINES or size > MAX_HEADER_BYTES:
            break
    return head


def _parse_decimal_comma(cell: str) -> float:
    return float(cell.translate(_COMMA_TO_POINT))


class _Table:
    """Collects the rows. A cell that is empty or holds text becomes NaN."""

    def __init__(self, layout: Layout, head: list[str]) -> None:
        self.layout = layout
        self.parse = _parse_decimal_comma if layout.has_decimal_comma else float
        # Concatenated files repeat the lines above the points.
        self.titles = {
            tuple(row)
            for line in head[: layout.point_line - 1]
            for row in split_lines([line], layout.delimiter)
        }
        self.numbers = array("d")
        self.row_count = 0
        self.first_text: dict[int, tuple[int, str]] = {}  # By column: the line and the cell
        self.empty_counts = [0] * layout.width
        self.announced: tuple[int, int] | None = None  # A count's line, and the row where it ends

    def read(self, lines: Iterator[str]) -> None:
        rows: Any = split_lines(map(without_comment, lines), self.layout.delimiter, strict=True)
        before = self.layout.first_line - 1
        try:
            for cells in rows:
                try:
                    row = list(map(self.parse, cells))
                except ValueError:
                    row = []
                # Python takes 2024_01 for a number, which in a table is a label.
                if not row or len(row) != self.layout.width or "_" in "".join(cells):
                    row = self._parse_unusual_row(cells, before + rows.line_num, rows)
                self.numbers.fromlist(row)
                self.row_count += bool(row)
        except csv.Error as error:
            raise ValueError(
                f"a quote is not closed at its cell's end, by line {before + rows.line_num}"
            ) from error
        if self.announced and (excess := self.row_count - self.announced[1]):
            cause, more = ("", "more") if excess > 0 else ("it is truncated: ", "fewer")
            raise ValueError(
                f"{cause}line {self.announced[0]} counts the points, and {abs(excess)} {more} "
                "follow"
            )

    def _parse_unusual_row(self, cells: list[str], line: int, rest: Iterator[Any]) -> list[float]:
        """Parses a row with non-numeric cells, or a line that is not a point."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled:
            return []
        scan_end = self.announced[1] if self.announced else 0
        if len(filled) == 1 and filled[0].isdecimal() and self.row_count == scan_end:
            self.announced = (line, self.row_count + int(filled[0][:30]))
            return []
        if tuple(cells) in self.titles:
            return []
        width, found = self.layout.width, filled_width(cells)
        if len(cells) < width or found > width:
            is_cut = found < width and filled[0][0] in "+-.0123456789" and not any(rest)
            cause = "it is truncated: " if is_cut else ""
            raise ValueError(
                f"{cause}line {line}, {quoted(self.layout.delimiter.join(cells))}, has {found} "
                f"columns, and the first point has {width}"
            )
        return [self._parse_cell(cells[column].strip(), column, line) for column in range(width)]

    def _parse_cell(self, cell: str, column: int, line: int) -> float:
        if "_" not in cell:
            with suppress(ValueError):
                return self.parse(cell)
            with suppress(ValueError):
                return self.parse(plain(cell))
        if not cell:
            self.empty_counts[column] += 1
        elif cell.lower() not in MISSING:
            self.first_text.setdefault(column, (line, cell))
        return np.nan

    def fields(self) -> list[Field]:
        """The columns of numbers."""
        names = self.layout.names.columns if self.layout.names else None
        if self.row_count == 0:
            if names is None:
                raise ValueError("it is truncated, or has no line of numbers")
            return [Field(name, np.empty(0)) for name in names if name]
        table = np.asarray(self.numbers).reshape(self.row_count, self.layout.width)
        fields = []
        for column, values in enumerate(table.T):
            name = names[column] if names and column < len(names) else ""
            if column in self.first_text:
                line, cell = self.first_text[column]
                if _NEARLY_A_NUMBER.fullmatch(cell):
                    raise ValueError(
                        f"line {line} has {quoted(cell)}, which is not a number: use one decimal "
                        "mark throughout, and no thousands separators or units"
                    )
                if name in ("x", "y", "z") or not np.isnan(values).all():
                    raise ValueError(f"line {line} has {quoted(cell)}, which is not a number")
                continue
            is_empty = self.empty_counts[column] == self.row_count
            is_index = names is not None and column == 0  # pandas and R give theirs no name.
            if name or not (is_empty or is_index):
                fields.append(Field(name, values))
        return fields

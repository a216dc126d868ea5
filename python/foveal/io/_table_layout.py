"""Infers a text table's delimiter, decimal mark and header from its first lines."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from foveal.io._fields import quoted
from foveal.io._table_cells import (
    DELIMITERS,
    NUMBER,
    count_numbers,
    filled_width,
    split_cells,
    without_comment,
)
from foveal.io._table_header import Names, find_names

_SAMPLE_LINES = 200
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Layout(NamedTuple):
    delimiter: str
    has_decimal_comma: bool
    names: Names | None
    width: int  # Without empty columns at the end
    first_line: int  # That of the first point or count of points, from 1
    point_line: int  # That of the first point


def _best_delimiter(lines: Sequence[str]) -> str:
    """The first delimiter that yields three numbers in separate cells, or else the most numbers."""

    def score(delimiter: str) -> tuple[int, bool]:
        rows = [split_cells(line, delimiter) for line in lines]
        joined = (cell.split() for row in rows for cell in row)
        is_clean = not any(1 < len(words) == count_numbers(words) for words in joined)
        return min(max(map(count_numbers, rows), default=0), 3), is_clean

    return max(DELIMITERS, key=score)


def _is_data(line: str) -> bool:
    """A damaged point counts too, so that it is rejected and not skipped as a title."""
    cells = list(filter(None, split_cells(line, _best_delimiter([line]))))
    numbers = count_numbers(cells)
    return numbers >= 3 or 2 * numbers > len(cells)


def find_layout(lines: Sequence[str]) -> Layout:
    code = list(map(without_comment, lines))
    start = next((index for index, line in enumerate(code) if _is_data(line)), len(lines))
    if any(line.lower().startswith("ncols") for line in lines[:start]):
        raise ValueError("it is a raster in Esri's ASCII grid format, not a list of points")
    sample = [(number, line) for number, line in enumerate(code[start:], start + 1) if line.strip()]
    delimiter = _best_delimiter([line for _, line in sample[:20]])
    rows = {number: split_cells(line, delimiter) for number, line in sample[:_SAMPLE_LINES]}
    rows = {number: row for number, row in rows.items() if sum(map(bool, row)) > 1}
    # A count of points may stand above the header as well as below it.
    point_line = next((line for line, row in rows.items() if count_numbers(row)), len(lines) + 1)
    rows = {line: row for line, row in rows.items() if line >= point_line}
    point = code[point_line - 1] if rows else ""
    above = list(enumerate(lines[: point_line - 1], 1))[-_SAMPLE_LINES:]
    titles = [(number, line) for number, line in above if not _is_data(code[number - 1])]
    names = find_names(titles, point, delimiter)
    if names is None:
        _check_no_index(rows)
    widest = max(map(filled_width, [names.columns] if names else rows.values()), default=0)
    width = min(len(rows.get(point_line, [])), widest)
    has_decimal_comma = _has_decimal_comma(rows, delimiter)
    return Layout(delimiter, has_decimal_comma, names, width, start + 1, point_line)


def _has_decimal_comma(rows: dict[int, list[str]], delimiter: str) -> bool:
    numbers = [(line, cell) for line, row in rows.items() for cell in row if NUMBER.fullmatch(cell)]
    with_comma = [(line, cell) for line, cell in numbers if "," in cell]
    if len(with_comma) <= sum("." in cell for _, cell in numbers):
        return False
    # Spreadsheets delimit with semicolons where the decimal mark is a comma.
    if delimiter != ";" and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in with_comma):
        line, cell = with_comma[0]
        raise ValueError(
            f"line {line} has {quoted(cell)}, whose comma may mark decimals or thousands: write "
            "decimal points, and no thousands separators"
        )
    return True


def _has_decimals(cell: str) -> bool:
    return "." in cell or "," in cell


def _check_no_index(rows: dict[int, list[str]]) -> None:
    """Rejects column or row indices, which would be mistaken for coordinates."""
    table = list(rows.values())
    if len(table) < 2:
        return
    labels = list(filter(None, table[0]))
    if labels == list(map(str, range(len(labels)))) and sum(map(_has_decimals, table[1])) >= 3:
        raise ValueError(
            f"line {next(iter(rows))} may be a point, or number the columns: put a header such as "
            "x,y,z in its place or above it"
        )
    # Point ids are integers that start anywhere, have gaps and rarely repeat. A position follows.
    columns = [cells for cells in zip(*table, strict=False) if count_numbers(cells)]
    if len(table) < 3 or len(columns) < 4:
        return
    is_numbering = all(map(str.isdecimal, columns[0])) and 2 * len({*columns[0]}) > len(table)
    if is_numbering and all(any(map(_has_decimals, cells)) for cells in columns[1:3]):
        raise ValueError(
            f"its first column, from line {next(iter(rows))}, may be x, or number the points: add "
            "a header that names each column, such as id,x,y,z or id,northing,easting,z"
        )

"""How a text table is written, as its first lines show: delimiter, decimal mark and header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from foveal.io._fields import quoted

MISSING = {"na", "n/a", "#n/a", "null", "none", "-nan(ind)", "nan(ind)"}

_SAMPLE_LINES = 200
_DELIMITERS = ";\t|, "  # In the order of preference
_COMMENT = re.compile(r'[ \t"]*(//|%|#(?!N/A|[A-Z/0]+[!?]))')  # Not a spreadsheet's #DIV/0!
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I)
# Digits in threes, with decimals or another sign that the separator is no decimal mark.
_GROUPED = re.compile(
    r"[+-]?\d{1,3}([,.'\s])\d{3}(\1\d{3})*(?!\1)[.,]\d+"
    r"|[+-]?\d{1,3}(['\xa0\u202f])\d{3}(\3\d{3})*"
)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(r"\([^()]*\)|\[[^][]*\]")
_PREFIX = r"((point|pos|position|coord|field)[ _.]?)?"
_SUFFIX = r"([ _/-]?(m|cm|mm|ft|pos|coord|coordinate))?"
_AXES = {
    "x": re.compile(rf"{_PREFIX}x{_SUFFIX}|points[:_]0|east(ing)?|lon(g|gitude)?"),
    "y": re.compile(rf"{_PREFIX}y{_SUFFIX}|points[:_]1|north(ing)?|lat(itude)?"),
    "z": re.compile(rf"{_PREFIX}z{_SUFFIX}|points[:_]2|elev(ation)?|alt(itude)?|height"),
}


class Layout(NamedTuple):
    delimiter: str
    has_decimal_comma: bool
    names: list[str] | None  # With the position's as x, y and z
    width: int  # Without empty columns at the end
    first_line: int  # That of the first point or count of points, from 1
    point_line: int  # That of the first point


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """The cells of each line. A space stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def plain(cell: str) -> str:
    """The cell without the typography that a number may have."""
    cell = cell.strip().replace("\u2212", "-")
    found = _GROUPED.fullmatch(cell)
    return cell.replace(found[1] or found[3], "") if found else cell


def _cells(line: str, delimiter: str) -> list[str]:
    return list(map(plain, next(split_lines([line], delimiter), [])))


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) or cell.lower() in MISSING for cell in cells)


def _best_delimiter(lines: Sequence[str]) -> str:
    """The first that gives three numbers and leaves no two in one cell, or failing that, most."""

    def merit(delimiter: str) -> tuple[int, bool]:
        rows = [_cells(line, delimiter) for line in lines]
        joined = (cell.split() for row in rows for cell in row)
        is_clean = not any(1 < len(words) == _count_numbers(words) for words in joined)
        return min(max(map(_count_numbers, rows), default=0), 3), is_clean

    return max(_DELIMITERS, key=merit)


def _is_data(line: str) -> bool:
    """A damaged point counts too, so that it is refused and not skipped as a title."""
    cells = list(filter(None, _cells(line, _best_delimiter([line]))))
    numbers = _count_numbers(cells)
    return numbers >= 3 or 2 * numbers > len(cells)


def without_comment(line: str) -> str:
    return "\n" if _COMMENT.match(line) else line.partition(" # ")[0]


def find_layout(lines: Sequence[str]) -> Layout:
    code = list(map(without_comment, lines))
    start = next((index for index, line in enumerate(code) if _is_data(line)), len(lines))
    if any(line.lower().startswith("ncols") for line in lines[:start]):
        raise ValueError("it is a raster in Esri's ASCII grid format, not a list of points")
    sample = [(number, line) for number, line in enumerate(code[start:], start + 1) if line.strip()]
    delimiter = _best_delimiter([line for _, line in sample[:20]])
    rows = {number: _cells(line, delimiter) for number, line in sample[:_SAMPLE_LINES]}
    rows = {number: row for number, row in rows.items() if sum(map(bool, row)) > 1}
    # A count of points may stand above the header as well as below it.
    point_line = next((line for line, row in rows.items() if _count_numbers(row)), len(lines) + 1)
    rows = {line: row for line, row in rows.items() if line >= point_line}
    first = rows.get(point_line, [])
    names = _find_names(lines[: point_line - 1], delimiter, first)
    if names is None:
        _check_no_index(rows)
    width = min(len(first), max(map(filled_width, [names] if names else rows.values()), default=0))
    has_decimal_comma = _has_decimal_comma(rows, delimiter)
    return Layout(delimiter, has_decimal_comma, names, width, start + 1, point_line)


def _has_decimal_comma(rows: dict[int, list[str]], delimiter: str) -> bool:
    numbers = [
        (line, cell) for line, row in rows.items() for cell in row if _NUMBER.fullmatch(cell)
    ]
    with_comma = [(line, cell) for line, cell in numbers if "," in cell]
    if len(with_comma) <= sum("." in cell for _, cell in numbers):
        return False
    # Semicolons are what a decimal comma makes a spreadsheet write.
    if delimiter != ";" and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in with_comma):
        line, cell = with_comma[0]
        raise ValueError(
            f"line {line} has {quoted(cell)}, whose comma may mark decimals or thousands: write "
            "decimal points, and no thousands separators"
        )
    return True


def _with_axes(names: list[str]) -> list[str]:
    """The names, with the position's as x, y and z. Those very letters come before synonyms."""
    names = [name.strip("'\" ").lower() for name in names]
    for axis, pattern in _AXES.items():
        if axis not in names:
            names = [axis if pattern.fullmatch(name) else name for name in names]
    return names


def filled_width(cells: Sequence[str]) -> int:
    """Without the empty cells at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _find_names(above: Sequence[str], delimiter: str, row: list[str]) -> list[str] | None:
    """The names in the last line above the points that has x, y and z."""
    doubt = None
    for number, line in reversed(list(enumerate(above, 1))[-_SAMPLE_LINES:]):
        is_comment = _COMMENT.match(line)
        text = _UNIT.sub("", line)
        if is_comment:  # As in "# Columns: x y z"
            text = re.sub(r'^\s*("?)[#/%]+ *(\w+: )?', r"\1", text)
        readings = [_with_axes(_cells(text, mark)) for mark in delimiter + _DELIMITERS]
        names = next((names for names in readings if {*"xyz"} <= {*names}), None)
        said = f"line {number}, {quoted(line.strip())},"
        if names is None:
            names = readings[0]
            is_as_wide = filled_width(names) == filled_width(row)
            # Three columns can only be the position, unless a name says otherwise.
            is_unclear = filled_width(names) > 3 or {*"xyz"} & {*names}
            if not is_as_wide or is_comment or _is_data(line):
                continue
            if _count_numbers(names[:1]):
                raise ValueError(f"{said} starts like a point, and is none: mend it, or remove it")
            if is_unclear:
                doubt = doubt or said
        elif not row or filled_width(row) <= filled_width(names) <= len(row):
            return names
        elif not is_comment or [name for name in names if name in _AXES] != [*"xyz"]:
            cause = "it is truncated, or " if filled_width(row) < filled_width(names) else ""
            raise ValueError(
                f"{cause}{said} names {filled_width(names)} columns, and the first point has "
                f"{filled_width(row)}"
            )
    if doubt:
        raise ValueError(
            f"{doubt} does not name the columns x, y and z: name them, or start it with # if they "
            "are the first three"
        )
    return None


def _check_no_index(rows: dict[int, list[str]]) -> None:
    """Numbers that label columns or rows would pass for coordinates."""
    table = list(rows.values())
    if len(table) < 2:
        return
    has_decimals = [bool(re.search(r"[.,]", cell)) for cell in table[1]]
    labels = list(filter(None, table[0]))
    if labels == list(map(str, range(len(labels)))) and sum(has_decimals) >= 3:
        raise ValueError(
            f"line {next(iter(rows))} may be a point, or number the columns: put a header such as "
            "x,y,z in its place or above it"
        )
    firsts = [row[0] for row in table]
    is_counting = any(firsts == [str(at + base) for at in range(len(table))] for base in (0, 1))
    if is_counting and len(table) >= 4 and has_decimals[1:4] == [True] * 3:
        raise ValueError(
            f"its first column, from line {next(iter(rows))}, may be x, or number the points: add "
            "a header such as id,x,y,z"
        )

"""Finds the x, y and z columns of a text table from the lines above its points."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from foveal.io._fields import quoted
from foveal.io._table_cells import COMMENT, DELIMITERS, count_numbers, filled_width, split_cells

_UNIT = re.compile(r"\([^()]*\)|\[[^][]*\]")
_AFFIXED = (
    r"(p|(point|pos|position|coord|field|gps)[ _.]?)?({})"
    r"([ _/-]?(m|cm|mm|ft|deg|degrees|pos|coord|coordinate))?"
)
_LONGITUDE = _AFFIXED.format("lon|lng|long|longitude")
# Both in the order of preference. x and y go in pairs, so that an n is northing only beside an e.
_XY_NAMES = [
    ("x", "y"),
    (_AFFIXED.format("x1?"), _AFFIXED.format("y1?")),
    ("points[:_]0", "points[:_]1"),
    ("points_m_xyz[:_]0", "points_m_xyz[:_]1"),
    (_AFFIXED.format("e|east|easting"), _AFFIXED.format("n|north|northing")),
    (_LONGITUDE, _AFFIXED.format("lat|latitude")),
]
_Z_NAMES = [
    "z",
    _AFFIXED.format("z1?"),
    "points[:_]2",
    "points_m_xyz[:_]2",
    _AFFIXED.format("elev|elevation|alt|altitude|height"),
    "h(_m)?",
]
# These words mark a title that happens to have one word per column, as opposed to a header.
_PROSE = re.compile(r"and|at|by|for|from|in|is|of|on|the|with|cloud|data|file|points|.*:|v?[\d.]+")


class Names(NamedTuple):
    columns: list[str]  # The position's columns are renamed to x, y and z
    is_geographic: bool

    @property
    def position(self) -> list[str]:
        return [name for name in self.columns if name in ("x", "y", "z")]


def find_names(above: Sequence[tuple[int, str]], point: str, delimiter: str) -> Names | None:
    """Reads the last line in `above` that names x, y and z. None means the first three columns."""
    row = split_cells(point, delimiter)
    width = filled_width(row)
    ambiguous = None
    for number, line in reversed(above):
        where = f"line {number}, {quoted(line.strip())},"
        is_comment = bool(COMMENT.match(line))
        candidates = _header_candidates(line, delimiter)
        named = [names for names in candidates if len({*names.position}) == 3]
        for names in named:
            count = filled_width(names.columns)
            if not row or width <= count <= len(row):
                return names
            if count + 1 == width and not is_comment and _has_row_name(point, row):
                return names._replace(columns=["", *names.columns])
        if named:
            # Words after x, y and z, or around the only three columns, cannot shift them.
            leads = (names.position if width == 3 else names.columns[:3] for names in named)
            if is_comment and [*"xyz"] in leads:
                continue
            count = filled_width(named[0].columns)
            cause = "it is truncated, or " if width < count and not is_comment else ""
            raise ValueError(
                f"{cause}{where} names {count} columns, and the first point has {width}: give each "
                "column one name, without spaces"
            )
        cells = candidates[0].columns
        if not is_comment and filled_width(cells) == width and count_numbers(cells[:1]):
            raise ValueError(f"{where} starts like a point, but is not one: fix it, or remove it")
        if any(_is_header(names.columns, width, line) for names in candidates):
            ambiguous = ambiguous or where
    if ambiguous:
        raise ValueError(
            f"{ambiguous} does not name the columns x, y and z: name them so, or remove the line "
            "if they are the first three"
        )
    return None


def _header_candidates(line: str, delimiter: str) -> list[Names]:
    """A header need not have the points' delimiter, and may follow a label: "# Columns: x y z"."""
    text = re.sub(r'^\s*("?)[#/%]+ *', r"\1", _UNIT.sub("", line))
    texts = [part for part in (text.partition(": ")[2], text) if part] or [text]
    marks = dict.fromkeys(delimiter + DELIMITERS)
    return [_with_axes(split_cells(part, mark)) for part in texts for mark in marks]


def _with_axes(cells: list[str]) -> Names:
    names = [cell.strip("'\" ").lower() for cell in cells]

    def has(pattern: str) -> bool:
        return any(map(re.compile(pattern).fullmatch, names))

    x, y = next((pair for pair in _XY_NAMES if all(map(has, pair))), ("x", "y"))
    for axis, pattern in zip("xyz", (x, y, next(filter(has, _Z_NAMES), "z")), strict=True):
        matches = re.compile(pattern).fullmatch
        names = [axis if matches(name) else name for name in names]
    return Names(names, x == _LONGITUDE)


def _has_row_name(point: str, row: list[str]) -> bool:
    """R quotes a row's name, unlike its numbers, and gives it no cell in the header."""
    return point.startswith('"') and point.count('"') < 2 * len(row)


def _is_header(cells: list[str], width: int, line: str) -> bool:
    if filled_width(cells) != width or not any(map(str.isalpha, "".join(cells))):
        return False
    is_words = set(DELIMITERS) & set(line.strip()) == {" "}
    return not (is_words and any(map(_PROSE.fullmatch, cells)))

"""The cells in a line of a text table."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

MISSING = {"na", "n/a", "#n/a", "null", "none", "-nan(ind)", "nan(ind)"}
DELIMITERS = ";\t|, "  # In the order of preference
COMMENT = re.compile(r'[ \t"]*(//|%|#(?!N/A|[A-Z/0]+[!?]))')  # Not a spreadsheet's #DIV/0!
NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I)
# Digits grouped in threes, where the separator cannot be a decimal mark.
_GROUPED = re.compile(
    r"[+-]?\d{1,3}([,.'\s])\d{3}(\1\d{3})*(?!\1)[.,]\d+"
    r"|[+-]?\d{1,3}(['\xa0\u202f])\d{3}(\3\d{3})*"
)


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """The cells of each line. A space stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def plain(cell: str) -> str:
    """The cell without thousands separators, and with an ASCII minus sign."""
    cell = cell.strip().replace("\u2212", "-")
    found = _GROUPED.fullmatch(cell)
    return cell.replace(found[1] or found[3], "") if found else cell


def split_cells(line: str, delimiter: str) -> list[str]:
    return list(map(plain, next(split_lines([line], delimiter), [])))


def count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING for cell in cells)


def without_comment(line: str) -> str:
    return "\n" if COMMENT.match(line) else line.partition(" # ")[0]


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)

"""Parses the body of an ASCII PLY or PCD file."""

import io
import re
from array import array
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.io._fields import Array, float32_suffices, quoted
from foveal.io._header import Header

_MAX_TEXT_BYTES = 1 << 30
_TAIL_BYTES = 1 << 13  # Enough lines at the end of a file to show how they are formatted.
_WINDOWS_NAN = re.compile(r"[+-]?(nan\(\w*\)|1\.#(QNAN|SNAN|IND)0*)", re.IGNORECASE)
_UNFINISHED = re.compile(rb"[0-9][,;|]$|[0-9][,;| \t]-$")
_DECIMALS = re.compile(rb"[0-9]\.([0-9]+)$|[ \t;]-?[0-9]+,([0-9]+)$")


class Body(NamedTuple):
    """What follows the header of an ASCII file."""

    numbers: Array
    widths: Array  # The count of numbers on each line
    first_line: int
    has_last_line_end: bool

    def check_rows(self, first_row: int, count: int, width: int) -> None:
        """Checks that `count` non-blank lines, from `first_row` on, have `width` numbers each."""
        lines = np.flatnonzero(self.widths)
        rows = lines[first_row : first_row + count]
        if (wrong := rows[self.widths[rows] != width]).size:
            found = self.widths[wrong[0]]
            cause = "it is truncated: " if wrong[0] == lines[-1] and found < width else ""
            raise ValueError(
                f"{cause}its header says {width} columns, and line {self.first_line + wrong[0]} "
                f"has {found}"
            )


def check_text_size(path: Path) -> None:
    if (size := path.stat().st_size) > _MAX_TEXT_BYTES:
        raise ValueError(
            f"a text file must have at most {_MAX_TEXT_BYTES >> 30} GiB, got {size:,} bytes: "
            "store it as binary"
        )


def read_body(path: Path, header: Header, min_numbers: int) -> Body:
    check_text_size(path)
    if 2 * min_numbers - 1 > (size := path.stat().st_size - header.size):
        raise ValueError(
            f"it is truncated: its header says {min_numbers:,} numbers, and {size:,} bytes follow"
        )
    check_last_line(path)
    numbers, widths = array("d"), array("i")
    with path.open("rb") as binary, io.TextIOWrapper(binary, "latin-1") as file:
        binary.seek(header.size)
        line = ""
        for number, line in enumerate(file, header.line_count + 1):
            try:
                row = list(map(float, line.split()))
            except ValueError:
                row = _parse_unusual_line(line, number)
            numbers.fromlist(row)
            widths.append(len(row))
    return Body(np.asarray(numbers), np.asarray(widths), header.line_count + 1, line.endswith("\n"))


def _parse_unusual_line(line: str, number: int) -> list[float]:
    row = []
    for word in line.rstrip("\0\x1a\n").split():  # Padding, and DOS's end of file
        if word.startswith("#"):
            break
        try:
            row.append(np.nan if _WINDOWS_NAN.fullmatch(word) else float(word))
        except ValueError:
            cause = "damaged" if line.endswith("\n") else "truncated or damaged"
            hint = ": the format has decimal points and no commas" if "," in word else ""
            raise ValueError(
                f"it is {cause}: line {number} has {quoted(word)}, which is not a number{hint}"
            ) from None
    return row


def check_last_line(path: Path) -> None:
    """Rejects an unterminated last line that looks cut short, compared with the lines before it."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = file.read()
    *before, last = re.split(rb"[\r\n]+", tail)
    if before and _UNFINISHED.search(last) and not any(map(_UNFINISHED.search, before[-100:])):
        raise ValueError(f"it is truncated: it ends in {quoted(last[-20:].decode('latin-1'))}")
    if not re.search(rb"[0-9][.,]?$", last[-2:]):
        return
    fractions = list(takewhile(bool, map(_last_decimals, reversed(before))))
    # Only a fixed format writes a zero such as the last of 1.50.
    is_fixed = len(set(map(len, fractions))) == 1 and any(f[1:].endswith(b"0") for f in fractions)
    if is_fixed and len(_last_decimals(last)) < len(fractions[0]):
        raise ValueError(
            f"it is truncated: its last number lacks some of the {len(fractions[0])} decimals that "
            "the lines before have. If it is complete, end its last line"
        )


def _last_decimals(line: bytes) -> bytes:
    found = _DECIMALS.search(line)
    return found[1] or found[2] if found else b""


def with_declared_types(
    blocks: Sequence[Array], types: Sequence[np.dtype[np.generic]]
) -> list[Array]:
    """Rounds the fields that a header calls float32, unless their text has more precision."""
    declared = {index for index, dtype in enumerate(types) if dtype == np.float32}
    with np.errstate(all="ignore"):
        printed = {index for index in declared if _is_printed_float32(blocks[index])}
        if all(float32_suffices(blocks[index]) for index in declared - printed):
            return [b.astype(np.float32) if at in printed else b for at, b in enumerate(blocks)]
    return list(blocks)


def _is_printed_float32(values: Array) -> bool:
    """Whether the nearest float32 of each, printed with 6 to 9 digits, gives it back."""
    values = values[np.isfinite(values) & (values != 0)]
    first_digit = 10 ** np.floor(np.log10(np.abs(values)))
    exact, rounded = values / first_digit, values.astype(np.float32) / first_digit
    is_printed = np.zeros(values.shape, bool)
    for scale in (1e5, 1e6, 1e7, 1e8):
        has_no_more_digits = np.abs(np.rint(exact * scale) - exact * scale) < 1e-6
        is_printed |= has_no_more_digits & (np.abs(rounded - exact) * scale < 0.5 + 1e-6)
    return bool(is_printed.all())

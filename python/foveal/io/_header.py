"""The text header that PLY and PCD files start with."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from foveal.io._fields import quoted

MAX_HEADER_BYTES = 1 << 20


class Header(NamedTuple):
    lines: list[list[str]]  # The words of each line that is not blank
    line_count: int
    size: int  # in bytes


def read_header(path: Path, last_line: bytes) -> Header | None:
    """The header up to the line that matches that pattern, or None if no line does."""
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    # Where lines end in CR alone, an LF after the last one is the first byte of the data.
    line_end = rb"\r" if re.match(rb"[^\r\n]*\r[^\r\n]", start) else rb"\r*\n|\r"
    found = re.search(rb"(?i)[\r\n][ \t]*%b[ \t]*(?:%b|\n|\Z)" % (last_line, line_end), start)
    if found is None:
        return None
    lines = start[: found.end()].removeprefix(codecs.BOM_UTF8).splitlines()
    words = [[word.decode(errors="replace") for word in line.split()] for line in lines]
    return Header([line for line in words if line], len(lines), found.end())


def parse_count(word: str, what: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,30}", word):
        raise ValueError(f"its {what} must be a whole number, got {quoted(word)}")
    return int(word)

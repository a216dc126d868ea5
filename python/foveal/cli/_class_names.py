"""Class names, from a file or from a model's metadata."""

import re
from pathlib import Path
from typing import Any

from foveal._files import read_small

# What lists of names look like in JSON, in YAML and with a column of indices.
_STRUCTURE = re.compile(r"\s*[\[{]\s*($|[\"'])|names:")
_INDEXED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")


def _without_indices(lines: list[str]) -> list[str]:
    """Strips the indices from lines like "0: cat", "1: dog"."""
    matches = [match for line in lines if (match := _INDEXED.fullmatch(line))]
    is_indexed = [match[1] for match in matches] == [str(i) for i in range(len(lines))]
    return [match[2] for match in matches] if is_indexed else lines


def read_names(path: Path) -> list[str]:
    try:
        text = read_small(path).decode("utf-8-sig")
    except ValueError as error:
        raise ValueError(f"--names {path} must be text saved as UTF-8: {error}") from error
    if "\0" in text:
        raise ValueError(f"--names {path} must be text saved as UTF-8, and has zero bytes")
    lines = [name for line in re.split("[\r\n]", text) if (name := line.strip())]
    if not lines or any(map(_STRUCTURE.match, lines)):
        found = "looks like JSON or YAML" if lines else "is empty"
        raise ValueError(f"--names {path} must have a class name on each line, and {found}")
    return _without_indices(lines)


def names_in_metadata(names: Any) -> list[str]:
    """Exporters write a list, or a dictionary keyed by index."""
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        if by_index.keys() != set(map(str, range(len(by_index)))):
            raise ValueError("the model's class names are not numbered 0, 1, 2... Pass --names")
        names = [by_index[str(index)] for index in range(len(by_index))]
    return list(map(str, names)) if isinstance(names, (list, tuple)) else []

"""Class names, from a file or from a model's metadata, and the classes that a user chooses."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveal._files import read_small

# What lists of names look like in JSON, in YAML and with a column of indices.
_STRUCTURE = re.compile(r"\s*[\[{]\s*($|[\"'])|names:")
_INDEXED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_MAX_LISTED = 80  # Names in an error message.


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


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _classes_called(word: str, names: Sequence[str], count: int) -> list[int]:
    """A name comes before a number or a list, since a class may be called "7" or "nut, hex"."""
    for spelling in (str, _folded):
        if found := [i for i, name in enumerate(names) if spelling(name) == spelling(word)]:
            return found
    if "," in word and (parts := [part.strip() for part in word.split(",") if part.strip()]):
        return chosen_classes(parts, names, count)
    if re.fullmatch("-?[0-9]{1,18}", word):
        if not 0 <= int(word) < count:
            raise ValueError(f"--classes takes numbers from 0 to {count - 1}, got {word}")
        return [int(word)]
    by_spelling = {_folded(name): name for name in names}
    near = difflib.get_close_matches(_folded(word), by_spelling)
    near += [name for name in by_spelling if _folded(word) in name.split() and name not in near]
    if not names:
        advice = "Its classes have no names: give numbers, or pass --names"
    elif near:
        advice = f"Did you mean {' or '.join(repr(by_spelling[name]) for name in near[:5])}?"
    else:
        advice = f"It has {', '.join(names[:_MAX_LISTED])}{', ...' * (len(names) > _MAX_LISTED)}"
    raise ValueError(f"--classes: the model has no class {word!r}. {advice}")


def chosen_classes(words: Sequence[str], names: Sequence[str], count: int) -> list[int]:
    """The indices that the values of `--classes` stand for, in a model with `count` classes."""
    return sorted({index for word in words for index in _classes_called(word, names, count)})

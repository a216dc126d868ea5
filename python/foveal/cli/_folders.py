"""Finding photos, and naming their pictures."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from foveal.cli._output import DRAWN_SUFFIX

# Pillow cannot read all of these, and a photo that it cannot read should be reported, not skipped.
_LISTED = "avif bmp gif heic heif hif jfif jp2 jpe jpeg jpg jxl pbm pgm png pnm ppm tif tiff webp"
_SUFFIXES = {f".{suffix}" for suffix in _LISTED.split()}


class Photo(NamedTuple):
    path: Path
    #: Where its drawn picture goes, inside the output folder.
    drawn: Path


def _is_special(path: Path) -> bool:
    """Whether it is a FIFO, a socket or a device. A broken link is a photo that is missing."""
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113


def _in_folder(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            is_photo = Path(name).suffix.lower() in _SUFFIXES and not name.startswith(".")
            path = Path(parent, name)
            if is_photo and not name.endswith(DRAWN_SUFFIX) and not _is_special(path):
                yield path


def find_photos(
    given: Sequence[Path], output: Path, on_error: Callable[[OSError], None]
) -> list[Photo]:
    """Lists each photo once, with an output path that collides with no input or other output."""

    def identity(path: Path) -> str:
        return os.path.realpath(path).casefold()  # Some file systems ignore case.

    found: dict[str, tuple[Path, Path]] = {}
    for item in given:
        root, paths = (item, _in_folder(item, on_error)) if item.is_dir() else (item.parent, [item])
        for path in paths:
            found.setdefault(os.path.realpath(path), (path, path.relative_to(root)))

    taken = {identity(path) for path, _ in found.values()}
    repeats: dict[Path, int] = {}
    photos = []
    for path, relative in found.values():
        # Leaves space for a number, a date and the suffix within a file name's 255 bytes.
        stem = os.fsencode(relative.stem)[:200].decode(errors="ignore")
        first = drawn = output / relative.parent / f"{stem}{DRAWN_SUFFIX}"
        while identity(drawn) in taken:
            repeats[first] = repeats.get(first, 1) + 1
            drawn = first.with_name(f"{stem}-{repeats[first]}{DRAWN_SUFFIX}")
        taken.add(identity(drawn))
        photos.append(Photo(path, drawn))
    return photos

"""Finding, reading and drawing on photos."""

import colorsys
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, UnidentifiedImageError

from foveal.cli._coco import name_of
from foveal.yolo import Detections

DRAWN_SUFFIX = ".detected.jpg"
_MOST_PIXELS = 1 << 28  # Pillow's own limit would refuse the 200 million of some phones.

# Pillow cannot read all of these, and a photo that it cannot read should be named, not passed over.
_LISTED = "avif bmp gif heic heif jfif jp2 jpe jpeg jpg jxl pbm pgm png pnm ppm tif tiff webp"
_SUFFIXES = {f".{suffix}" for suffix in _LISTED.split()}


@dataclass(frozen=True)
class Photo:
    path: Path
    #: Where its drawn picture goes, inside the output folder.
    drawn: Path


def _in_folder(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            is_photo = Path(name).suffix.lower() in _SUFFIXES and not name.startswith(".")
            if is_photo and not name.endswith(DRAWN_SUFFIX):
                yield Path(parent, name)


def find_photos(
    given: Sequence[Path], output: Path, on_error: Callable[[OSError], None]
) -> list[Photo]:
    """Each photo once. No picture is to be drawn over a photo or over another picture."""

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
        # Room for the suffix within the 255 bytes of a file's name.
        stem = os.fsencode(relative.stem)[:200].decode(errors="ignore")
        first = drawn = output / relative.parent / f"{stem}{DRAWN_SUFFIX}"
        while identity(drawn) in taken:
            repeats[first] = repeats.get(first, 1) + 1
            drawn = first.with_name(f"{stem}-{repeats[first]}{DRAWN_SUFFIX}")
        taken.add(identity(drawn))
        photos.append(Photo(path, drawn))
    return photos


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images, which turns them white."""
    levels = np.nan_to_num(np.asarray(image, np.float32))
    peak = float(levels.max())
    white = 65535 if image.mode.startswith("I;16") or peak > 255 else 255 if peak > 1 else 1
    return Image.fromarray(np.rint(np.clip(levels / white, 0, 1) * 255).astype(np.uint8))


def _upright(path: Path) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = _MOST_PIXELS // 2  # Pillow warns above this, and refuses above twice.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with path.open("rb") as file:
                image = Image.open(file)
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise ValueError(f"a photo must have at most {_MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ValueError("it is in no format that Pillow reads") from None
    return image


def read_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, in RGB, and on white where it is transparent."""
    image = _upright(path)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def draw(image: Image.Image, found: Detections, names: Sequence[str]) -> None:
    """Draws the boxes and their labels, the best on top."""
    pen = ImageDraw.Draw(image)
    thickness = max(2, round(min(max(image.size), 4 * min(image.size)) / 400))
    font = ImageFont.load_default(6 * thickness)
    for i in reversed(range(len(found))):
        label = int(found.classes[i])
        # Steps of the golden ratio keep the hues of nearby classes apart.
        red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))
        (x1, x2), (y1, y2) = (sorted(found.boxes[i, axis::2].tolist()) for axis in (0, 1))
        pen.rectangle((x1, y1, x2, y2), outline=(red, green, blue), width=thickness)
        text = f"{name_of(label, names)} {found.scores[i]:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        x, y = max(min(x1, image.width - width - 4), 0), max(y1 - height - 2, 0)
        pen.rectangle((x, y, x + width + 4, y + height + 2), fill=(red, green, blue))
        pen.text((x + 2, y), text, "black", font)

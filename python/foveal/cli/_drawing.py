"""Pictures of photos with their boxes and labels."""

import colorsys
import io
import math
import unicodedata
from collections.abc import Sequence

from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from foveal.cli._coco import name_of
from foveal.cli._fonts import default_font, font_for, has_glyphs, resized
from foveal.cli._text import printable
from foveal.yolo import Detections

_MAX_NAME_LENGTH = 40
_MAX_ENLARGED_SIDE = 2048
_MAX_JPEG_SIDE = 65500
_PADDING = 2  # Pixels around a label's text.


def _line_width(size: tuple[int, int]) -> int:
    """In proportion to the picture, so that it looks the same when it fills a screen."""
    return max(2, round(min(max(size), 4 * min(size)) / 400))


def _colour(label: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep the hues of nearby classes apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))


class Painter:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._default_font = default_font()
        self._titles: dict[int, tuple[str, FreeTypeFont]] = {}
        #: The names that no installed font has the glyphs for.
        self.undrawable: list[str] = []

    def _title(self, label: int) -> tuple[str, FreeTypeFont]:
        """What to write for a class, and in which font."""
        if label not in self._titles:
            name = unicodedata.normalize("NFC", printable(name_of(label, self._names)))
            if len(name) > _MAX_NAME_LENGTH:
                name = f"{name[:_MAX_NAME_LENGTH]}..."
            if (font := font_for(f"{name}.0123456789")) is None:
                self.undrawable.append(name)
                font = self._default_font
                rest = "".join(letter for letter in name if has_glyphs(font, letter))
                name = " ".join(["class", str(label), *rest.split()])
            self._titles[label] = name, font
        return self._titles[label]

    def _labels(self, found: Detections, size: tuple[int, int]) -> list[tuple[str, FreeTypeFont]]:
        titles = map(self._title, found.classes.tolist())
        return [
            (f"{name} {score:.2f}", resized(font, 6 * _line_width(size) + 1))
            for (name, font), score in zip(titles, found.scores.tolist(), strict=True)
        ]

    def _scale(self, found: Detections, size: tuple[int, int]) -> float:
        """1, unless a photo is too small for its labels or too long for JPEG."""
        wanted = 1
        for text, font in self._labels(found, size):
            _, _, width, height = font.getbbox(text)
            wanted = max(wanted, math.ceil(width / size[0]), math.ceil(2 * height / size[1]))
        return min(wanted, max(1, _MAX_ENLARGED_SIDE // max(size)), _MAX_JPEG_SIDE / max(size))

    def picture(self, photo: Image.Image, found: Detections) -> bytes:
        """A JPEG file, with the best boxes on top. It may draw on `photo` itself."""
        image, scale = photo, self._scale(found, photo.size)
        if scale != 1:
            width, height = (max(1, round(side * scale)) for side in photo.size)
            image = photo.resize((width, height))
        pen = ImageDraw.Draw(image)
        boxes = [
            (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
            for x1, y1, x2, y2 in (found.boxes * scale).tolist()
        ]
        colours = map(_colour, found.classes.tolist())
        objects = list(zip(boxes, colours, self._labels(found, image.size), strict=True))[::-1]
        for box, colour, _ in objects:
            pen.rectangle(box, outline=colour, width=_line_width(image.size))
        for box, colour, (text, font) in objects:  # After all lines, so that none crosses a label.
            _, top, right, bottom = font.getbbox(text)
            label_width, label_height = right + 2 * _PADDING, bottom - top + 2 * _PADDING
            x, y = max(min(box[0], image.width - label_width), 0), max(box[1] - label_height, 0)
            pen.rectangle((x, y, x + label_width, y + label_height), fill=colour)
            pen.text((round(x) + _PADDING, round(y) + _PADDING - top), text, "black", font)
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return file.getvalue()

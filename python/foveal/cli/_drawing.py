"""Pictures of photos with their objects and labels."""

import colorsys
import io
import math
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from PIL.ImageFont import FreeTypeFont

from foveal.cli._coco import name_of
from foveal.cli._fonts import default_font, font_for, has_glyphs, resized
from foveal.cli._shapes import Colour, draw_keypoints, draw_mask, draw_rotated_box, smooth_pen
from foveal.cli._text import printable
from foveal.yolo import Detections

_MAX_NAME_LENGTH = 40
_MAX_ENLARGED_SIDE = 2048
_MAX_JPEG_SIDE = 65500
_PADDING = 2  # Pixels around a label's text.


def _line_width(size: tuple[int, int]) -> int:
    """In proportion to the picture, so that it looks the same when it fills a screen."""
    return max(2, round(min(max(size), 4 * min(size)) / 400))


def _colour(label: int) -> Colour:
    # Steps of the golden ratio keep the hues of nearby classes apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))


def _tag(text: str, font: FreeTypeFont, colour: Colour) -> Image.Image:
    _, top, right, bottom = map(round, font.getbbox(text))
    tag = Image.new("RGBA", (right + 2 * _PADDING + 1, bottom - top + 2 * _PADDING + 1), colour)
    ImageDraw.Draw(tag).text((_PADDING, _PADDING - top), text, "black", font)
    return tag


def _paste_inside(image: Image.Image, tag: Image.Image, x: float, y: float) -> None:
    x, y = max(min(x, image.width - tag.width), 0), max(min(y, image.height - tag.height), 0)
    image.paste(tag, (int(x), int(y)), tag)


def _label_rotated(image: Image.Image, tag: Image.Image, *box: float) -> None:
    """Lays the tag on the side that faces most nearly up, from its left end."""
    x, y, width, height, angle = box
    quarter_turns = round(angle / (math.pi / 2))
    angle -= quarter_turns * math.pi / 2
    if quarter_turns % 2:
        width, height = height, width
    along, across = (tag.width - abs(width)) / 2, -(tag.height + abs(height)) / 2
    x += along * math.cos(angle) - across * math.sin(angle)
    y += along * math.sin(angle) + across * math.cos(angle)
    # A transparent margin gives the turned tag smooth edges.
    tag = ImageOps.expand(tag, 1).rotate(-math.degrees(angle), Image.Resampling.BICUBIC, True)
    _paste_inside(image, tag, x - (tag.width - 1) / 2, y - (tag.height - 1) / 2)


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
        """A JPEG file, with the best objects on top. It may draw on `photo` itself."""
        colours = [_colour(label) for label in found.classes.tolist()]
        worst_first = range(len(found))[::-1]
        if (masks := found.masks) is not None:
            outline = _line_width(photo.size) // 2
            for i, window in zip(worst_first, masks.windows[::-1], strict=True):
                draw_mask(photo, masks.crop(i), window[:2], colours[i], outline)

        image, scale = photo, self._scale(found, photo.size)
        if scale != 1:
            width, height = (max(1, round(side * scale)) for side in photo.size)
            image = photo.resize((width, height))
        line_width = _line_width(image.size)
        labels = self._labels(found, image.size)
        # Labels come after all lines, so that none crosses a label.
        if found.rotated_boxes is not None:
            rotated = found.rotated_boxes * [scale, scale, scale, scale, 1]
            with smooth_pen(image) as pen:
                for i in worst_first:
                    draw_rotated_box(pen, rotated[i], colours[i], line_width)
            for i in worst_first:
                _label_rotated(image, _tag(*labels[i], colours[i]), *rotated[i].tolist())
        else:
            boxes = np.sort(found.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4) * scale
            for i in worst_first:
                ImageDraw.Draw(image).rectangle(boxes[i].tolist(), None, colours[i], line_width)
            if found.keypoints is not None:
                keypoints = found.keypoints * [scale, scale, 1][: found.keypoints.shape[2]]
                # Thinner for distant people, whom the dots would hide.
                widths = np.clip((boxes[:, 2:] - boxes[:, :2]).max(axis=1) / 60, 1, line_width)
                with smooth_pen(image) as pen:
                    for i in worst_first:
                        draw_keypoints(pen, keypoints[i], colours[i], widths[i])
            for i in worst_first:
                tag = _tag(*labels[i], colours[i])
                _paste_inside(image, tag, boxes[i, 0], boxes[i, 1] - tag.height + 1)
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return file.getvalue()

"""Draws masks, skeletons and rotated boxes."""

import contextlib
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

import foveal as fv
from foveal._types import Array
from foveal.cli import _coco

Colour = tuple[int, ...]

_MASK_OPACITY = 105  # Of 255.
_MIN_CONFIDENCE = 0.5  # Of a keypoint that counts as seen.
_MAX_COORDINATE = 1 << 20  # Pillow rounds coordinates to 32-bit integers.
_MAX_SUPERSAMPLED_SIDE = 2560  # The lines of larger pictures are wide enough to look smooth.

# Across the body, on its left and on its right.
_COCO_LIMBS: dict[Colour, list[tuple[int, int]]] = {
    (255, 235, 90): [(5, 6), (11, 12)],
    (70, 215, 255): [(0, 1), (1, 3), (3, 5), (5, 7), (7, 9), (5, 11), (11, 13), (13, 15)],
    (255, 150, 50): [(0, 2), (2, 4), (4, 6), (6, 8), (8, 10), (6, 12), (12, 14), (14, 16)],
}


def _eroded(mask: Array, steps: int) -> Array:
    """Without the pixels that are `steps` or fewer from the outside, along a row or a column."""
    padded, (height, width) = np.pad(mask, steps), mask.shape
    inside = mask.copy()
    for shift in (0, 2 * steps):
        inside &= padded[shift : shift + height, steps:-steps]
        inside &= padded[steps:-steps, shift : shift + width]
    return inside


def draw_mask(image: Image.Image, mask: Array, corner: Array, colour: Colour, width: int) -> None:
    """Tints a window of the image. An opaque outline keeps neighbours of one class apart."""
    if mask.size:
        opacity = mask * np.uint8(255) - _eroded(mask, width) * np.uint8(255 - _MASK_OPACITY)
        image.paste(colour, tuple(corner.tolist()), Image.fromarray(opacity))


class Pen:
    """Takes the picture's coordinates, and draws on a layer that is `zoom` times as large."""

    def __init__(self, layer: Image.Image, zoom: int) -> None:
        self._draw = ImageDraw.Draw(layer)
        self._zoom = zoom

    def _on_layer(self, points: Array) -> list[tuple[float, float]]:
        points = np.clip(points, -_MAX_COORDINATE, _MAX_COORDINATE) * self._zoom
        return [(x, y) for x, y in points.tolist()]

    def line(self, points: Array, colour: Colour, width: float) -> None:
        self._draw.line(self._on_layer(points), colour, round(width * self._zoom))

    def dots(self, points: Array, colour: Colour, diameter: float) -> None:
        radius = (diameter * self._zoom - 1) / 2  # Pillow includes both ends.
        for x, y in self._on_layer(points):
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)


@contextlib.contextmanager
def smooth_pen(image: Image.Image) -> Iterator[Pen]:
    """Pillow does not antialias lines, so they are drawn enlarged and then reduced."""
    zoom = min(3, _MAX_SUPERSAMPLED_SIDE // max(image.size))
    if zoom < 2:
        yield Pen(image, 1)
        return
    layer = Image.new("RGBA", (image.width * zoom, image.height * zoom))
    yield Pen(layer, zoom)
    layer = layer.reduce(zoom)
    image.paste(layer, mask=layer)


def draw_rotated_box(pen: Pen, box: Array, colour: Colour, width: int) -> None:
    corners = fv.rotated.corners(box)
    pen.line(corners[[0, 1, 2, 3, 0]], colour, width)
    pen.dots(corners, colour, width)  # Fills the joints.


def draw_keypoints(pen: Pen, keypoints: Array, colour: Colour, width: float) -> None:
    """`keypoints` are [P, 2], or [P, 3] with a confidence."""
    points = keypoints[:, :2]
    seen = np.isfinite(points).all(axis=1) & (keypoints[:, 2:] >= _MIN_CONFIDENCE).all(axis=1)
    if len(points) == _coco.KEYPOINTS:
        for side, limbs in _COCO_LIMBS.items():
            for limb in map(list, limbs):
                if seen[limb].all():
                    pen.line(points[limb], side, width)
    pen.dots(points[seen], (255, 255, 255), 3 * width)
    pen.dots(points[seen], colour, 2 * width)

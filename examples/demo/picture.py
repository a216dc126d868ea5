"""Lays the demo's results out in one picture."""

from math import isqrt
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

PANEL = (560, 378)
MARGIN, TITLE = 12, 28
PAPER, INK, MARK = (24, 26, 31), (232, 232, 232), (255, 214, 10)


def image_of(pixels: Any) -> Image.Image:
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


def detections(photo: Any, boxes: Any, labels: list[str]) -> Image.Image:
    image = image_of(photo)
    pen = ImageDraw.Draw(image, "RGBA")
    font = ImageFont.load_default(20)
    for box, label in zip(boxes.tolist(), labels, strict=True):
        corner = (box[0] + 5, box[1] + 3)
        pen.rectangle(pen.textbbox(corner, label, font), fill=(0, 0, 0, 170))
        pen.rectangle(box, outline=MARK, width=3)
        pen.text(corner, label, MARK, font)
    return image


def crops(batch: Any) -> Image.Image:
    return image_of(np.hstack([crop.transpose(1, 2, 0) for crop in batch]))


def patches(sequence: Any) -> Image.Image:
    """One box's sequence, set out in reading order with gaps."""
    across, side = isqrt(len(sequence)), isqrt(sequence.shape[1] // 3)
    tiles = sequence.reshape(across, across, 3, side, side).transpose(0, 3, 1, 4, 2)
    spaced = np.pad(tiles, [(0, 0), (1, 1), (0, 0), (1, 1), (0, 0)])
    return image_of(spaced.reshape(across * (side + 2), -1, 3))


def gradient(photo: Any, d_image: Any) -> Image.Image:
    strength = d_image[0, 0] / d_image.max()
    return image_of(photo * (0.12 + 0.88 * strength[..., None] ** 0.25))


def voxels(tensor: Any) -> Image.Image:
    """Seen from the left and above, far voxels first."""
    _, ahead, down, right = tensor.coords.T
    row = np.rint(0.94 * down - 0.34 * ahead).astype(int)
    column = np.rint(0.94 * right - 0.34 * ahead).astype(int)
    canvas = np.full((np.ptp(row) + 1, np.ptp(column) + 1, 3), PAPER, np.float32)
    order = np.argsort(-ahead, kind="stable")
    canvas[(row - row.min())[order], (column - column.min())[order]] = tensor.values[order, 3:]
    return image_of(canvas)


def sheet_of(panels: dict[str, Image.Image]) -> Image.Image:
    cell = (PANEL[0] + MARGIN, PANEL[1] + TITLE + MARGIN)
    sheet = Image.new("RGB", (3 * cell[0] + MARGIN, 2 * cell[1] + MARGIN), PAPER)
    for index, (title, panel) in enumerate(panels.items()):
        left, top = MARGIN + index % 3 * cell[0], MARGIN + index // 3 * cell[1]
        ImageDraw.Draw(sheet).text((left, top), title, INK, ImageFont.load_default(18))
        shrinks = panel.width > PANEL[0]
        method = Image.Resampling.LANCZOS if shrinks else Image.Resampling.NEAREST
        sheet.paste(ImageOps.pad(panel, PANEL, method, PAPER), (left, top + TITLE))
    return sheet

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


def tinted(photo: Any, mask: Any) -> Image.Image:
    return image_of(np.where(mask[..., None], 0.55 * photo + 0.45 * np.array(MARK), 0.5 * photo))


def outline(image: Image.Image, polygons: Any, colour: tuple[int, ...], width: int) -> Image.Image:
    """Draws closed lines [K, corners, 2]."""
    pen = ImageDraw.Draw(image, "RGBA")
    for corners in polygons.tolist():
        pen.line([*map(tuple, corners + corners[:2])], colour, width, "curve")
    return image


def cells(photo: Any, owners: Any, centres: Any) -> Image.Image:
    """Each pixel in the colour of its owner, one of `centres` [K, 2], or dark for -1."""
    colours = np.random.default_rng(0).uniform(40, 255, (len(centres) + 1, 3))
    colours[-1] = 0
    image = image_of(0.55 * colours[owners] + 0.45 * photo.mean(axis=2, keepdims=True))
    pen = ImageDraw.Draw(image)
    for x, y in centres.tolist():
        pen.ellipse((x - 5, y - 5, x + 5, y + 5), "white", "black", 2)
    return image


def cloud(places: Any, colours: Any, edges: Any) -> Image.Image:
    """Points [P, 3], with z up, and the lines [K, corners, 3], seen from the left and above."""
    camera = 215 * np.array([[0.94, -0.34, 0], [-0.2, -0.54, -0.82], [0.28, 0.77, -0.57]]).T
    seen, lines = places @ camera, edges @ camera[:, :2]
    corner = lines.mean(axis=(0, 1)) - np.divide(PANEL, 2)
    order = np.argsort(-seen[:, 2])
    pixels = np.rint(seen[order, :2] - corner).astype(int)
    is_visible = ((pixels >= 0) & (pixels < PANEL)).all(axis=1)
    canvas = np.full((PANEL[1], PANEL[0], 3), PAPER, np.float32)
    canvas[pixels[is_visible, 1], pixels[is_visible, 0]] = colours[order[is_visible]]
    return outline(image_of(canvas), lines - corner, MARK, 2)


def sheet_of(panels: dict[str, Image.Image]) -> Image.Image:
    cell = (PANEL[0] + MARGIN, PANEL[1] + TITLE + MARGIN)
    sheet = Image.new("RGB", (3 * cell[0] + MARGIN, len(panels) // 3 * cell[1] + MARGIN), PAPER)
    for index, (title, panel) in enumerate(panels.items()):
        left, top = MARGIN + index % 3 * cell[0], MARGIN + index // 3 * cell[1]
        ImageDraw.Draw(sheet).text((left, top), title, INK, ImageFont.load_default(18))
        shrinks = panel.width > PANEL[0]
        method = Image.Resampling.LANCZOS if shrinks else Image.Resampling.NEAREST
        sheet.paste(ImageOps.pad(panel, PANEL, method, PAPER), (left, top + TITLE))
    return sheet

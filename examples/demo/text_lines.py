"""Rotated boxes and text lines, on a synthetic page."""

from typing import Any

import numpy as np
import picture
from PIL import Image, ImageDraw, ImageFont
from stopwatch import step

import foveal as fv

SIZE, FONT_SIZE = (1120, 756), 54
#: Each line's text, centre and angle.
LINES = [
    ("Rotated boxes", 290, 130, -0.25),
    ("may have any angle", 760, 200, 0.3),
    ("Lines are found", 240, 440, -0.7),
    ("and cut out upright", 740, 460, 0.1),
    ("for a recogniser", 640, 650, -0.12),
]
CANDIDATES = 40  # For each line.
FAINT, STRONG = (30, 90, 220, 70), (220, 40, 40)


def draw_page() -> tuple[Any, Any, Any]:
    """The page, its lines' boxes, and a map of their cores, such as a text detector would give."""
    page, cores = Image.new("RGB", SIZE, (244, 240, 228)), Image.new("F", SIZE)
    font, boxes = ImageFont.load_default(FONT_SIZE), []
    for text, x, y, angle in LINES:
        width = round(font.getlength(text))
        ink = Image.new("L", (width, 2 * FONT_SIZE))
        ImageDraw.Draw(ink).text((0, FONT_SIZE), text, 255, font, "lm")
        ink = ink.rotate(-np.degrees(angle), Image.Resampling.BICUBIC, expand=True)
        page.paste((30, 30, 30), (x - ink.width // 2, y - ink.height // 2), ink)
        boxes.append([x, y, width + 20, 1.2 * FONT_SIZE, angle])
        core = fv.rotated.corners([x, y, width - 20, FONT_SIZE / 2, angle])
        ImageDraw.Draw(cores).polygon(np.ravel(core).tolist(), 0.9)
    return np.asarray(page), np.array(boxes, np.float32), np.asarray(cores)


def panels() -> dict[str, Image.Image]:
    page, truth, probability = draw_page()

    noise = np.random.default_rng(0).standard_normal((CANDIDATES * len(truth), 5))
    candidates = truth.repeat(CANDIDATES, axis=0) + noise * [10, 6, 14, 4, 0.04]
    scores = step("rotated.iou", lambda: fv.rotated.iou(candidates, truth)).max(axis=1)
    kept = step("rotated.nms", lambda: fv.rotated.nms(candidates, scores, 0.3))
    corners = fv.rotated.corners(candidates)
    suppressed = picture.outline(picture.image_of(page), corners, FAINT, 2)

    boxes = step("ocr.find_lines", lambda: fv.ocr.find_lines(probability)[0])
    shaded = picture.image_of(page * (1 - probability[..., None] * [0.35, 0.2, 0]))

    as_pixels: dict[str, Any] = {"network_order": "rgb", "mean": 0, "std": 1}
    crops = step(
        "ocr.crop_lines", lambda: fv.ocr.crop_lines(page, boxes, height=64, **as_pixels)[0]
    )
    spaced = np.pad(crops.transpose(0, 2, 3, 1), [(0, 0), (6, 6), (0, 0), (0, 0)])
    return {
        f"rotated.nms: {len(kept)} of {len(candidates)} synthetic boxes": picture.outline(
            suppressed, corners[kept], STRONG, 5
        ),
        f"ocr.find_lines: {len(boxes)} lines in a synthetic map (blue)": picture.outline(
            shaded, fv.rotated.corners(boxes), STRONG, 5
        ),
        "ocr.crop_lines: those lines, upright and padded": picture.image_of(np.vstack([*spaced])),
    }

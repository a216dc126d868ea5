"""Unusual inputs for the OCR operators. They need no network."""

from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import noise
from workload import Call, Peer, Row
from workloads import ocr


def photo(width: int, height: int) -> Any:
    """Smooth, since OpenCV places the samples of a warp to 1/32 of a pixel."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return (128 + 100 * np.sin(x / 9 + channel) * np.cos(y / 7)).astype(np.uint8)


def preprocess_row(name: str, width: int, height: int) -> Row:
    return Row(
        f"ocr.preprocess, {name}",
        lambda: partial(ocr.preprocess, photo(width, height)),
        [Peer("OpenCV + NumPy", lambda: ocr.preprocess_in_opencv(photo(width, height)))],
        check=ocr.within(1),
    )


def words(width: int, height: int, word_width: int, word_height: int) -> Any:
    """A probability map with a grid of upright words."""
    y, x = np.ogrid[:height, :width]
    inside = (y % (2 * word_height) >= word_height) & (x % (word_width + 8) >= 8)
    inside &= (y < height - height % (2 * word_height)) & (x < width - width % (word_width + 8))
    return inside * np.float32(0.9)


def find_lines_in_opencv(*sizes: int) -> Call:
    """Only the rectangles, which it neither scores nor expands."""
    import cv2

    probability = words(*sizes)

    def run() -> Any:
        is_text = (probability > 0.3).view(np.uint8)
        contours, _ = cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        return [cv2.minAreaRect(contour) for contour in contours]

    return run


def same_centres(ours: Any, theirs: Any) -> None:
    centres = np.reshape([centre for centre, _, _ in theirs], (-1, 2))
    np.testing.assert_allclose(np.sort(ours[0][:, :2], 0), np.sort(centres, 0), atol=0.51)


def find_lines_row(name: str, *sizes: int) -> Row:
    return Row(
        f"ocr.find_lines, {name}",
        lambda: partial(fv.ocr.find_lines, words(*sizes)),
        [Peer("OpenCV", partial(find_lines_in_opencv, *sizes), ocr.as_is)],
        check=same_centres,
    )


def crop_row(name: str, count: int, width: int, height: int) -> Row:
    def inputs() -> tuple[Any, Any]:
        low, high = [0, 0, width, height, -0.1], [801, 601, width, height, 0.1]
        boxes = np.random.default_rng(0).uniform(low, high, (count, 5))
        return photo(801, 601), boxes.astype(np.float32)

    return Row(
        f"ocr.crop_lines, {name}",
        lambda: partial(ocr.crop, *inputs()),
        [Peer("OpenCV + NumPy", lambda: ocr.crop_in_opencv(*inputs()))],
        check=ocr.within(3),
    )


def decode_row(name: str, *shape: int) -> Row:
    def scores() -> Any:
        weights = np.exp(3 * noise(*shape))
        return weights / weights.sum(axis=2, keepdims=True)

    return Row(
        f"ocr.ctc_decode, {name}",
        lambda: partial(fv.ocr.ctc_decode, scores()),
        [Peer("NumPy", lambda: partial(ocr.decode_in_numpy, scores()), ocr.as_is)],
        check=ocr.check_tokens,
    )


def cliffs() -> list[Row]:
    return [
        preprocess_row("a small photo, enlarged", 333, 217),
        preprocess_row("a large photo, shrunk", 4001, 3003),
        find_lines_row("a blank map", 1001, 737, 2000, 5),
        find_lines_row("3,700 tiny lines", 1001, 737, 12, 5),
        find_lines_row("a small map", 97, 33, 70, 12),
        crop_row("200 tiny lines", 200, 14, 7),
        crop_row("lines across the edges", 6, 701, 31),
        decode_row("2 classes", 64, 80, 2),
        decode_row("11 classes", 64, 80, 11),
        decode_row("97 classes", 64, 80, 97),
        decode_row("a single line", 1, 41, 6625),
    ]

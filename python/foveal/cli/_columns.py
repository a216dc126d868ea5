"""Classifies the columns of an export by their values for a blank image."""

import numpy as np

from foveal._types import Array

# Rough estimates, like the thresholds of src/ops/yolo/values.cc.
_TOLERANCE = 0.01  # How far quantised and float16 scores may lie outside 0..1.
_MAX_BACKGROUND = 0.01  # The median class probability of a blank image.
_MAX_NORMALIZED = 2.0  # A normalised box may extend past the input.
_MIN_ORDERED_SHARE = 0.9  # Of rows with x2 >= x1 and y2 >= y1. Low-scoring rows may hold any box.

# Strides, and the minimum number of cells: a small count may match a rare grid by chance.
_GRIDS = {(8, 16, 32): 0, (8, 16, 32, 64): 1000, (4, 8, 16, 32): 1000}


def strides_of_grid(cells: float, size: tuple[int, int]) -> tuple[int, ...] | None:
    """The usual strides that divide an input of this size into this many cells."""
    for strides, min_cells in _GRIDS.items():
        if min_cells <= cells == sum(-(-size[0] // s) * -(-size[1] // s) for s in strides):
            return strides
    return None


def are_probabilities(values: Array) -> bool:
    return not ((values < -_TOLERANCE) | (values > 1 + _TOLERANCE)).any()


def is_background(probabilities: Array) -> bool:
    """Whether most are nearly 0, as a network's scores are and a constant's zeros are not."""
    return bool(0 < np.median(probabilities) < _MAX_BACKGROUND)


def are_integers(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def are_normalized(boxes: Array) -> bool:
    return bool(boxes.any()) and not (abs(boxes) > _MAX_NORMALIZED).any()


def are_corners(boxes: Array) -> bool:
    """Whether they can be (x1, y1, x2, y2), which few rows of (cx, cy, w, h) can."""
    used = boxes[boxes.any(axis=1)]
    return bool((used[:, 2:] >= used[:, :2]).all(axis=1).sum() >= _MIN_ORDERED_SHARE * len(used))

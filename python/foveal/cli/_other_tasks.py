"""Recognises segmentation, pose and OBB models, whose outputs extend a detector's layout."""

from collections.abc import Sequence

import numpy as np

from foveal._types import Array
from foveal.cli._columns import (
    are_corners,
    are_integers,
    are_normalized,
    are_probabilities,
    is_background,
    strides_of_grid,
)
from foveal.cli._network import Network

#: By Ultralytics' names for them.
TASKS = {
    "classify": "classification",
    "obb": "rotated boxes",
    "pose": "keypoints",
    "segment": "segmentation masks",
}
_MASK_COEFFICIENTS = 32
_DFL_CHANNELS = 64

# In most cells of a blank image, every class scores nearly 0. Normalised keypoints and angles may
# lie in 0..1 too, but their median is above this, and this many times the first class's. Both are
# rough estimates.
_MIN_EXTRA_MEDIAN = 0.01
_MIN_EXTRA_RATIO = 50


def task_in_metadata(network: Network) -> str | None:
    if task := network.metadata("task"):
        return str(task)
    if network.metadata("kpt_shape"):
        return "pose"
    head = str(network.metadata("head")).lower()
    return next((task for task in TASKS if task in head), None)


def _extras_after_class(rows: Array) -> int:
    """How many columns follow (box, score, class) in an end-to-end export."""
    boxes = rows[:, :4]
    if rows.shape[1] <= 6 or not are_integers(rows[:, 5]):
        return 0
    if are_normalized(boxes) and not (are_corners(boxes) and rows[:, 6:].any(axis=1).all()):
        return 0  # RT-DETR's scores, which may be rounded to 0.
    return int(rows.shape[1] - 6)


def _extras_after_scores(scores: Array, has_objectness: bool) -> int:
    """The number of columns from the first one that cannot be a class score to the end."""
    is_extra = np.array([not are_probabilities(column) for column in scores.T])
    if not has_objectness:  # With an objectness, a class may score anything.
        medians = np.median(scores, axis=0)
        is_extra |= medians > max(_MIN_EXTRA_MEDIAN, _MIN_EXTRA_RATIO * medians[0])
    return 0 if is_extra[0] or not is_extra.any() else len(is_extra) - int(is_extra.argmax())


def _extras_in_raw_head(head: Array) -> int:
    """The same for [1, channels, H, W] of YOLOv8's distributions and then logits."""
    logits = head[0].reshape(head.shape[1], -1).T.astype(np.float64)
    cells = np.exp(-np.logaddexp(0, -logits))
    # The other families have their objectness in channel 4.
    if is_background(cells[:, 4]) or not is_background(cells[:, _DFL_CHANNELS]):
        return 0
    return _extras_after_scores(cells[:, _DFL_CHANNELS:], has_objectness=False)


def _task_with(extras: int) -> str:
    return {0: "detect", 1: "obb", _MASK_COEFFICIENTS: "segment"}.get(extras, "pose")


def task_in_outputs(outputs: Sequence[Array], size: tuple[int, int]) -> str:
    """`outputs` are for a blank image of this size."""
    ranks = [output.ndim for output in outputs]
    if 3 in ranks and ranks.count(4) == 1:  # Rows, and the prototypes of masks.
        return "segment"
    if set(ranks) == {4} and outputs[0].size and outputs[0].shape[1] > _DFL_CHANNELS:
        return _task_with(_extras_in_raw_head(outputs[0]))
    if ranks[0] != 3 or min(outputs[0].shape) == 0 or min(outputs[0].shape[1:]) <= 5:
        return "detect"
    table = outputs[0][0].astype(np.float32)
    if any(strides_of_grid(len(table) / anchors, size) for anchors in (1, 3)):
        extras = _extras_after_scores(table[:, 4:], has_objectness=True)
    elif strides_of_grid(table.shape[1], size) or table.shape[1] > len(table):
        extras = _extras_after_scores(table.T[:, 4:], has_objectness=False)
    else:
        extras = _extras_after_class(table)
    return _task_with(extras)

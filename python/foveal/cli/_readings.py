"""The interpretations of a network's outputs that are consistent with their shapes and values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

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

_Size = tuple[int, int]

_MAX_QUERIES = 1000  # RT-DETR has 300 rows, and a grid thousands.


@dataclass(frozen=True)
class Reading:
    family: str
    #: None if rows end in a class index, which does not reveal the number of classes.
    num_classes: int | None
    #: Whether the outputs point to this family, and do not merely allow it.
    is_evident: bool
    #: Fields in which it differs from the family's preset.
    changes: dict[str, Any] = field(default_factory=dict)


def _of_yolov8(rows: Array, size: _Size, name_count: int | None) -> Iterator[Reading]:
    count = rows.shape[1] - 4
    is_evident = count == name_count or strides_of_grid(len(rows), size) is not None
    if count > 0 and (is_evident or len(rows) > count) and are_probabilities(rows[:, 4:]):
        yield Reading("yolov8", count, is_evident, {"normalized": are_normalized(rows[:, :4])})


def _with_objectness(rows: Array, size: _Size) -> Iterator[Reading]:
    count, boxes = rows.shape[1] - 5, rows[:, :4]
    if count <= 0 or not are_probabilities(rows[:, 4:]):
        return
    strides = strides_of_grid(len(rows), size)
    has_three_anchors = strides_of_grid(len(rows) / 3, size) is not None
    if strides is None:
        yield Reading("yolov5", count, has_three_anchors, {"normalized": are_normalized(boxes)})
    # Decoded centres span the input, whatever it shows. Offsets stay within a few cells, and some
    # are negative.
    in_pixels = bool((boxes[:, :2] > max(size) / 2).any())
    normalized = are_normalized(boxes) and bool((boxes > 0).all())
    if strides is not None and not in_pixels and not normalized:
        yield Reading("yolox", count, True, {"strides": strides})
    # With an objectness, some class is likely even in the background. A transposed YOLOv8 has none.
    elif has_three_anchors or (count > 1 and is_background(rows[:, 4:].max(axis=1))):
        return
    elif in_pixels or normalized:  # Families that scale their pixels differently share this layout.
        yield Reading("yolox", count, False, {"decoded_export": True, "normalized": normalized})


def _of_end_to_end(rows: Array, size: _Size, name_count: int | None) -> Iterator[Reading]:
    if rows.shape[1] < 5:
        return
    boxes = rows[:, :4]
    normalized, corners = are_normalized(boxes), are_corners(boxes)
    is_grid = any(strides_of_grid(len(rows) / anchors, size) for anchors in (1, 3))
    is_rtdetr = normalized and not corners and not is_grid
    changes = {"normalized": normalized or not boxes.any()}
    ends_in_class = rows.shape[1] == 6 and are_integers(rows[:, 5])
    if ends_in_class and are_probabilities(rows[rows[:, 5] >= 0, 4]):
        if corners or not normalized:
            # In-graph NMS outputs nothing for a blank image, so class names are the only evidence.
            has_evidence = bool(boxes.any() or name_count)
            is_evident = has_evidence and corners and not normalized and not is_grid
            yield Reading("end_to_end", None, is_evident, {"normalized": normalized})
        yield Reading("rtdetr", None, is_rtdetr, changes)
    elif are_probabilities(rows[:, 4:]) and not is_grid:
        # A normalised YOLO export, on an unusual grid or transposed, has the same values.
        count = rows.shape[1] - 4
        is_usual = len(rows) <= _MAX_QUERIES and (count == name_count or rows.shape[1] < len(rows))
        yield Reading("rtdetr", count, is_rtdetr and is_usual, changes)


def _of_raw_heads(outputs: Sequence[Array], name_count: int | None) -> Iterator[Reading]:
    channels = outputs[0].shape[1]
    if outputs[0].ndim == 5:
        counts, last_class = {"yolov5": outputs[0].shape[4] - 5}, outputs[0][..., -1]
    elif len(outputs) == 6 and channels in (64, 68):
        family = "yolov8" if channels == 64 else "ppyoloe"
        counts, last_class = {family: outputs[1].shape[1]}, outputs[1][:, -1]
    elif len(outputs) == 3:
        counts = {"yolov8": channels - 64, "yolox": channels - 5, "ppyoloe": channels - 68}
        counts |= {"yolov5": channels // 3 - 5} if channels % 3 == 0 else {}
        last_class = outputs[0][:, -1]
    else:
        return
    logits = not (last_class.any() and are_probabilities(last_class))
    for family, count in counts.items():
        if count > 0:
            is_evident = len(counts) == 1 or count in (name_count, 80)
            yield Reading(family, count, is_evident, {"logits": logits})


def _readings(outputs: Sequence[Array], size: _Size, name_count: int | None) -> Iterator[Reading]:
    first, ranks = outputs[0], [output.ndim for output in outputs]
    if ranks == [2, 1] and first.shape[1] == 6:
        yield Reading("ppyoloe", None, True)
    elif any(len(output) == 0 for output in outputs if output.ndim):
        return
    elif ranks == [3, 3] and first.shape[2] == 4 and first.shape[1] == outputs[1].shape[2]:
        count = outputs[1].shape[1]
        is_evident = count == name_count or strides_of_grid(first.shape[1], size) is not None
        yield Reading("ppyoloe", count, is_evident, {"normalized": are_normalized(first[0])})
    elif ranks[0] == 3 and set(ranks[1:]) <= {5}:  # Older YOLOv5 exports also list their raw heads.
        rows = first[0].astype(np.float32)
        yield from _of_yolov8(rows.T, size, name_count)
        yield from _with_objectness(rows, size)
        yield from _of_end_to_end(rows, size, name_count)
    elif set(ranks) in ({4}, {5}) and all(output.size for output in outputs):
        yield from _of_raw_heads(outputs, name_count)


def readings_of(outputs: Sequence[Array], size: _Size, name_count: int | None) -> list[Reading]:
    """`outputs` are for a blank image of this size. `name_count` counts the class names, if any.

    Where no reading agrees with the names, the evident ones remain: the names are then at fault.
    """
    readings = list(_readings(outputs, size, name_count))
    agreeing = [
        each for each in readings if name_count is None or each.num_classes in (name_count, None)
    ]
    return agreeing or [each for each in readings if each.is_evident]

"""What a network's outputs for a blank image show about its preset.

`yolo.fitting_presets` lists the presets that the outputs do not contradict, whatever the image. The
tests here are stricter, and hold only for an image in which there is nothing to find.
"""

import functools
import math

import numpy as np

import foveal as fv
from foveal._types import Array
from foveal.cli._network import Network
from foveal.yolo import Preset

# Rough estimates, like the thresholds of src/ops/yolo/values.cc.
_MAX_QUERIES = 1000  # RT-DETR has 300 rows, and a grid thousands.
_MAX_BACKGROUND = 0.01  # A class's median probability in a blank image.
_MAX_CLASS_RATIO = 50  # Of a class's median to the first class's, if it is higher than that.
_MAX_NORMALIZED = 2.0  # A normalised box may extend past the input.
_MIN_POSITIVE_SHARE = 0.9  # Of the distances from cells to their boxes' sides.

# Strides, and the minimum number of cells: a small count may match a rare grid by chance.
_GRIDS = {(8, 16, 32): 0, (8, 16, 32, 64): 1000, (4, 8, 16, 32): 1000}


def are_normalized(boxes: Array) -> bool:
    return bool(abs(boxes).max() <= _MAX_NORMALIZED)


def extra_columns(preset: Preset) -> int:
    """How many follow the classes."""
    extras = {"segment": preset.num_masks, "pose": math.prod(preset.keypoints), "obb": 1}
    return extras.get(preset.task, 0)


class Evidence:
    """`name_count` counts the class names, if there are any."""

    def __init__(self, network: Network, name_count: int | None) -> None:
        self.network = network
        self.name_count = name_count
        self.outputs = network.run(np.zeros((1, 3, *network.size), network.dtype))
        for each in self.outputs:
            if each.dtype.kind not in "fiu" or (each.ndim > 2 and len(each) == 0):
                got = f"{each.dtype} {list(each.shape)}"
                raise ValueError(
                    f"{network.path} must output numbers for its input, and gives {got}"
                )
        #: An export's rows, or else the first output.
        self.rows = next((each for each in self.outputs if each.ndim == 3), self.outputs[0])
        #: The built-in presets that fit, with any number of classes, and with that of the names.
        self.fitting_any = self._fitting(None)
        # Some are listed only given their count: few queries, and faint keypoints or angles.
        if self.rows.ndim == 3 and self.rows.size:
            _, height, width = self.rows.shape
            head, count = (
                ("rtdetr", width - 4) if height > width else ("yolov8", self._class_columns)
            )
            others = self._fitting(count) if count > 0 and width != 6 else []
            self.fitting_any += [p for p in others if p.head == head and p not in self.fitting_any]
        self.fitting = self._fitting(name_count) if name_count else self.fitting_any

    def _fitting(self, count: int | None) -> list[Preset]:
        presets = fv.yolo.fitting_presets(self.outputs, size=self.network.size, num_classes=count)
        for preset in presets:
            # Small boxes may be YOLOX's offsets only if some are negative.
            if preset.head == "yolox" and self.rows.ndim == 3 and (self.rows[..., :4] > 0).all():
                preset.normalized = are_normalized(self.rows[..., :4])
                preset.decoded_export |= preset.normalized
        return presets

    @functools.cached_property
    def _class_columns(self) -> int:
        """How many of a YOLOv8 export's columns after the box stay near 0, as classes do."""
        medians = np.median(self.rows[0, 4:].astype(np.float32), axis=1)
        is_other = abs(medians) > np.maximum(_MAX_BACKGROUND, _MAX_CLASS_RATIO * medians[:1])
        return int(np.argmax([*is_other, True]))

    def _has_grid(self, cells: float) -> bool:
        height, width = self.network.size
        return any(
            min_cells <= cells == sum(-(-height // s) * -(-width // s) for s in strides)
            for strides, min_cells in _GRIDS.items()
        )

    def is_credible(self, preset: Preset) -> bool:
        """False where the values are those of another head with the same shapes."""
        rows = self.rows
        if preset.head == "yolov10":  # YOLO26's raw distances, or YOLOX's offsets.
            return bool((rows[:, :4] > 0).mean() > _MIN_POSITIVE_SHARE)
        if preset.head == "end_to_end":  # Or YOLOv5's, with one class that is certain.
            return not self._has_grid(rows.shape[1] / 3)
        if preset.head == "rtdetr":  # Or a normalised YOLO's. Only NMS gives nothing but zeros.
            _, count, width = rows.shape
            is_grid = self._has_grid(count) or self._has_grid(count / 3)
            is_upright = width < count or width == 6 or preset.num_classes == self.name_count
            return bool(rows.any()) and is_upright and count <= _MAX_QUERIES and not is_grid
        if preset.head == "yolov5" and rows.ndim == 3:
            return bool(rows.any()) or self.shows_head(preset)
        if preset.decoded_export and preset.num_classes > 1:
            # With an objectness, some class is likely anywhere. A transposed YOLOv8 has none.
            return not 0 < np.median(rows[0, :, 4:].max(axis=1)) < _MAX_BACKGROUND
        return True

    def shows_head(self, preset: Preset) -> bool:
        """Whether the outputs point to this head, and do not merely allow it."""
        rows = self.rows
        if rows.ndim != 3:
            return preset.num_classes == 80
        if preset.head in ("end_to_end", "rtdetr"):
            return bool(rows.any()) and self.is_credible(preset)
        if preset.decoded_export:  # Families that scale their pixels differently share its layout.
            return False
        cells = rows.shape[2 if preset.head == "yolov8" else 1]
        return self._has_grid(cells / 3 if preset.head == "yolov5" else cells)

    def shows_task(self, preset: Preset) -> bool:
        """Prototypes show masks, but nothing proves that columns are keypoints or an angle."""
        if preset.task == "detect" and preset.head == "yolov8" and self.rows.ndim == 3:
            return preset.num_classes in (self.name_count, self._class_columns)
        return preset.task in ("detect", "segment")

    def shows_class_count(self, preset: Preset) -> bool:
        """False for rows that hold a class's index."""
        may_have_index = preset.head in ("end_to_end", "rtdetr", "yolov10")
        has_index = may_have_index and self.rows.shape[-1] == 6 + extra_columns(preset)
        return not has_index and self.rows.ndim != 2

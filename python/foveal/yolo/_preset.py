import collections
import dataclasses
import json
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from foveal import _core
from foveal._files import read_small, write_atomically
from foveal._types import Sizes

__all__ = ["Preset", "preset"]

#: The format version of `Preset.to_dict`, preset files and pickles. New fields do not change it.
_FORMAT = 1

_Head = Literal["yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end", "rtdetr", "yolov10"]


@dataclasses.dataclass(slots=True)
class Preset:
    """A detector's input and output conventions. Start from `preset()`, and change what differs.

    Attributes:
        name: Shown in error messages.
        head: How the outputs hold boxes and scores; see `postprocess`.
        size: The network's input: (height, width), or one number for both.
        num_classes: The number of classes. A row with a higher class index is rejected.
        channel_order: The order that the network takes.
        mean: The network gets (pixel - mean) / std, with pixels from 0 to 255. One number, or three
            in the network's channel order.
        std: See `mean`.
        resize: "center" and "top_left" keep the aspect ratio and pad; "stretch" fills the input.
        rounding: How a scaled side is rounded to pixels: "nearest" (ties to even) or "down".
        interpolation: As OpenCV's INTER_LINEAR or INTER_CUBIC.
        pad_value: The padding's grey level, from 0 to 255.
        pad_multiple: 0 pads to `size`. Otherwise, for a network that takes any size, the input is
            the smallest that holds the batch and falls short of `size` by multiples of this.
        strides: In the order of an export's rows. Without any, only decoded exports are accepted.
        anchors: For the "yolov5" head: each stride's (width, height) pairs, in input pixels.
        dfl_bins: For raw heads like YOLOv8's: distribution bins per box side. With 1, a side is the
            distance itself.
        logits: Whether raw heads hold logits. Exports always hold probabilities.
        decoded_export: For the "yolox" head: whether the export's boxes are already in pixels.
        score_threshold: The default for `postprocess`.
        iou_threshold: The default for `postprocess`. 1 turns NMS off. The "yolov10" head skips NMS
            for end-to-end rows, whatever this is.
        max_detections: The default for `postprocess`.
        normalized: Whether an export's boxes and keypoints are in 0..1 of the input's width and
            height, as TFLite's and RT-DETR's are, rather than in pixels.
        task: What follows the classes in an export's rows: nothing for "detect", a mask's
            coefficients for "segment", keypoints for "pose", or a box's angle for "obb".
            YOLOv5 has only the first two, and YOLOX, PP-YOLOE and RT-DETR only the first.
        num_masks: For "segment": the number of prototypes.
        keypoints: For "pose": their number, then 2 for (x, y) or 3 for (x, y, visibility).
    """

    name: str = "custom"
    head: _Head = "yolov8"
    size: Sizes = (640, 640)
    num_classes: int = 80
    channel_order: Literal["rgb", "bgr"] = "rgb"
    mean: float | Sequence[float] = (0.0, 0.0, 0.0)
    std: float | Sequence[float] = (255.0, 255.0, 255.0)
    resize: Literal["center", "top_left", "stretch"] = "center"
    rounding: Literal["nearest", "down"] = "nearest"
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    pad_value: int = 114
    pad_multiple: int = 0
    strides: Sequence[int] = (8, 16, 32)
    anchors: Sequence[Sequence[Sequence[float]]] = ()
    dfl_bins: int = 16
    logits: bool = True
    decoded_export: bool = False
    score_threshold: float = 0.25
    iou_threshold: float = 0.7
    max_detections: int = 300
    normalized: bool = False
    task: Literal["detect", "segment", "pose", "obb"] = "detect"
    num_masks: int = 32
    keypoints: Sequence[int] = (17, 3)

    def replace(self, **changes: Any) -> "Preset":
        """A checked copy with these fields changed. Its `size` is (height, width)."""
        if unknown := [name for name in changes if name not in _NAMES]:
            raise TypeError(
                f"yolo.preset: there is no field {unknown[0]!r}. The fields are {', '.join(_NAMES)}"
            )
        return Preset(*_core.yolo_checked_preset(_values(dataclasses.replace(self, **changes))))

    def to_dict(self) -> dict[str, Any]:
        """The fields, and the version of the format, in types that JSON can hold."""
        fields = {"format": _FORMAT, **dataclasses.asdict(self.replace())}
        # Older versions reject a field that they lack, so these are written only if they matter.
        if not (self.normalized or preset(self.head).normalized):
            del fields["normalized"]
        for name in ("task", "num_masks", "keypoints"):
            if fields[name] == getattr(Preset(), name):
                del fields[name]
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Preset":
        """Reverses `to_dict`. Missing fields come from the preset that "head" names."""
        changes = dict(fields)
        if (version := changes.pop("format", _FORMAT)) != _FORMAT or version is True:
            raise ValueError(f"yolo.preset: format must be {_FORMAT}, got {version!r}")
        if (head := changes.get("head")) not in get_args(_Head):
            raise ValueError(
                f'yolo.preset: a stored preset must have a "head" among {get_args(_Head)}, '
                f"got {head!r}"
            )
        return preset(str(head)).replace(**changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_dict()` as JSON."""
        lines = [f'  "{name}": {json.dumps(value)}' for name, value in self.to_dict().items()]
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        write_atomically(Path(path), lambda file: file.write(text.encode()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Preset":
        """Reads a JSON file of what `from_dict` takes."""
        try:
            fields = json.loads(
                read_small(Path(path)), object_pairs_hook=_unique, parse_constant=_infinity
            )
            if not isinstance(fields, dict):
                raise ValueError(f"expected a JSON object, got {type(fields).__name__}")
            return cls.from_dict(fields)
        except (RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{os.fspath(path)} is not a preset file: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Preset.from_dict, (self.to_dict(),)


_NAMES = [field.name for field in dataclasses.fields(Preset)]
_values = operator.attrgetter(*_NAMES)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last of a repeated field."""
    counts = collections.Counter(name for name, _ in pairs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"the field {repeated[0]!r} is given more than once")
    return dict(pairs)


def _infinity(constant: str) -> float:
    """`json` also reads NaN, which no field can be."""
    if constant == "NaN":
        raise ValueError("a number must not be NaN")
    return float(constant)


def fields_of(operator_name: str, given: Preset) -> Any:
    """A preset as the extension takes it."""
    if not isinstance(given, Preset):
        raise TypeError(
            f"{operator_name}: preset must be a Preset, such as yolo.preset('yolov8'), "
            f"got {type(given).__name__}"
        )
    return _values(given)


def preset(name: str, *, size: Sizes = 640, num_classes: int = 80, **changes: Any) -> Preset:
    """The conventions of a family of detectors.

    Args:
        name: "yolov5", "yolov8", "yolov10", "yolo11", "yolo26", "yolox", "ppyoloe", "rtdetr" for
            Ultralytics' RT-DETR, or "end_to_end" for heads that give rows of (x1, y1, x2, y2,
            score, class) and need no NMS. "yolov10" and "yolo26" read the exports of both their
            heads. "ppyoloe" is PP-YOLOE+. The original PP-YOLOE also needs
            mean=(123.675, 116.28, 103.53) and std=(58.395, 57.12, 57.375).
        size: The network's input: (height, width), or one number for both.
        num_classes: The number of classes.
        **changes: Any other fields of `Preset`, such as `task`, `num_masks` and `keypoints`.
    """
    family = Preset(*_core.yolo_named_preset(name))
    return family.replace(size=size, num_classes=num_classes, **changes)

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from foveal import _core
from foveal._masks import Masks
from foveal._types import Array, Sizes
from foveal.yolo._preprocess import Letterbox, letterbox_fields
from foveal.yolo._preset import Preset, fields_of

__all__ = ["Detections", "PaddedDetections", "fitting_presets", "postprocess", "postprocess_padded"]


@dataclasses.dataclass(eq=False)
class Detections:
    """One image's objects, by descending score; on ties, by row and then class.

    Attributes:
        boxes: float32 [K, 4], as (x1, y1, x2, y2).
        scores: float32 [K].
        classes: int64 [K].
        rows: int64 [K]: each detection's row in the export, even if it came from raw heads.
        masks: For the task "segment", and otherwise None. They are cut to the boxes.
        keypoints: For "pose": float32 [K, P, D], as (x, y) or (x, y, visibility), not clipped.
        rotated_boxes: For "obb": float32 [K, 5], as in `foveal.rotated`, not clipped. `boxes` are
            then their upright bounds.
    """

    boxes: Array
    scores: Array
    classes: Array
    rows: Array
    masks: Masks[Array] | None = None
    keypoints: Array | None = None
    rotated_boxes: Array | None = None

    def __len__(self) -> int:
        return int(self.scores.shape[0])


class PaddedDetections(NamedTuple):
    """A batch's detections, padded to K = max_detections per image.

    Attributes:
        boxes: float32 [N, K, 4]. The first four fields are as in `Detections`. From `counts[i]` on,
            image `i` is padded with zeros, and with -1 as class and row.
        scores: float32 [N, K].
        classes: int64 [N, K].
        rows: int64 [N, K].
        counts: int64 [N].
    """

    boxes: Array
    scores: Array
    classes: Array
    rows: Array
    counts: Array


def _listed(classes: Any) -> Any:
    if hasattr(classes, "tolist"):
        classes = classes.tolist()
    is_many = isinstance(classes, Iterable) and not isinstance(classes, (str, bytes))
    return tuple(classes) if is_many else (classes,)


def _inputs_of(name: str, outputs: Any, preset: Preset, letterbox: Any) -> tuple[Any, Any, Any]:
    given = [letterbox] if isinstance(letterbox, Letterbox) else letterbox
    try:
        placements = [] if given is None else list(map(letterbox_fields, given))
    except (AttributeError, TypeError):
        raise TypeError(
            f"{name}: letterbox must be what preprocess returns beside the batch, "
            f"got {type(letterbox).__name__}"
        ) from None
    arrays = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
    return arrays, fields_of(name, preset), placements


def _check_letterbox(name: str, images: int, letterbox: Any, placements: list[Any]) -> None:
    if images and not placements and letterbox is not None:
        raise ValueError(f"{name}: letterbox must have an entry for each image, got none")


def postprocess(
    outputs: Array | Sequence[Array],
    preset: Preset,
    letterbox: Letterbox | Sequence[Letterbox] | None = None,
    *,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    multi_label: bool = False,
    class_agnostic: bool = False,
    classes: int | Iterable[int] | None = None,
    backend: str | None = None,
) -> list[Detections]:
    """Thresholds, decodes and suppresses a network's outputs, and maps the boxes back.

    With C classes, R rows, A anchors and B bins, each `preset.head` takes:

        head        an export                       or raw heads, by ascending stride
        yolov5      [N, R, 5+C]                     [N, A(5+C), H, W] or [N, A, H, W, 5+C]
        yolov8      [N, 4+C, R]                     [N, 4B, H, W], [N, C, H, W]; or the two joined
        yolox       [N, R, 5+C], not decoded        [N, 5+C, H, W]
        ppyoloe     [N, R, 4], [N, C, R];           as yolov8
                    or [K, 6] and counts [N]
        end_to_end  [N, R, 6]
        rtdetr      [N, R, 6] or [N, R, 4+C]
        yolov10     as end_to_end or yolov8         as yolov8

    For a `preset.task`, an export's rows end in more columns: `num_masks` coefficients, the
    keypoints, or an angle. A segmentation model also has prototypes [N, M, H/4, W/4], before or
    after its rows, and both must be on the host.

    Args:
        outputs: A float array, or a list of them. Shapes that contradict the preset are rejected,
            and so are values that do: probabilities outside 0..1 (such as the columns of another
            task), boxes in other units, and class indices of `num_classes` or more.
        preset: The network's conventions.
        letterbox: What `preprocess` returned. Results are then in the images' pixels, and boxes are
            clipped to them. Without it they are in the network's pixels, and not clipped.
        score_threshold: Keeps scores above this, compared in float32. None: the preset's.
        iou_threshold: NMS suppresses a box whose IoU exceeds this. None: the preset's.
        max_detections: Maximum detections per image. None: the preset's.
        multi_label: Keeps every class of a row that passes the threshold, not only its best.
        class_agnostic: Lets boxes of different classes suppress each other.
        classes: Keeps only these classes. A row whose best class is another is dropped, before NMS.

    Returns:
        One result per image.
    """
    arrays, fields, placements = _inputs_of("yolo.postprocess", outputs, preset, letterbox)
    options = (score_threshold, iou_threshold, max_detections, multi_label, class_agnostic)
    kept = None if classes is None else _listed(classes)
    found = _core.yolo_postprocess(arrays, fields, placements, *options, kept, backend)
    _check_letterbox("yolo.postprocess", len(found), letterbox, placements)
    return [Detections(*arrays) for arrays in found]


def postprocess_padded(
    outputs: Array | Sequence[Array],
    preset: Preset,
    letterbox: Letterbox | Sequence[Letterbox] | None = None,
    *,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    multi_label: bool = False,
    class_agnostic: bool = False,
    classes: int | Iterable[int] | None = None,
    out: PaddedDetections | None = None,
    backend: str | None = None,
) -> PaddedDetections:
    """`postprocess` with fixed-size results, for the whole batch.

    With `check_values` off it does not synchronise, so a CUDA graph can capture it, unless it
    has to tell the two exports of an RT-DETR with two classes apart. The arguments are those of
    `postprocess`, and `out` holds contiguous arrays for the results. The task must be "detect".
    """
    name = "yolo.postprocess_padded"
    if out is not None and not (isinstance(out, tuple) and len(out) == 5):
        raise TypeError(f"{name}: out must be a PaddedDetections, got {type(out).__name__}")
    arrays, fields, placements = _inputs_of(name, outputs, preset, letterbox)
    if out is not None:
        _check_letterbox(name, len(out[4]), letterbox, placements)
    options = (score_threshold, iou_threshold, max_detections, multi_label, class_agnostic)
    kept = None if classes is None else _listed(classes)
    padded = _core.yolo_postprocess_padded(arrays, fields, placements, *options, kept, backend, out)
    found = PaddedDetections(*padded)
    _check_letterbox(name, len(found.counts), letterbox, placements)
    return found


def fitting_presets(
    outputs: Array | Sequence[Array], *, size: Sizes = 640, num_classes: int | None = None
) -> list[Preset]:
    """The built-in presets under which `postprocess` accepts a network's outputs.

    They are judged by shapes and values, so the outputs for a photo, or even for a blank image,
    tell more than zeros do. YOLOv10's, YOLO11's and YOLO26's exports fit "yolov8" or "end_to_end".

    Args:
        outputs: As for `postprocess`.
        size: The network's input: (height, width), or one number for both.
        num_classes: The number of classes, if it is known. Rows that hold a class's index do not
            show it, so their preset otherwise gets the largest number that it can have, 2**24.

    Returns:
        The presets, with the likeliest first. The list is empty if none fits.
    """
    arrays = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
    return [Preset(*fields) for fields in _core.yolo_fitting_presets(arrays, size, num_classes)]

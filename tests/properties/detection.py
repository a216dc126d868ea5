"""Random calls of the box operators, and of YOLO's pre- and post-processing."""

from functools import partial

import numpy as np

import foveal as fv
from properties.calls import Call
from properties.dense import FORMATS
from properties.draw import FLOATS

FAMILIES = ["yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end", "rtdetr"]


def odd_boxes(draw, *shape, dtype=None):
    corners = draw.sprinkled(draw.boxes(int(np.prod(shape)), 2))
    return draw.array(corners.reshape(*shape, 4), dtype)


def box_iou(draw):
    rows, columns = (draw.size([1, 3, 16, 17, 70, 0], [700, 1025]) for _ in range(2))
    boxes = odd_boxes(draw, rows), odd_boxes(draw, columns, dtype=draw.one_of(*FLOATS))
    return Call(partial(fv.box_iou, *boxes, box_format=draw.one_of(*FORMATS)))


def box_rows(draw):
    return draw.integer(1, 3), draw.size([1, 3, 4, 17, 70, 0], [100001])


def box_convert(draw):
    boxes = odd_boxes(draw, *box_rows(draw))
    return Call(partial(fv.box_convert, boxes, *draw.several(2, *FORMATS)))


def coding(draw, rows):
    shape = [draw.one_of(extent, 1) for extent in rows][draw.integer(0, 2) :]
    variances = draw.one_of((1, 1, 1, 1), (0.1, 0.1, 0.2, 0.2), None)
    return {
        "priors": odd_boxes(draw, *shape, dtype=draw.one_of(*FLOATS)),
        "variances": variances or draw.array(draw.rng.uniform(0.1, 1, (*shape, 4))),
        "inclusive": draw.flag(),
    }


def box_encode(draw):
    rows = box_rows(draw)
    return Call(partial(fv.box_encode, odd_boxes(draw, *rows), **coding(draw, rows)))


def box_decode(draw):
    rows, cap = box_rows(draw), draw.one_of(None, 1.0)
    deltas = draw.features(*rows, 4)
    return Call(partial(fv.box_decode, deltas, max_log_scale=cap, **coding(draw, rows)))


def yolo_box(draw):
    images, anchors, classes = draw.integer(1, 3), draw.integer(1, 3), draw.size([1, 3, 17], [80])
    sides, iou_aware = (draw.size([1, 4, 13, 17], [38, 52]) for _ in range(2)), draw.flag()
    function = partial(
        fv.yolo_box,
        draw.features(images, anchors * (5 + classes + iou_aware), *sides),
        draw.indices(draw.rng.integers(1, 9, (images, 2))),
        draw.rng.uniform(4, 30, 2 * anchors).tolist(),
        classes,
        conf_thresh=draw.one_of(0.01, 0.4, 0),
        downsample_ratio=draw.one_of(8, 32),
        clip_bbox=draw.flag(),
        scale_x_y=draw.one_of(1, 1.05),
        iou_aware=iou_aware,
    )
    return Call(function, takes_out=False)


def preprocess(draw):
    def photo():
        sides = (draw.size([1, 2, 9, 32, 47, 130], [240, 701]) for _ in range(2))
        shape = (*sides, *draw.one_of((3,), (), (1,), (4,)))
        return draw.placed(draw.rng.integers(0, 256, shape, np.uint8))

    preset = fv.yolo.preset(
        draw.one_of(*FAMILIES),
        size=tuple(draw.size([32, 64, 96], [320, 416]) for _ in range(2)),
        interpolation=draw.one_of("bilinear", "bicubic"),
        mean=draw.one_of(0, (124, 116, 104)),
    )
    photos = [photo() for _ in range(draw.integer(1, 3))]
    options = {"channel_order": draw.one_of("rgb", "bgr"), "dtype": np.dtype(draw.dtype).name}
    return Call(partial(fv.yolo.preprocess, photos, preset, **options), kind="exact")


def raw_heads(draw, preset, images):
    fields = {
        "yolov5": 3 * (5 + preset.num_classes),
        "yolox": 5 + preset.num_classes,
    }.get(preset.head, 4 * preset.dfl_bins + preset.num_classes)
    shapes = [(images, fields, *np.floor_divide(preset.size, s)) for s in sorted(preset.strides)]
    mean = draw.size([-1, -4], [-5])
    return [draw.array(draw.sprinkled(draw.rng.normal(mean, 1.5, shape))) for shape in shapes]


def export(draw, preset, images):
    rows = sum(np.prod(np.floor_divide(preset.size, stride)) for stride in (8, 16, 32))
    rows *= 3 if preset.head == "yolov5" else 1
    extent = {"yolox": 3, "rtdetr": 1}.get(preset.head, 60)
    boxes = draw.boxes(images * rows, extent).reshape(images, rows, 4)
    columns = preset.num_classes + (preset.head in ("yolov5", "yolox"))
    scores = (draw.rng.random((images, rows, columns)) ** draw.size([1, 6], [30])).round(2)
    if preset.head == "end_to_end":
        classes = draw.rng.integers(0, preset.num_classes, (images, rows))
        arrays = [np.dstack([boxes, scores[..., 0], classes])]
    elif preset.head == "ppyoloe":
        arrays = [boxes, scores.swapaxes(1, 2)]
    else:
        joined = np.dstack([boxes, scores])
        arrays = [joined.swapaxes(1, 2) if preset.head == "yolov8" else joined]
    return [draw.array(draw.sprinkled(array)) for array in arrays]


def postprocess_arguments(draw):
    size = tuple(draw.size([32, 64, 96], [320, 416]) for _ in range(2))
    classes, images = draw.size([1, 3, 16, 17, 80], [20, 80]), draw.integer(1, 3)
    preset = fv.yolo.preset(draw.one_of(*FAMILIES), size=size, num_classes=classes)
    form = raw_heads if preset.head not in ("end_to_end", "rtdetr") and draw.flag() else export
    options = {
        "score_threshold": draw.one_of(0.25, 0.05, 0.5),
        "iou_threshold": draw.one_of(0.45, 0.1, 1),
        "max_detections": draw.one_of(300, 1, 7),
        "multi_label": draw.flag(),
        "class_agnostic": draw.flag(),
    }
    return form(draw, preset, images), preset, options


def unchecked(function):
    """Lets the odd values through to the kernels."""

    def call(*arguments, **options):
        with fv.context(check_values=False):
            return function(*arguments, **options)

    return call


def postprocess(draw):
    outputs, preset, options = postprocess_arguments(draw)
    if draw.flag():
        photos = np.zeros((len(outputs[0]), 50, 31, 3), np.uint8)
        options["letterbox"] = fv.yolo.preprocess(photos, preset)[1]
    function = unchecked(draw.one_of(fv.yolo.postprocess, fv.yolo.postprocess_padded))
    return Call(partial(function, outputs, preset, **options), kind="exact", takes_out=False)


OTHERS = [box_iou, box_convert, box_encode, box_decode, yolo_box, preprocess, postprocess]

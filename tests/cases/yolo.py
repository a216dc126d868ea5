import itertools

import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import FLOATS, vast

PRESETS = ["yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end", "rtdetr", "yolo26"]
PRESETS_AND_TASKS = [(name, "detect") for name in PRESETS] + [("yolov5", "segment")]
PRESETS_AND_TASKS += itertools.product(["yolov8", "end_to_end"], ["segment", "pose", "obb"])
V5, V8 = fv.yolo.preset("yolov5", size=64, num_classes=2, normalized=True), fv.yolo.preset("yolov8")


def decode_example(a):
    x, grid = a.floats(2, 90, 7), a.floats(90, 2, low=1, high=9)
    return Args(x, grid, 8, [9, 13], logits=True, return_max=True)


@example(decode_example)
@case(fv.yolo_decode)
def yolo_decode(draw):
    rows = (draw.integer(1, 3), *(draw.size([1, 3, 8, 21, 0], [60, 81]) for _ in range(2)))

    def broadcast(low, high):
        shape = [draw.one_of(extent, 1) for extent in (*rows, 2)][draw.integer(0, 3) :]
        return draw.array(draw.rng.uniform(low, high, shape), draw.one_of(*FLOATS, np.int32))

    x = draw.features(*rows, draw.size([4, 5, 6, 16, 17, 85], [25, 85]))
    options = {"offset": draw.one_of(0, 0.5), "logits": draw.flag(), "return_max": draw.flag()}
    return Args(x, broadcast(0, 4), broadcast(1, 4), broadcast(1, 4), **options)


@case(fv.yolo_box, out="all")
def yolo_box(draw):
    images, anchors, classes = draw.integer(1, 3), draw.integer(1, 3), draw.size([1, 3, 17], [80])
    sides, iou_aware = (draw.size([1, 4, 13, 17], [38, 52]) for _ in range(2)), draw.flag()
    return Args(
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


def preset_of(draw, name=None, **fields):
    size = tuple(draw.size([32, 64, 96], [320, 416]) for _ in range(2))
    return fv.yolo.preset(name or draw.one_of(*PRESETS), size=size, **fields)


@limit("sides from 1 to 1073741823", vast(2**30, 1, dtype=np.uint8), V8)
@limit("images must be at most 1048576", vast(2**20 + 1, 1, 1, 3, dtype=np.uint8), V8)
@example(lambda a: Args([a.image(50, 90), a.image(33, 7)], V5, dtype=a.dtype))
@case(fv.yolo.preprocess)
def preprocess(draw):
    def photo():
        sides = (draw.size([1, 2, 9, 32, 47, 130], [240, 701]) for _ in range(2))
        shape = (*sides, *draw.one_of((3,), (), (1,), (4,)))
        return draw.laid_out(draw.rng.integers(0, 256, shape, np.uint8))

    interpolation, mean = draw.one_of("bilinear", "bicubic"), draw.one_of(0, (124, 116, 104))
    preset = preset_of(draw, interpolation=interpolation, mean=mean)
    options = {"channel_order": draw.one_of("rgb", "bgr"), "dtype": np.dtype(draw.dtype).name}
    return Args([photo() for _ in range(draw.integer(1, 3))], preset, **options)


def raw_heads(draw, preset, images):
    box_fields = 5 if preset.head in ("yolov5", "yolox") else 4 * preset.dfl_bins
    fields = (box_fields + preset.num_classes) * (3 if preset.head == "yolov5" else 1)
    shapes = [(images, fields, *np.floor_divide(preset.size, s)) for s in sorted(preset.strides)]
    mean = draw.size([-1, -4], [-5])
    return [draw.rng.normal(mean, 1.5, shape) for shape in shapes]


def export(draw, preset, images):
    rows = sum(np.prod(np.floor_divide(preset.size, stride)) for stride in (8, 16, 32))
    rows *= 3 if preset.head == "yolov5" else 1
    extent = {"yolox": 3, "rtdetr": 1}.get(preset.head, 60)
    boxes = draw.boxes(images * rows, extent).reshape(images, rows, 4)
    columns = preset.num_classes + (preset.head in ("yolov5", "yolox"))
    scores = (draw.rng.random((images, rows, columns)) ** draw.size([1, 6], [30])).round(2)
    width = {"detect": 0, "obb": 1, "pose": np.prod(preset.keypoints)}[preset.task]
    extras = draw.rng.uniform(-4, 60, (images, rows, width))
    if preset.head == "end_to_end":
        classes = draw.rng.integers(0, preset.num_classes, (images, rows))
        return [np.dstack([boxes, scores[..., 0], classes, extras])]
    if preset.head == "ppyoloe":
        return [boxes, scores.swapaxes(1, 2)]
    joined = np.dstack([boxes, scores, extras])
    return [joined.swapaxes(1, 2) if preset.head in ("yolov8", "yolov10") else joined]


def example_heads(a):
    return [a.floats(2, 21, side, side, low=-4, high=3) for side in (8, 4, 2)]


@limit("images in outputs must be at most 1048576", vast(2**20 + 1, 84, 0), V8)
@limit("rows in outputs must be at most 1073741823", vast(1, 84, 2**30), V8)
@limit("rows times classes", vast(1, 84, 2**24), V8, multi_label=True)
@example(lambda a: Args(example_heads(a), V5))
@case(fv.yolo.postprocess, check_values=False)
def postprocess(draw, tasks=("detect", "pose", "obb")):
    # GPUs have no masks, so tests/python/test_yolo_tasks.py covers those.
    name, task = draw.one_of(*(kind for kind in PRESETS_AND_TASKS if kind[1] in tasks))
    count, keypoints = draw.size([1, 3, 16, 17, 80], [20, 80]), draw.one_of((17, 3), (2, 2))
    preset = preset_of(draw, name, num_classes=count, task=task, keypoints=keypoints)
    photos = np.zeros((draw.integer(1, 3), 50, 31, 3), np.uint8)
    has_heads = task == "detect" and preset.head not in ("end_to_end", "rtdetr")
    form = raw_heads if has_heads and draw.flag() else export
    return Args(
        [draw.array(draw.with_specials(output)) for output in form(draw, preset, len(photos))],
        preset,
        fv.yolo.preprocess(photos, preset)[1] if draw.flag() else None,
        score_threshold=draw.one_of(0.25, 0.05, 0.5),
        iou_threshold=draw.one_of(0.45, 0.1, 1),
        max_detections=draw.one_of(300, 1, 7),
        multi_label=draw.flag(),
        class_agnostic=draw.flag(),
        classes=draw.one_of(None, None, range(0, count, 2)),
    )


@example(lambda a: Args(example_heads(a), V5, multi_label=True))
@case(fv.yolo.postprocess_padded, out="all contiguous", check_values=False)
def postprocess_padded(draw):
    return postprocess.make(draw, tasks=("detect",))

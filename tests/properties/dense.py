"""Random calls of the dense operators."""

from functools import partial

import numpy as np

import foveal as fv
from properties.calls import Call, Differentiable
from properties.draw import FLOATS, ODD, TINY, cast

FORMATS = ["xyxy", "xywh", "cxcywh"]


def map_shape(draw):
    sides = (draw.size([1, 2, 5, 16, 17, 35], [40, 67]) for _ in range(2))
    return (draw.integer(1, 3), draw.channels(), *sides)


def rois(draw, images, extent):
    count, dtype = draw.size([1, 2, 9, 0], [150, 400]), draw.one_of(*FLOATS)
    corners = draw.sprinkled(draw.boxes(count, extent), [*TINY, 17e6, -3e9, 1e30, -1e30, 3e38])
    largest = 6e4 if dtype == np.float16 else np.inf
    corners = corners.clip(-largest, largest)
    if draw.flag():
        return fv.Ragged(draw.array(corners, dtype), draw.offsets(images, count))
    return draw.array(np.column_stack([draw.rng.integers(0, images, count), corners]), dtype)


def sampling(draw):
    return {"sampling_ratio": draw.one_of(0, 2, 1, 5), "aligned": draw.flag()}


def roi_align(draw):
    shape, scale = map_shape(draw), draw.one_of(1, 0.25, 0.3)
    boxes, bins = rois(draw, shape[0], max(shape[2:]) / scale), draw.several(2, 1, 2, 7, 14, 17)
    options = {"boxes": boxes, "spatial_scale": scale, **sampling(draw)}
    layout = draw.one_of(None, False, True)
    return Differentiable(
        (draw.features(*shape),),
        partial(fv.roi_align, output_size=bins, **options),
        partial(fv.roi_align_backward, input_shape=shape, channels_last=layout, **options),
    )


def multi_scale_roi_align(draw):
    images, channels, height, width = map_shape(draw)
    levels = range(draw.integer(2, 4))
    shapes = [(images, channels, -(-height >> level), -(-width >> level)) for level in levels]
    extent = 4 * max(height, width)
    bins = tuple(draw.size([1, 3, 7], [7, 14]) for _ in range(2))
    options = {
        "boxes": rois(draw, images, extent),
        "spatial_scales": [0.25 / 2**level for level in levels],
        "canonical_scale": extent / 2,
        **sampling(draw),
    }
    return Differentiable(
        tuple(draw.features(*shape) for shape in shapes),
        lambda *maps, **keywords: fv.multi_scale_roi_align(
            maps, **options, output_size=bins, **keywords
        ),
        partial(fv.multi_scale_roi_align_backward, input_shapes=shapes, **options),
    )


def im2sequence(draw):
    shape = map_shape(draw)
    padding, dilation = draw.several(4, 0, 0, 1, 4), draw.several(2, 1, 1, 2, 5)
    room = np.add(shape[2:], padding[:2]) + padding[2:]
    kernel = np.minimum(draw.several(2, 3, 1, 2, 4, 16, 35), (room - 1) // dilation + 1)
    stride = np.array(draw.several(2, 1, 1, 2, 3, 16))
    while np.prod([*shape, *kernel]) > stride.prod() * (4e6 if draw.large else 1e5):
        stride[np.argmax(kernel / stride)] *= 2
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    if draw.flag():
        options["out_stride"] = draw.one_of(1, 3)
        most = np.multiply(shape[2:], options["out_stride"])
        options["sizes"] = draw.indices(draw.rng.integers(0, most + 1, (shape[0], 2)))
    return Differentiable(
        (draw.features(*shape),),
        partial(fv.im2sequence, **options),
        partial(fv.im2sequence_backward, input_shape=shape, channels_last=draw.flag(), **options),
        kind="exact",
    )


def box_clip(draw):
    images, rows = draw.integer(1, 4), draw.size([1, 3, 4, 37, 0], [30000])
    shape = (rows, *draw.one_of((4,), (3, 4), (20,)))
    boxes = draw.array(draw.sprinkled(draw.rng.uniform(-20, 120, shape)))
    info = draw.rng.uniform([10, 10, 0.5], [100, 100, 2], (images, 3))[:, : draw.one_of(3, 2)]
    arguments = fv.Ragged(boxes, draw.offsets(images, rows)), draw.array(info, draw.one_of(*FLOATS))
    return Call(partial(fv.box_clip, *arguments, inclusive=draw.flag()), kind="exact")


def yolo_decode(draw):
    rows = (draw.integer(1, 3), *(draw.size([1, 3, 8, 21, 0], [60, 81]) for _ in range(2)))

    def broadcast(least, most):
        shape = [draw.one_of(extent, 1) for extent in (*rows, 2)][draw.integer(0, 3) :]
        return draw.array(draw.rng.uniform(least, most, shape), draw.one_of(*FLOATS, np.int32))

    x = draw.features(*rows, draw.size([4, 5, 6, 16, 17, 85], [25, 85]))
    options = {"offset": draw.one_of(0, 0.5), "logits": draw.flag(), "return_max": draw.flag()}
    arguments = x, broadcast(0, 4), broadcast(1, 4), broadcast(1, 4)
    return Call(partial(fv.yolo_decode, *arguments, **options))


def nms_arguments(draw):
    count = draw.size([1, 2, 17, 100, 700, 2500, 0], [20000])
    corners = draw.boxes(count, draw.one_of(100, 8, 2000)) + draw.one_of(0, 0, 1e6)
    corners *= draw.one_of(1, 1, 1, 1e-21, 1e17)  # Areas that are denormal, or near overflow.
    if count > 0 and draw.flag():
        corners[0] = [corners.min(), corners.min(), corners.max(), corners.max()]
    scores = draw.sprinkled(draw.rng.random(count).round(draw.one_of(9, 1)))
    options = {
        "iou_threshold": draw.one_of(0.5, 0.1, 0.3, 0.7, 1 / 3, 0, 1e-9, 0.99, 1),
        "classes": draw.indices(draw.rng.integers(-1, draw.one_of(2, 80), count))
        if draw.flag()
        else None,
        "score_threshold": draw.one_of(None, None, 0.3, 0),
        "max_detections": draw.one_of(None, None, 1, 10, 300),
        "box_format": draw.one_of("xyxy", *FORMATS),
    }
    boxes = draw.array(draw.sprinkled(corners, ODD), draw.one_of(np.float32, *FLOATS))
    return boxes, draw.placed(cast(scores, draw.dtype)), options


def nms(draw):
    boxes, scores, options = nms_arguments(draw)
    if draw.flag():
        boxes = fv.Ragged(boxes, draw.offsets(draw.integer(1, 4), len(boxes)))
    padded = options["max_detections"] is not None and draw.flag()
    function = partial(fv.nms_padded if padded else fv.nms, boxes, scores, **options)
    return Call(function, kind="exact", takes_out=False)


DIFFERENTIABLE = [roi_align, multi_scale_roi_align, im2sequence]
OTHERS = [box_clip, yolo_decode, nms]

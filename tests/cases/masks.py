import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import FLOATS, vast


def image_size(draw):
    return tuple(draw.size([1, 7, 31, 64, 90], [300, 700]) for _ in range(2))


def boxes_in(draw, size):
    corners = draw.boxes(draw.size([1, 2, 9, 0], [40]), max(size))
    return draw.array(draw.with_specials(corners), draw.one_of(*FLOATS))


@limit("image_size must be at most 1073741823", vast(1, 2, 2), vast(1, 4), (2**30, 1))
@limit("number of boxes must be at most", vast(2**30, 2, 2), vast(2**30, 4), (9, 9))
@limit("MemoryError paste_masks", vast(1, 2, 2), [[0, 0, 1e9, 1e9]], (10**9, 10**9))
@example(lambda a: Args(a.floats(5, 7, 7, low=0), a.boxes(5), (24, 30)))
@case(fv.paste_masks)
def paste_masks(draw):
    size = image_size(draw)
    boxes = boxes_in(draw, size)
    sides = (draw.size([1, 2, 7, 28], [28, 56]) for _ in range(2))
    masks = draw.features(len(boxes), *draw.one_of((), (1,)), *sides)
    return Args(masks, boxes, size, threshold=draw.one_of(0.5, 0.01, 1))


@limit("boxes must be at most", vast(1, 2, 2), vast(2**30, 1), vast(2**30, 4), input_size=8)
@limit("sides of prototypes must be", vast(1, 2**30, 1), vast(1, 1), vast(1, 4), input_size=8)
@example(lambda a: Args(a.floats(6, 8, 8), a.floats(5, 6), a.boxes(5), input_size=32))
@case(fv.yolo.assemble_masks)
def assemble_masks(draw):
    size, depth = image_size(draw), draw.size([1, 3, 4, 9, 32], [32])
    preset = fv.yolo.preset("yolov8", size=draw.size([32, 64], [320]))
    letterbox = fv.yolo.preprocess(vast(*size, dtype=np.uint8), preset)[1]
    sides = (draw.size([1, 5, 8, 16], [80]) for _ in range(2))
    boxes = boxes_in(draw, size)
    coefficients = draw.array(draw.rng.standard_normal((len(boxes), depth)), draw.one_of(*FLOATS))
    geometry = {"letterbox": letterbox} if draw.flag() else {"input_size": size}
    return Args(
        draw.features(*draw.one_of((), (1,)), depth, *sides), coefficients, boxes, **geometry
    )

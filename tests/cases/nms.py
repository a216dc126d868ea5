import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import BOX_FORMATS, FLOATS, vast


def scored(draw, boxes, caps=(None, None, 1, 10, 300)):
    """These boxes as an array, their scores, and the options that every kind of NMS has."""
    scores = draw.with_specials(draw.rng.random(len(boxes)).round(draw.one_of(9, 1)))
    classes = draw.rng.integers(-1, draw.one_of(2, 80), len(boxes))
    options = {
        "iou_threshold": draw.one_of(0.5, 0.1, 0.3, 0.7, 1 / 3, 0, 1e-9, 0.99, 1),
        "classes": draw.indices(classes) if draw.flag() else None,
        "score_threshold": draw.one_of(None, None, 0.3, 0),
        "max_detections": draw.one_of(*caps),
        "overlap": draw.one_of("iou", "iou", "ios"),
    }
    boxes = draw.array(draw.with_specials(boxes), draw.one_of(np.float32, *FLOATS))
    return boxes, draw.array(scores), options


def candidates(draw, **choices):
    count = draw.size([1, 2, 17, 100, 700, 2500, 0], [20000])
    corners = draw.boxes(count, draw.one_of(100, 8, 2000)) + draw.one_of(0, 0, 1e6)
    corners *= draw.one_of(1, 1, 1, 1e-21, 1e17)  # Areas that are denormal, or near overflow.
    if count > 0 and draw.flag():
        corners[0] = [corners.min(), corners.min(), corners.max(), corners.max()]
    boxes, scores, options = scored(draw, corners, **choices)
    return boxes, scores, options | {"box_format": draw.one_of("xyxy", *BOX_FORMATS)}


@limit("number of boxes must be at most 1073741823", vast(2**30, 4), vast(2**30), 0.5)
@limit("MemoryError nms: cannot allocate", vast(2**29, 4), vast(2**29), 0.5)
@example(lambda a: Args(a.ragged(2500, 0, 70, side=200), a.floats(2570), 0.5))
@case(fv.nms)
def nms(draw):
    boxes, scores, options = candidates(draw)
    return Args(draw.ragged(boxes) if draw.flag() else boxes, scores, **options)


@example(lambda a: Args(a.ragged(90, 4), a.floats(94), 0.3, max_detections=20))
@case(fv.nms_padded, out="all")
def nms_padded(draw):
    boxes, scores, options = candidates(draw, caps=(1, 10, 300))
    return Args(draw.ragged(boxes) if draw.flag() else boxes, scores, **options)


@limit("number of boxes must be at most 1073741823", vast(2**30, 4), vast(2**30))
@limit("MemoryError soft_nms: cannot allocate", vast(2**29, 4), vast(2**29))
@example(lambda a: Args(a.ragged(300, 0, 70, side=200), a.floats(370)))
@case(fv.soft_nms)
def soft_nms(draw):
    count = draw.size([1, 2, 17, 100, 700, 0], [3000])
    corners = draw.boxes(count, draw.one_of(100, 8)) * draw.one_of(1, 1, 1, 1e-21, 1e17)
    boxes, scores, options = scored(draw, corners)
    del options["overlap"]
    options |= {
        "method": draw.one_of("gaussian", "linear"),
        "sigma": draw.one_of(0.5, 0.02, 1e-300),
        "score_threshold": draw.one_of(0.001, 0.3, 0, -np.inf),
        "box_format": draw.one_of("xyxy", *BOX_FORMATS),
    }
    return Args(draw.ragged(boxes) if draw.flag() else boxes, scores, **options)


@limit("scores per image must be at most", vast(1, 2**20, 4), vast(1, 2**10, 2**20), 0, 0, -1, -1)
@limit("classes must be at most 16777216", vast(1, 1, 4), vast(1, 2**24 + 1, 1), 0, 0, -1, -1)
@limit("images must be at most 1048576", vast(2**21, 0, 4), vast(2**21, 1, 0), 0, 0, -1, -1)
@example(lambda a: Args(a.boxes(90).reshape(2, 45, 4), a.floats(2, 3, 45), 0, 0.1, 20, 30))
@case(fv.matrix_nms)
def matrix_nms(draw):
    images, classes = draw.integer(1, 3), draw.size([1, 2, 5, 0], [8])
    count = draw.size([1, 2, 17, 100, 400, 0], [2100])
    corners = draw.boxes(images * count, draw.one_of(100, 8)) * draw.one_of(1, 1, 1, 1e-21, 1e17)
    scores = draw.rng.uniform(-0.2, 1, (images, classes, count)).round(draw.one_of(9, 1))
    return Args(
        draw.array(draw.with_specials(corners).reshape(images, count, 4), draw.one_of(*FLOATS)),
        draw.array(draw.with_specials(scores)),
        *draw.several(2, 0.3, 0.01, 0, -np.inf),
        *draw.several(2, -1, 300, 10, 1, 0),
        use_gaussian=draw.flag(),
        gaussian_sigma=draw.one_of(2, 0.5, 1e300),
        background_label=draw.integer(-1, 1),
        normalized=draw.flag(),
        return_index=True,
    )


def proposal_example(a):
    sizes = a.floats(2, 2, low=30, high=50)
    return Args(a.floats(2, 3, 5, 6), a.floats(2, 12, 5, 6), sizes, a.boxes(90), a.floats(90, 4))


def vast_proposals(images, side):
    maps = vast(images, 1, side, side), vast(images, 4, side, side)
    return *maps, vast(images, 2), vast(side, side, 1, 4), vast(side, side, 1, 4)


@limit("scores per image must be at most", *vast_proposals(1, 2**15))
@limit("images must be at most 1048576", *vast_proposals(2**21, 1))
@example(proposal_example)
@case(fv.generate_proposals)
def generate_proposals(draw):
    images, per_cell = draw.integer(1, 3), draw.size([1, 3, 0], [5])
    height, width = draw.size([1, 4, 30], [60]), draw.size([1, 7, 25], [50])
    scores = draw.rng.uniform(-0.2, 1, (images, per_cell, height, width)).round(draw.one_of(9, 1))
    deltas = draw.rng.normal(0, draw.one_of(0.3, 5), (images, 4 * per_cell, height, width))
    anchors = draw.boxes(height * width * per_cell, draw.one_of(100, 8))
    shape = draw.one_of((-1, 4), (height, width, per_cell, 4))
    arrays = [scores, deltas, draw.rng.uniform(0, 150, (images, 2)), anchors.reshape(shape)]
    return Args(
        *(draw.array(draw.with_specials(values)) for values in arrays),
        draw.array(draw.rng.random(anchors.shape)),
        pre_nms_top_n=draw.one_of(300, 20, 1, 0),
        post_nms_top_n=draw.one_of(1000, 10, 0),
        nms_thresh=draw.one_of(0.7, 0.3, 1, 0),
        min_size=draw.one_of(0, 4),
        eta=draw.one_of(1, 0.99, 0.5),
        pixel_offset=draw.flag(),
    )


@limit("min_level must be at least -1000", vast(1, 4), -1001, -1000, 4, 224)
@limit("number of boxes must be at most 1073741823", vast(2**30, 4), 2, 5, 4, 224)
@limit("max_level must be at most 101", vast(1, 4), 2, 102, 4, 224)
@example(lambda a: Args(a.boxes(90), 2, 5, 4, 10))
@case(fv.distribute_fpn_proposals)
def distribute_fpn_proposals(draw):
    count = draw.size([1, 17, 300, 0], [3000])
    rois = draw.array(draw.with_specials(draw.boxes(count, 900)))
    lengths = draw.indices(draw.rng.multinomial(count, [0.5, 0, 0.5])) if draw.flag() else None
    levels = draw.integer(0, 2), draw.integer(2, 6), draw.integer(2, 4), draw.one_of(224, 32)
    return Args(rois, *levels, pixel_offset=draw.flag(), rois_num=lengths)


def rotated_call(draw, columns, **own):
    count = draw.size([1, 2, 17, 100, 700, 1500, 0], [6000])
    fields = draw.rotated_boxes(count, draw.one_of(100, 8, 2000), columns)
    fields[:, :2] += draw.one_of(0, 0, 1e6)
    fields[:, :-1] *= draw.one_of(1, 1, 1, 1e-14, 1e11)  # Volumes near underflow and overflow.
    boxes, scores, options = scored(draw, fields)
    return Args(draw.ragged(boxes) if draw.flag() else boxes, scores, **options, **own)


@limit("number of boxes must be at most 1073741823", vast(2**30, 5), vast(2**30), 0.5)
@example(lambda a: Args(a.rotated_boxes(1500, 5), a.floats(1500), 0.3))
@case(fv.rotated.nms)
def rotated_nms(draw):
    return rotated_call(draw, 5)


@limit("number of boxes must be at most 1073741823", vast(2**30, 7), vast(2**30), 0.5)
@example(lambda a: Args(a.rotated_boxes(1500, 7), a.floats(1500), 0.2, bev=False))
@case(fv.boxes3d.nms)
def boxes3d_nms(draw):
    return rotated_call(draw, 7, bev=draw.flag())

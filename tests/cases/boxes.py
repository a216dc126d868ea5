import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import BOX_FORMATS, FLOATS, vast


def boxes(draw, *shape, dtype=None):
    corners = draw.with_specials(draw.boxes(int(np.prod(shape)), 2))
    return draw.array(corners.reshape(*shape, 4), dtype)


def batch_shape(draw):
    return draw.integer(1, 3), draw.size([1, 3, 4, 17, 70, 0], [100001])


def coding(draw, rows):
    shape = [draw.one_of(extent, 1) for extent in rows][draw.integer(0, 2) :]
    variances = draw.one_of((1, 1, 1, 1), (0.1, 0.1, 0.2, 0.2), None)
    return {
        "priors": boxes(draw, *shape, dtype=draw.one_of(*FLOATS)),
        "variances": variances or draw.array(draw.rng.uniform(0.1, 1, (*shape, 4))),
        "inclusive": draw.flag(),
    }


@limit("MemoryError box_iou: cannot allocate", vast(10**6, 4), vast(10**6, 4))
@example(lambda a: Args(a.boxes(300), a.boxes(300), overlap="iof", paired=True))
@example(lambda a: Args(a.boxes(30), a.boxes(41)))
@case(fv.box_iou)
def box_iou(draw):
    rows, columns = (draw.size([1, 3, 16, 17, 70, 0], [700, 1025]) for _ in range(2))
    if paired := draw.one_of(False, False, True):
        rows = columns = rows * draw.size([1, 3], [100])
    options = {"overlap": draw.one_of("iou", "ios", "iof"), "paired": paired}
    pair = boxes(draw, rows), boxes(draw, columns, dtype=draw.one_of(*FLOATS))
    return Args(*pair, box_format=draw.one_of(*BOX_FORMATS), **options)


@case(fv.box_convert)
def box_convert(draw):
    return Args(boxes(draw, *batch_shape(draw)), *draw.several(2, *BOX_FORMATS))


@case(fv.box_encode)
def box_encode(draw):
    rows = batch_shape(draw)
    return Args(boxes(draw, *rows), **coding(draw, rows))


@case(fv.box_decode)
def box_decode(draw):
    rows = batch_shape(draw)
    return Args(draw.features(*rows, 4), max_log_scale=draw.one_of(None, 1.0), **coding(draw, rows))


@limit("boxes: an array has at most 8 axes", vast(*[1] * 8, 4), (5, 5))
@example(lambda a: Args(a.ragged(300, 0, 7), [[20, 25], [5, 5], [9, 14]]))
@case(fv.box_clip)
def box_clip(draw):
    shape = (draw.size([1, 3, 4, 37, 0], [30000]), *draw.one_of((4,), (3, 4), (20,)))
    batch = draw.ragged(draw.array(draw.with_specials(draw.rng.uniform(-20, 120, shape))))
    info = draw.rng.uniform([10, 10, 0.5], [100, 100, 2], (len(batch), 3))[:, : draw.one_of(3, 2)]
    return Args(batch, draw.array(info, draw.one_of(*FLOATS)), inclusive=draw.flag())


def rotated_pairs(draw, columns):
    paired = draw.flag()
    counts = [draw.size([1, 3, 16, 17, 70, 0], [300, 1025]) for _ in range(2)]
    a, b = (
        draw.with_specials(draw.rotated_boxes(count, 2, columns))
        for count in (counts[0], counts[not paired])
    )
    return {"a": draw.array(a), "b": draw.array(b, draw.one_of(*FLOATS)), "paired": paired}


@limit("MemoryError rotated.iou: cannot allocate", vast(10**6, 5), vast(10**6, 5))
@example(lambda a: Args(a.rotated_boxes(40, 5), a.rotated_boxes(70, 5)))
@case(fv.rotated.iou)
def rotated_iou(draw):
    return Args(**rotated_pairs(draw, 5), overlap=draw.one_of("iou", "ios", "iof"))


@example(lambda a: Args(a.rotated_boxes(40, 7), a.rotated_boxes(70, 7)))
@case(fv.boxes3d.iou)
def boxes3d_iou(draw):
    return Args(**rotated_pairs(draw, 7), bev=draw.flag())


@limit("axes of boxes must be at most 7", vast(*[1] * 7, 5))
@case(fv.rotated.corners)
def rotated_corners(draw):
    rows = batch_shape(draw)
    fields = draw.with_specials(draw.rotated_boxes(int(np.prod(rows)), 2, 5))
    return Args(draw.array(fields.reshape(*rows, 5)))


@limit("points in a set must be at most 1073741823", vast(2**30, 2))
@example(lambda a: Args(a.floats(3, 50, 2)))
@case(fv.rotated.from_points)
def rotated_from_points(draw):
    points = draw.features(draw.size([1, 3, 0], [40]), draw.size([1, 2, 4, 33, 200, 0], [900]), 2)
    is_ragged = draw.flag() or points.shape[1] == 1  # That array would look like a contour.
    return Args(draw.ragged(points.reshape(-1, 2)) if is_ragged else points)

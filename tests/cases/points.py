import numpy as np

import foveal as fv
from cases.call import Args, arrays_in
from cases.case import case, example, limit
from cases.draw import FLOATS, NOT_FINITE, SPECIALS, TINY, vast


def clouds(draw, count, columns, rows):
    """`count` clouds in any of their forms, with ties and special values."""
    forms = ["batch", "ragged"] + ["one"] * (count == 1)
    form = draw.one_of(*forms)
    values = draw.features(*[count] * (form == "batch"), rows, columns)
    return draw.ragged(values, count) if form == "ragged" else values


def points_and_queries(draw):
    count, columns = draw.integer(1, 3), draw.one_of(3, 3, 1, 2, 5)
    points = clouds(draw, count, columns, draw.size([1, 5, 40, 300, 0], [3000]))
    return points, clouds(draw, count, columns, draw.size([1, 9, 0], [700]))


def neighbour_count(draw):
    return draw.one_of(1, 3, 16, 17, 40, 0, 280)


def ball(draw):
    radius = draw.one_of(1, 0.3, 2.5, 0, 1e-30, np.inf)
    arguments = *points_and_queries(draw), radius, neighbour_count(draw)
    return Args(*arguments, min_radius=min(draw.one_of(0, 0.25, 1), radius))


@limit("number of clouds must be at most 16777216", vast(2**24 + 1, 0, 3), 1)
@limit("columns of points must be at most 65536", vast(1, 2**16 + 1), 1)
@limit("count must be at most 1073741823", vast(1, 3), 2**30)
@example(lambda a: Args(a.floats(2, 300, 3), 40))
@case(fv.points.farthest)
def farthest(draw):
    items, rows = draw.integer(1, 3), draw.size([1, 5, 40, 300, 0], [3000])
    count = draw.size([1, 7, 50, 0], [400])
    if draw.integer(0, 3) == 0:
        rows = min(rows, 300)
        return Args(draw.features(*[items] * draw.flag(), rows, rows), count, precomputed=True)
    points = clouds(draw, items, draw.one_of(3, 3, 1, 2, 9), rows)
    if not isinstance(points, fv.Ragged):
        return Args(points, count, start=draw.integer(0, max(rows - 1, 0)))
    return Args(points, draw.indices(draw.rng.integers(0, 60, items)) if draw.flag() else count)


@limit("queries must be at most 1073741823", vast(2, 1, 3), vast(2, 2**29, 3), 0)
@limit("k must be at most 1073741823", vast(1, 3), vast(1, 3), 2**30)
@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 5))
@case(fv.points.nearest, out="all")
def nearest(draw):
    return Args(*points_and_queries(draw), neighbour_count(draw), squared=draw.flag())


@case(fv.points.nearest_backward, out="all")
def nearest_backward(draw):
    points, queries = points_and_queries(draw)
    indices = arrays_in(fv.points.nearest(points, queries, draw.one_of(3, 1, 17, 0))[0])[0]
    grad = draw.features(*indices.shape)
    return Args(grad, points, queries, draw.indices(indices), squared=draw.flag())


@limit("k must be at most 1073741823", vast(1, 3), vast(1, 3), 1, 2**30)
@limit("points must be at most 1073741823", vast(2**30, 3), vast(1, 3), 1, 1)
@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 0.5))
@case(fv.points.ball_query)
def ball_query(draw):
    return ball(draw)


@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 0.5, 16))
@case(fv.points.ball_query_padded)
def ball_query_padded(draw):
    return ball(draw)


# Products of 1e30 would overflow in float32, where a fused multiply-add changes the outcome.
FACTORS = [*NOT_FINITE, *TINY]
ROWS, CUBE = vast(4, 2), np.float32([[0, 0, 0, 1, 1, 1, 0]])


def features(draw, specials=SPECIALS):
    """Features in any of their forms, and the number of rows in each cloud."""
    items, rows = draw.integer(1, 3), draw.size([1, 5, 40, 300, 0], [3000])
    form = draw.one_of("one", "batch", "ragged")
    shape = (*[items] * (form == "batch"), rows, draw.channels())
    values = draw.features(*shape, specials=specials)
    if draw.flag():  # Channels first.
        values = np.ascontiguousarray(values.swapaxes(-1, -2)).swapaxes(-1, -2)
    if form != "ragged":
        return values, np.full(shape[:-2], rows)
    values = draw.ragged(values, items)
    return values, values.lengths


def indices_into(draw, lengths, *inner):
    rows = draw.size([1, 3, 70, 0], [900])
    if draw.flag():
        shape = (*lengths.shape, rows, *inner)
        limits = lengths.reshape(-1, *[1] * (len(shape) - 1))
        return draw.indices(draw.rng.integers(-1, limits, shape))
    batch = draw.ragged(np.zeros(rows), lengths.size)
    limits = lengths.repeat(batch.lengths).reshape(-1, *[1] * len(inner))
    return fv.Ragged(draw.indices(draw.rng.integers(-1, limits, (rows, *inner))), batch.offsets)


@limit("indices must number at most 1073741823", ROWS, vast(2**15, 2**15, dtype=np.int32))
@limit("values must have at most 16777216 items", vast(2**24 + 1, 0, 3), [[0]])
@example(lambda a: Args(a.floats(30, 20), a.put(np.arange(-1, 29).reshape(10, 3))))
@case(fv.points.group)
def group(draw):
    values, lengths = features(draw)
    return Args(values, indices_into(draw, lengths, *draw.one_of([], [1], [5])))


@case(fv.points.group_backward, factors=["grad"])
def group_backward(draw, forward, y):
    return Args()


@example(lambda a: Args(a.floats(30, 20), a.put(np.arange(-1, 29).reshape(10, 3)), a.floats(10, 3)))
@case(fv.points.interpolate, factors=["values", "weights"])
def interpolate(draw):
    values, lengths = features(draw, FACTORS)
    indices = indices_into(draw, lengths, draw.size([3, 1, 0, 80], [3]))
    weights = draw.rng.standard_normal(arrays_in(indices)[0].shape)
    weights = weights if draw.linear else draw.with_specials(weights, NOT_FINITE)
    return Args(values, indices, draw.array(weights, draw.one_of(draw.dtype, np.float32)))


@case(fv.points.interpolate_backward, factors=["grad", "values", "weights"], out="all")
def interpolate_backward(draw, forward, y):
    grad = draw.features(*arrays_in(y)[0].shape, specials=FACTORS)
    return Args(grad=grad, weights_grad=draw.flag())


@limit("size must be at most 1073741823", ROWS, [0] * 4, 2**30)
@limit("MemoryError points.scatter: cannot allocate", ROWS, [0] * 4, 2**29)
@example(lambda a: Args(a.floats(30, 20), a.put(np.arange(30) % 7 - 1), 9, "max"))
@case(fv.points.scatter, factors=["values"])
def scatter(draw):
    values, size = features(draw)[0], draw.size([1, 4, 200, 0], [2, 900])
    index = draw.indices(draw.rng.integers(-1, size, arrays_in(values)[0].shape[:-1]))
    return Args(values, index, size, draw.one_of("sum", "mean", "max"))


@case(fv.points.scatter_backward)
def scatter_backward(draw, forward, y):
    return Args()


def scene(draw):
    """Points and boxes, with many points on faces, and boxes of very different sizes."""
    items, form = draw.integer(1, 3), draw.one_of("one", "batch", "ragged")
    batch = [items] * (form == "batch")
    rows, count = draw.size([1, 40, 700, 0], [3000, 18_000]), draw.size([1, 2, 30, 0], [60])
    points = draw.rng.uniform(0, [8, 8, 1, 1], (*batch, rows, 4))[..., : draw.one_of(3, 4)]
    points = (points * 4).round() / 4 if draw.flag() else points
    boxes = draw.rotated_boxes(int(np.prod(batch)) * count, 8, 7).reshape(*batch, count, 7)
    points = draw.array(draw.with_specials(points))
    boxes = draw.array(draw.with_specials(boxes), draw.one_of(draw.dtype, *FLOATS))
    if form == "ragged":
        return draw.ragged(points, items), draw.ragged(boxes, items)
    return points, boxes


def pooled_scene(draw):
    points, boxes = scene(draw)
    channels = draw.size([1, 3, 8, 17, 0], [17])
    values = draw.features(*arrays_in(points)[0].shape[:-1], channels)
    is_ragged = isinstance(points, fv.Ragged) and draw.flag()
    return fv.Ragged(values, points.offsets) if is_ragged else values, points, boxes


def example_scene(a):
    return a.floats(900, 3, low=0, high=12), a.rotated_boxes(20, 7, side=12)


@limit("points must number at most 1073741823", vast(2**30, 3), CUBE)
@example(lambda a: Args(*example_scene(a)))
@case(fv.boxes3d.points_in_boxes)
def points_in_boxes(draw):
    return Args(*scene(draw))


@limit("holds it must number at most 1073741823", vast(2**15, 3), CUBE.repeat(2**15, 0))
@example(lambda a: Args(*example_scene(a)))
@case(fv.boxes3d.points_in_boxes_all)
def points_in_boxes_all(draw):
    return Args(*scene(draw))


@limit("voxels of output_size must number at most", ROWS, vast(4, 3), CUBE, 1024)
@limit("MemoryError boxes3d.roi_aware_pool: cannot allocate", ROWS, vast(4, 3), CUBE, 1000)
@example(lambda a: Args(a.floats(900, 5), *example_scene(a), 3))
@case(fv.boxes3d.roi_aware_pool, factors=["values"])
def roi_aware_pool(draw):
    options = {"mode": draw.one_of("max", "avg"), "max_points": draw.one_of(None, 1, 3, 0)}
    return Args(*pooled_scene(draw), draw.one_of(2, 1, (3, 1, 5)), **options)


@case(fv.boxes3d.roi_aware_pool_backward, factors=["grad"])
def roi_aware_pool_backward(draw, forward, y):
    return Args()


@limit("rows of the result must number at most", ROWS, vast(4, 3), vast(2, 7), 2**29)
@limit("count must be at most 1073741823", ROWS, vast(4, 3), CUBE, 2**30)
@example(lambda a: Args(a.floats(900, 5), *example_scene(a), 8))
@case(fv.boxes3d.roi_point_pool, out="all")
def roi_point_pool(draw):
    return Args(*pooled_scene(draw), draw.one_of(1, 7, 100))


@case(fv.boxes3d.roi_point_pool_backward, factors=["grad"])
def roi_point_pool_backward(draw, forward, y):
    return Args()

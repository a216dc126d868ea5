import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import vast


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


@limit("k must be at most 1073741823", vast(1, 3), vast(1, 3), 2**30)
@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 5))
@case(fv.points.nearest, out="all")
def nearest(draw):
    return Args(*points_and_queries(draw), neighbour_count(draw), squared=draw.flag())


@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 0.5))
@case(fv.points.ball_query)
def ball_query(draw):
    return ball(draw)


@example(lambda a: Args(a.floats(300, 3), a.floats(50, 3), 0.5, 16))
@case(fv.points.ball_query_padded)
def ball_query_padded(draw):
    return ball(draw)

"""Farthest points, nearest neighbours and ball query, against brute force in NumPy."""

import numpy as np
import pytest

import foveal as fv
from foveal import points
from real_data import SWEEPS, real_data

NAN, INF = np.nan, np.inf


def squared_distances(cloud, query):
    """Summed column after column, and NaN where either point is not finite."""
    with np.errstate(all="ignore"):
        total = sum(np.square(column - own) for column, own in zip(cloud.T, query, strict=True))
    return np.where(np.isfinite(cloud).all(1) & np.isfinite(query).all(), total, NAN)


def plain_farthest(cloud, count, start=0):
    nearest, picks = np.where(np.isfinite(cloud).all(1), INF, -1), []
    while len(picks) < count and nearest.max(initial=-1) >= 0:
        picks.append(start if not picks and nearest[start] > 0 else nearest.argmax())
        nearest = np.fmin(nearest, squared_distances(cloud, cloud[picks[-1]]))
        nearest[picks[-1]] = -1
    return picks + [-1] * (count - len(picks))


def check_searches(cloud, queries, k, radius, backend=None, min_radius=0.0):
    indices, distances = points.nearest(cloud, queries, k, backend=backend)
    ball = {"min_radius": min_radius, "backend": backend}
    first = points.ball_query(cloud, queries, radius, k, **ball)
    every = points.ball_query(cloud, queries, radius, **ball)
    padded = points.ball_query_padded(cloud, queries, radius, k, **ball)
    inner, outer = np.square(np.array([min_radius, radius], cloud.dtype))
    for i, query in enumerate(queries):
        squares = squared_distances(cloud, query)
        order = np.argsort(squares, kind="stable")[: min(k, np.sum(~np.isnan(squares)))]
        missing = k - len(order)
        assert indices[i].tolist() == order.tolist() + [-1] * missing
        assert distances[i].tolist() == np.sqrt(squares[order]).tolist() + [INF] * missing
        inside = np.flatnonzero((squares < outer) & ((squares >= inner) | (squares == 0))).tolist()
        assert every[i].tolist() == inside
        assert first[i].tolist() == inside[:k]
        assert padded[i].tolist() == (inside + [-1] * k)[:k]


@pytest.mark.parametrize("squared", [False, True])
def test_the_gradients_of_distances_are_finite_differences(squared):
    rng = np.random.default_rng(0)
    rows, lengths = [rng.random((9, 3)), rng.random((6, 3))], [[7, 0, 2], [3, 1, 2]]
    clouds = [*map(fv.Ragged.from_lengths, rows, lengths)]
    grad = rng.standard_normal((6, 3))

    def loss_at(array, index, step):
        moved = [each.copy() for each in rows]
        moved[array][index] += step
        _, found = points.nearest(*map(fv.Ragged.from_lengths, moved, lengths), 3, squared=squared)
        return np.sum(grad * found.values, where=np.isfinite(found.values))

    indices, _ = points.nearest(*clouds, 3)
    out = tuple(fv.Ragged(np.empty_like(each.values), each.offsets) for each in clouds)
    found = points.nearest_backward(grad, *clouds, indices, squared=squared, out=out)
    for array, gradient in enumerate(found):
        assert gradient.lengths.tolist() == lengths[array]
        for index, slope in np.ndenumerate(out[array].values):
            rise = loss_at(array, index, 1e-6) - loss_at(array, index, -1e-6)
            assert slope == pytest.approx(rise / 2e-6, abs=1e-8)


def test_a_distance_of_zero_has_no_gradient():
    cloud = np.int16([[0, 0], [3, 4]])
    for_points, for_queries = points.nearest_backward([[7.0, 5]], cloud, cloud[:1], [[0, 1]])
    assert (for_points.tolist(), for_queries.tolist()) == ([[0, 0], [3, 4]], [[-3, -4]])
    with pytest.raises(ValueError, match="indices must be from -1 to 1, got 2"):
        points.nearest_backward([[7.0, 5]], cloud, cloud[:1], [[0, 2]])


UNIT = np.random.default_rng(0).random((7000, 3))
CLOUDS = {
    "uniform": UNIT * 8,
    "in one ball": UNIT / 2,
    "duplicates": UNIT * 0,
    "a few places": UNIT[np.arange(len(UNIT)) % 37] * 4,
    "lattice": np.floor(UNIT * 12) / 2,
    "line": UNIT[:, :1] * [100, 200, 0],
    "outliers": np.where(UNIT < 1e-3, 1e30, UNIT * 8),
    "overflowing": (UNIT - 0.5) * 6e38,
    "every scale": np.exp2(UNIT * 100 - 50),
    "on a map": UNIT * 8 + 5e6,
    "some not finite": np.select([UNIT < 0.03, UNIT > 0.97], [NAN, -INF], UNIT * 8),
    "two columns": UNIT[:, :2] * 20,
    "features": np.c_[UNIT, UNIT[::-1]] * 2,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CLOUDS)
def test_hard_clouds(name, dtype):
    cloud = CLOUDS[name].astype(dtype)
    assert points.farthest(cloud, 60, start=5).tolist() == plain_farthest(cloud, 60, 5)
    check_searches(cloud, cloud[:8], 16, 1.0)
    check_searches(cloud, cloud[-3:] + dtype(0.25), 300, 3.0, min_radius=2.0)


@pytest.mark.parametrize("name", ["uniform", "lattice", "a few places", "in one ball"])
@pytest.mark.parametrize("k", [1, 7, 24, 33, 100])
def test_many_queries_get_a_deep_tree(name, k):
    cloud = CLOUDS[name].astype(np.float32)
    indices, _ = points.nearest(cloud, cloud, k)
    inside = points.ball_query(cloud, cloud, 0.7, k)
    for i in range(0, len(cloud), 701):
        squares = squared_distances(cloud, cloud[i])
        assert indices[i].tolist() == np.argsort(squares, kind="stable")[:k].tolist()
        assert inside[i].tolist() == np.flatnonzero(squares < np.float32(0.7) ** 2)[:k].tolist()


@pytest.mark.parametrize("name", SWEEPS)
def test_real_sweeps(name):
    cloud = fv.io.read_points(real_data(f"lidar/{name}"))[:, :3]
    picks = points.farthest(cloud, 1000)
    assert picks[:30].tolist() == plain_farthest(cloud, 30)
    # The last pick is as far from the others as any point is.
    gaps = points.nearest(cloud[picks[:-1]], cloud, 1, squared=True)[1]
    assert gaps.argmax() == picks[-1]
    check_searches(cloud, cloud[[0, picks[500], -1]], 16, 0.8)


def test_a_point_near_the_origin_is_a_sample_too(backend):
    cloud = [[x, 0, 0] for x in (1, -1, 0.01, 0.8)]
    assert points.farthest(cloud, 3, backend=backend).tolist() == [0, 1, 2]


def test_duplicates_come_last_and_no_index_twice(backend):
    cloud = np.float32([[NAN], [5], [5], [0], [0], [INF], [2]])
    assert points.farthest(cloud, 6, backend=backend).tolist() == [1, 3, 6, 2, 4, -1]
    assert points.farthest(cloud, 5, start=4, backend=backend).tolist() == [4, 1, 6, 2, 3]


def test_every_point_in_turn(backend):
    cloud = CLOUDS["lattice"][:700]
    assert points.farthest(cloud, 702, backend=backend).tolist() == plain_farthest(cloud, 702)


def test_precomputed_distances(backend):
    clouds = CLOUDS["features"][:150].reshape(2, 75, 6)
    matrices = np.array([[squared_distances(cloud, point) for point in cloud] for cloud in clouds])
    picks = points.farthest(matrices, 80, start=3, precomputed=True, backend=backend)
    assert picks.tolist() == [plain_farthest(cloud, 80, 3) for cloud in clouds]
    odd = [[9, -2, 1, NAN], [0, 0, 0, 0], [0, 0, 0, 0], [7, 7, 7, 7]]
    assert points.farthest(odd, 4, precomputed=True, backend=backend).tolist() == [0, 3, 2, 1]


def test_indices_count_within_each_cloud(backend):
    clouds = fv.Ragged.from_lengths(UNIT[:403], [100, 0, 3, 300])
    queries = fv.Ragged.from_lengths(UNIT[-9:], [2, 3, 4, 0])
    counts = [7, 2, 5, 0]
    picks = points.farthest(clouds, counts, backend=backend)
    indices, distances = points.nearest(clouds, queries, 4, backend=backend)
    padded = points.ball_query_padded(clouds, queries, 0.6, 4, backend=backend)
    for i, (cloud, own) in enumerate(zip(clouds, queries, strict=True)):
        assert picks[i].tolist() == plain_farthest(cloud, counts[i])
        check_searches(cloud, own, 4, 0.6, backend)
        np.testing.assert_array_equal((indices[i], distances[i]), points.nearest(cloud, own, 4))
        np.testing.assert_array_equal(padded[i], points.ball_query_padded(cloud, own, 0.6, 4))
    inside = points.ball_query(clouds, queries, 0.6, 4, backend=backend)
    assert [row.tolist() for row in inside] == [row[row >= 0].tolist() for row in padded.values]
    out = tuple(fv.Ragged(np.zeros_like(x.values), x.offsets) for x in (indices, distances))
    assert points.nearest(clouds, queries, 4, out=out)[0].values is out[0].values


def test_a_dense_batch_is_its_clouds(backend):
    clouds = UNIT[:600].reshape(3, 200, 3)
    indices, _ = points.nearest(clouds, clouds[:, :5], 4, backend=backend)
    assert indices.tolist() == [points.nearest(x, x[:5], 4)[0].tolist() for x in clouds]
    picks = points.farthest(clouds, np.int64(9), backend=backend)
    assert picks.tolist() == [plain_farthest(cloud, 9) for cloud in clouds]


def test_the_edges_of_a_ball(backend):
    def inside(radius, **options):
        cloud = np.float32([[3, 4], [0, 0], [0, 1], [0, 2], [0, 1e18]])
        return points.ball_query(cloud, cloud[1:2], radius, **options, backend=backend)[0].tolist()

    assert inside(5) == [1, 2, 3]
    assert inside(5, min_radius=2) == [1, 3]
    assert (inside(0), inside(1e-300)) == ([], [1])
    assert inside(1e300) == inside(INF) == [0, 1, 2, 3, 4]


def test_types_and_empty_clouds(backend):
    def distances(cloud, queries):
        return points.nearest(cloud, queries, 1, squared=True, backend=backend)[1]

    halves = np.float16([[0, 0], [3000, 4000]])
    np.testing.assert_array_equal(
        distances(halves[:1], halves[1:]), np.float32([[25e6]]), strict=True
    )
    assert distances(halves[:1], np.float64([[0, 1 + 2**-25]])).item() == (1 + 2**-25) ** 2
    assert distances(np.int32([[2**30 + 3]]), np.int32([[2**30]])).item() == 9
    assert distances([], UNIT[:2]).tolist() == [[INF], [INF]]
    assert distances(UNIT, []).shape == (0, 1)
    assert len(points.ball_query(UNIT, [], 1, backend=backend)) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: points.farthest(UNIT[0], 1), r"points must have shape \[N, D\] or \[B, N, D\]"),
        (lambda: points.farthest(UNIT, -1), "count must be at least 0"),
        (lambda: points.farthest(UNIT, 1, start=7000), "start must be at most 6999"),
        (lambda: points.farthest(UNIT, [1]), "a count per cloud needs a ragged batch"),
        (lambda: points.farthest(fv.Ragged(UNIT, [0, 7000]), [1, 2]), r"must have shape \[B\]"),
        (lambda: points.farthest(UNIT, 1, precomputed=True), r"must be an array \[N, N\]"),
        (lambda: points.nearest(UNIT, UNIT[:, :2], 1), "queries must have the 3 columns"),
        (lambda: points.nearest(UNIT, UNIT.reshape(2, -1, 3), 1), "as many clouds as points"),
        (lambda: points.nearest(UNIT, UNIT, -1), "k must be at least 0"),
        (lambda: points.ball_query(UNIT, UNIT, NAN), "radius must be at least 0"),
        (lambda: points.ball_query(UNIT, UNIT, 1, min_radius=2), "min_radius must be from 0 to"),
        (lambda: points.ball_query_padded(UNIT, UNIT, 1, None), "k must be given"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""A real sweep, and 16,384 of its points in random order, as PointNet++ detectors take it.

Every time includes building the index. The queries of the smaller cloud are its farthest points.
"""

from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import DATA, Floats, has_data, threads
from workload import Call, Peer, Row, Setup

SWEEP = "lidar/kitti_000000_360.bin"
ALL, FEW, SAMPLES = 124_668, 16_384, 4096


@cache
def cloud(size: int) -> Floats:
    sweep = fv.io.read_points(DATA / SWEEP)[:, :3]
    chosen = slice(None) if size == ALL else np.random.default_rng(0).permutation(ALL)[:size]
    return np.ascontiguousarray(sweep[chosen])


@cache
def with_queries(size: int) -> tuple[Floats, Floats]:
    chosen: Any = slice(None) if size == ALL else fv.points.farthest(cloud(size), SAMPLES)
    return cloud(size), np.ascontiguousarray(cloud(size)[chosen])


def farthest_row(case: str, points: Call, count: int, heights: list[int]) -> Row:
    def in_fpsample(height: int) -> Call:
        import fpsample

        if height == 0:
            return partial(fpsample.fps_sampling, points(), count, 0)
        return partial(fpsample.bucket_fps_kdline_sampling, points(), count, height, 0)

    def check(ours: Any, theirs: Any) -> None:
        """Compares the gaps that the samples leave, from the peer's start if it has another."""
        if theirs[0] != ours[0]:
            ours = fv.points.farthest(points(), count, start=int(theirs[0]))
        gaps = [fv.points.nearest(points()[x], points(), 1)[1].max() for x in (ours, theirs)]
        np.testing.assert_allclose(gaps[0], gaps[1], rtol=0.02)

    names = {h: f"fpsample, kdline of height {h}" if h else "fpsample" for h in heights}
    return Row(
        f"points.farthest, {case}",
        lambda: partial(fv.points.farthest, points(), count),
        [Peer(name, partial(in_fpsample, height)) for height, name in names.items()],
        check=check,
    )


def napf_tree(points: Floats) -> Any:
    import napf

    return napf.KDT(points, leaf_size=24, nthread=threads())


def scipy_tree(points: Floats) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def on(scene: Call, search: Call) -> Setup:
    return lambda: partial(search, *scene())


def nearest_row(case: str, scene: Call, k: int) -> Row:
    def in_pykdtree(points: Floats, queries: Floats) -> Any:
        from pykdtree.kdtree import KDTree

        return KDTree(points).query(queries, k, sqr_dists=True)[0]

    def in_napf(points: Floats, queries: Floats) -> Any:
        return napf_tree(points).knn_search(queries, k)[0]

    def in_scipy(points: Floats, queries: Floats) -> Any:
        return scipy_tree(points).query(queries, k, workers=threads())[0]

    def check(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours[1], theirs.reshape(ours[1].shape), rtol=1e-5)

    return Row(
        f"points.nearest, {case}",
        on(scene, partial(fv.points.nearest, k=k)),
        [
            Peer("napf", on(scene, in_napf), np.sqrt),
            Peer("pykdtree", on(scene, in_pykdtree), np.sqrt),
            Peer("SciPy", on(scene, in_scipy)),
        ],
        check=check,
    )


def ball_row(case: str, scene: Call, radius: float, k: int) -> Row:
    """The peers are not charged for sorting each list and cutting it short."""

    def in_napf(points: Floats, queries: Floats) -> Any:
        return napf_tree(points).query_ball_point(queries, radius**2, False)

    def in_scipy(points: Floats, queries: Floats) -> Any:
        options = {"workers": threads(), "return_sorted": False}
        return scipy_tree(points).query_ball_point(queries, radius, **options)

    def first_of(lists: Any) -> Any:
        return np.concatenate([sorted(each)[:k] for each in lists])

    return Row(
        f"points.ball_query, {case}",
        on(scene, partial(fv.points.ball_query, radius=radius, k=k)),
        [Peer("napf", on(scene, in_napf), first_of), Peer("SciPy", on(scene, in_scipy), first_of)],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.values, theirs),
    )


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    few, whole = partial(with_queries, FEW), partial(with_queries, ALL)
    return [
        farthest_row("4,096 of 16,384", partial(cloud, FEW), SAMPLES, [5, 6]),
        farthest_row("4,096 of 124,668", partial(cloud, ALL), SAMPLES, [6, 7, 8]),
        nearest_row("16 for 4,096 in 16,384", few, 16),
        nearest_row("16 for 124,668 in 124,668", whole, 16),
        ball_row("0.8 m for 4,096 in 16,384", few, 0.8, 32),
    ]


def shaped(size: int, *sides: float, copies: int = 1) -> Floats:
    """Points in a slanted box with these sides, each so many times."""
    rng = np.random.default_rng(0)
    points = rng.random((size // copies, len(sides))) * sides @ rng.random((len(sides), 3))
    return rng.permutation(points.repeat(copies, 0)).astype(np.float32)


def queried(points: Call, step: int) -> Call:
    return lambda: (points(), points()[::step].copy())


def cliffs() -> list[Row]:
    solid = partial(shaped, 4096, 1, 1, 1)
    clouds = {
        "a small cloud": partial(shaped, 256, 1, 1, 1),
        "duplicates": partial(shaped, 4096, 1, 1, 1, copies=64),
        "a line": partial(shaped, 4096, 9),
        "a plane": partial(shaped, 4096, 3, 3),
    }
    found = []
    for case, points in clouds.items():
        found += [
            farthest_row(case, points, 64, [0, 3]),
            nearest_row(case, queried(points, 4), 8),
            ball_row(case, queried(points, 4), 0.0625, 32),
        ]
    return [
        *found,
        farthest_row("2 of 4,096", solid, 2, [0]),
        nearest_row("a single query", queried(solid, 4096), 1),
        nearest_row("the nearest alone", queried(solid, 1), 1),
        nearest_row("1,000 neighbours", queried(solid, 64), 1000),
        ball_row("all in a large ball", queried(solid, 64), 0.5, 4096),
    ]

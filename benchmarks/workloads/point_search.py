"""A real sweep, and 16,384 of its points in random order, as PointNet++ detectors take it.

Every time includes building the index. The queries of the smaller cloud are its farthest points.
"""

from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import DATA, Floats, has_data, threads
from workload import Call, Peer, Row

SWEEP = "lidar/kitti_000000_360.bin"
ALL, FEW, SAMPLES = 124_668, 16_384, 4096
NEIGHBOURS, RADIUS, MAX_IN_BALL = 16, 0.8, 32


@cache
def cloud(size: int) -> Floats:
    sweep = fv.io.read_points(DATA / SWEEP)[:, :3]
    chosen = slice(None) if size == ALL else np.random.default_rng(0).permutation(ALL)[:size]
    return np.ascontiguousarray(sweep[chosen])


@cache
def queries(size: int) -> Floats:
    chosen: Any = slice(None) if size == ALL else fv.points.farthest(cloud(size), SAMPLES)
    return np.ascontiguousarray(cloud(size)[chosen])


def in_fpsample(size: int, height: int) -> Call:
    import fpsample

    return partial(fpsample.bucket_fps_kdline_sampling, cloud(size), SAMPLES, height, 0)


def farthest_row(size: int, heights: list[int]) -> Row:
    def check(ours: Any, theirs: Any) -> None:
        """fpsample starts from another point, so this compares the gaps that the samples leave."""
        gaps = [fv.points.nearest(cloud(size)[x], cloud(size), 1)[1].max() for x in (ours, theirs)]
        np.testing.assert_allclose(gaps[0], gaps[1], rtol=0.02)

    return Row(
        f"points.farthest, {SAMPLES:,} of {size:,}",
        lambda: partial(fv.points.farthest, cloud(size), SAMPLES),
        [Peer(f"fpsample, kdline of height {h}", partial(in_fpsample, size, h)) for h in heights],
        check=check,
    )


def napf_tree(size: int) -> Any:
    import napf

    return napf.KDT(cloud(size), leaf_size=24, nthread=threads())


def scipy_tree(size: int) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(cloud(size), balanced_tree=False, compact_nodes=False)


def nearest_row(size: int) -> Row:
    def in_pykdtree() -> Any:
        from pykdtree.kdtree import KDTree

        return KDTree(cloud(size)).query(queries(size), NEIGHBOURS, sqr_dists=True)[0]

    def in_napf() -> Any:
        return napf_tree(size).knn_search(queries(size), NEIGHBOURS)[0]

    def in_scipy() -> Any:
        return scipy_tree(size).query(queries(size), NEIGHBOURS, workers=threads())[0]

    return Row(
        f"points.nearest, {NEIGHBOURS} for {SAMPLES if size == FEW else ALL:,} in {size:,}",
        lambda: partial(fv.points.nearest, cloud(size), queries(size), NEIGHBOURS),
        [
            Peer("napf", lambda: in_napf, np.sqrt),
            Peer("pykdtree", lambda: in_pykdtree, np.sqrt),
            Peer("SciPy", lambda: in_scipy),
        ],
        check=lambda ours, theirs: np.testing.assert_allclose(ours[1], theirs, rtol=1e-5),
    )


def ball_row() -> Row:
    """The peers are not charged for sorting each list and cutting it short."""

    def in_napf() -> Any:
        return napf_tree(FEW).query_ball_point(queries(FEW), RADIUS**2, False)

    def in_scipy() -> Any:
        options = {"workers": threads(), "return_sorted": False}
        return scipy_tree(FEW).query_ball_point(queries(FEW), RADIUS, **options)

    def first_of(lists: Any) -> Any:
        return np.concatenate([sorted(each)[:MAX_IN_BALL] for each in lists])

    return Row(
        f"points.ball_query, {RADIUS} m for {SAMPLES:,} in {FEW:,}",
        lambda: partial(fv.points.ball_query, cloud(FEW), queries(FEW), RADIUS, MAX_IN_BALL),
        [Peer("napf", lambda: in_napf, first_of), Peer("SciPy", lambda: in_scipy, first_of)],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.values, theirs),
    )


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    sampling = [farthest_row(FEW, [5, 6]), farthest_row(ALL, [6, 7, 8])]
    return [*sampling, nearest_row(FEW), nearest_row(ALL), ball_row()]

"""Points in boxes, and the moving of points' features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import DATA, Floats, has_data, noise
from workload import MMCV, Call, Peer, Row

SWEEP = "lidar/kitti_000000_360.bin"


def sweep() -> Floats:
    return np.ascontiguousarray(np.fromfile(DATA / SWEEP, np.float32).reshape(-1, 4)[:, :3])


def scene() -> tuple[Floats, Floats]:
    """Cars, each about a point of the sweep, so that they lie where the points are dense."""
    rng, points = np.random.default_rng(0), sweep()
    rest = rng.uniform([3.5, 1.5, 1.4, -3], [4.8, 2, 1.8, 3], (100, 4))
    return points, np.c_[rng.choice(points, 100), rest].astype(np.float32)


def boxes_in_numpy() -> Call:
    """Tests only the points within a box's radius along x and y."""
    points, boxes = scene()

    def run() -> Any:
        x, y, z = np.ascontiguousarray(points.T)
        first = np.full(len(x), -1)
        for index, (cx, cy, cz, dx, dy, dz, yaw) in reversed([*enumerate(boxes)]):
            r = np.hypot(dx, dy) / 2
            near = np.flatnonzero((x > cx - r) & (x < cx + r) & (y > cy - r) & (y < cy + r))
            u, v, cosine, sine = x[near] - cx, y[near] - cy, np.cos(yaw), np.sin(yaw)
            inside = (abs(u * cosine + v * sine) < dx / 2) & (abs(v * cosine - u * sine) < dy / 2)
            first[near[inside & (abs(z[near] - cz) <= dz / 2)]] = index
        return first

    return run


def boxes_in_mmcv() -> Call:
    import torch
    from mmcv.ops import points_in_boxes_cpu

    points, boxes = scene()
    boxes[:, 2] -= boxes[:, 5] / 2
    return partial(
        points_in_boxes_cpu, torch.from_numpy(points)[None], torch.from_numpy(boxes)[None]
    )


def first_box(mask: Any) -> Any:
    return np.where(mask[0].any(1), mask[0].argmax(1), -1)


def points_in_boxes_row() -> Row:
    mmcv = [Peer("mmcv", boxes_in_mmcv, first_box, helper=MMCV)] if MMCV.exists() else []
    return Row(
        "boxes3d.points_in_boxes, 124,668 points, 100 boxes",
        lambda: partial(fv.boxes3d.points_in_boxes, *scene()),
        [Peer("NumPy", boxes_in_numpy), *mmcv],
        read_bytes=lambda: 12 * 124_668,
        written_bytes=lambda: 8 * 124_668,
        check=np.testing.assert_array_equal,
    )


def in_torch(name: str, make: Callable[[], Any], call: Callable[..., Any]) -> Peer:
    """`call(torch, *tensors)`, on the arrays that `make` gives."""

    def setup() -> Call:
        import torch

        return partial(call, torch, *map(torch.from_numpy, make()))

    return Peer(name, setup)


def indices(rows: int, *shape: int) -> Any:
    return np.random.default_rng(0).integers(rows, size=shape)


def group_rows() -> list[Row]:
    """PointNet++'s second level: 32 neighbours of 1,024 of 4,096 points, with 64 channels."""

    def rows() -> Any:
        return noise(4096, 64), indices(4096, 1024, 32)

    def planes() -> Any:
        return noise(64, 4096), indices(4096, 1024, 32)

    def with_grad() -> Any:
        return noise(1024, 32, 64), *rows()

    def channels_first() -> Call:
        import torch

        import foveal.torch as ft

        return partial(ft.group_points, *map(torch.from_numpy, planes()), channels_first=True)

    def added(torch: Any, grad: Any, x: Any, index: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, index.view(-1), grad.view(-1, 64))

    def gathered(torch: Any, x: Any, index: Any) -> Any:
        return torch.gather(x, 1, index.view(1, -1).expand(64, -1))

    case, size = "32,768 rows of 64", 4 * 32_768 * 64
    return [
        Row(
            f"points.group, {case}",
            lambda: partial(fv.points.group, *rows()),
            [
                in_torch("index_select", rows, lambda _, x, i: x.index_select(0, i.view(-1))),
                Peer("NumPy", lambda: partial(np.take, *rows(), axis=0)),
            ],
            written_bytes=lambda: size,
        ),
        Row(
            f"points.group, {case}, channels first",
            channels_first,
            [
                in_torch("index_select", planes, lambda _, x, i: x.index_select(1, i.view(-1))),
                in_torch("gather", planes, gathered),
            ],
            written_bytes=lambda: size,
        ),
        Row(
            f"points.group_backward, {case}",
            lambda: partial(fv.points.group_backward, *with_grad()),
            [in_torch("index_add", with_grad, added)],
            read_bytes=lambda: size,
        ),
    ]


def interpolate_row() -> Row:
    def make() -> Any:
        return noise(4096, 128), indices(4096, 16_384, 3), noise(16_384, 3)

    def bags(torch: Any, x: Any, index: Any, weights: Any) -> Any:
        return torch.nn.functional.embedding_bag(index, x, mode="sum", per_sample_weights=weights)

    return Row(
        "points.interpolate, 16,384 rows of 128 from 3 each",
        lambda: partial(fv.points.interpolate, *make()),
        [in_torch("embedding_bag", make, bags)],
        written_bytes=lambda: 4 * 16_384 * 128,
    )


def scatter_row(reduce: Any, channels: int) -> Row:
    """The sweep's points into PointPillars' pillars."""

    def make() -> tuple[Floats, Any, int]:
        cells = np.floor(sweep()[:, :2] / 0.16) @ [1 << 16, 1]
        pillars, index = np.unique(cells, return_inverse=True)
        return noise(len(index), channels), index, len(pillars)

    def in_scatter_reduce() -> Call:
        import torch

        values, index, size = make()
        rows = torch.from_numpy(index)[:, None].expand(-1, channels)
        arguments = 0, rows, torch.from_numpy(values), reduce.replace("max", "amax")
        return lambda: torch.zeros(size, channels).scatter_reduce_(*arguments, include_self=False)

    def in_index_add() -> Call:
        import torch

        values, index, size = make()
        rows, source = torch.from_numpy(index), torch.from_numpy(values)
        counts = partial(torch.bincount, rows, minlength=size)
        return lambda: torch.zeros(size, channels).index_add_(0, rows, source) / counts()[:, None]

    def in_bincount() -> Call:
        values, index, size = make()
        total = partial(np.bincount, index, minlength=size)
        return lambda: (np.stack([total(column) for column in values.T]) / total()).T

    means = [Peer("index_add", in_index_add), Peer("NumPy", in_bincount)]
    return Row(
        f"points.scatter, {reduce} of 124,668 rows of {channels}",
        lambda: partial(fv.points.scatter, *make(), reduce),
        [Peer("scatter_reduce", in_scatter_reduce), *(means if reduce == "mean" else [])],
        read_bytes=lambda: 124_668 * (4 * channels + 8),
    )


def rows() -> list[Row]:
    on_the_sweep = [points_in_boxes_row(), scatter_row("mean", 4), scatter_row("max", 64)]
    return [*(on_the_sweep if has_data(SWEEP) else []), *group_rows(), interpolate_row()]

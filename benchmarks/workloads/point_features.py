"""The moving of points' features: grouping, interpolation and scatter.

Those who gather rows share one table, since its alignment changes their time by a fifth.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, count_of
from inputs import DATA, Floats, has_data, noise
from workload import Call, Peer, Row

SWEEP = "lidar/kitti_000000_360.bin"


def sweep() -> Floats:
    return np.ascontiguousarray(np.fromfile(DATA / SWEEP, np.float32).reshape(-1, 4)[:, :3])


def in_torch(name: str, make: Callable[[], Any], call: Callable[..., Any]) -> Peer:
    """`call(torch, *tensors)`, on the arrays that `make` gives."""

    def setup() -> Call:
        import torch

        return partial(call, torch, *map(torch.from_numpy, make()))

    return Peer(name, setup)


def indices(rows: int, *shape: int) -> Any:
    return np.random.default_rng(0).integers(rows, size=shape)


def group_row(case: str, points: int, channels: int, *shape: int) -> Row:
    @cache
    def make() -> Any:
        return noise(points, channels), indices(points, *shape)

    return Row(
        f"points.group, {case}",
        lambda: partial(fv.points.group, *make()),
        [
            in_torch("index_select", make, lambda _, x, i: x.index_select(0, i.view(-1))),
            Peer("NumPy", lambda: partial(np.take, *make(), axis=0)),
        ],
        written_bytes=lambda: 4 * channels * prod(shape),
    )


def channels_first_row(case: str, points: int, channels: int, *shape: int) -> Row:
    def make() -> Any:
        return noise(channels, points), indices(points, *shape)

    def with_foveal() -> Call:
        import torch

        import foveal.torch as ft

        return partial(ft.group_points, *map(torch.from_numpy, make()), channels_first=True)

    def gathered(torch: Any, x: Any, index: Any) -> Any:
        return torch.gather(x, 1, index.view(1, -1).expand(channels, -1))

    return Row(
        f"points.group, {case}, channels first",
        with_foveal,
        [
            in_torch("index_select", make, lambda _, x, i: x.index_select(1, i.view(-1))),
            in_torch("gather", make, gathered),
        ],
        written_bytes=lambda: 4 * channels * prod(shape),
    )


def group_backward_row(case: str, points: int, channels: int, *shape: int) -> Row:
    def make() -> Any:
        return noise(*shape, channels), noise(points, channels), indices(points, *shape)

    def added(torch: Any, grad: Any, x: Any, index: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, index.view(-1), grad.view(-1, channels))

    return Row(
        f"points.group_backward, {case}",
        lambda: partial(fv.points.group_backward, *make()),
        [in_torch("index_add", make, added)],
        read_bytes=lambda: 4 * channels * prod(shape),
    )


def interpolate_row(case: str, points: int, channels: int, queries: int, k: int) -> Row:
    @cache
    def make() -> Any:
        return noise(points, channels), indices(points, queries, k), noise(queries, k)

    def bags(torch: Any, x: Any, index: Any, weights: Any) -> Any:
        return torch.nn.functional.embedding_bag(index, x, mode="sum", per_sample_weights=weights)

    return Row(
        f"points.interpolate, {case}",
        lambda: partial(fv.points.interpolate, *make()),
        [in_torch("embedding_bag", make, bags)],
        written_bytes=lambda: 4 * queries * channels,
    )


def pillars() -> Any:
    """PointPillars' pillar for each point of the sweep."""
    return np.unique(np.floor(sweep()[:, :2] / 0.16) @ [1 << 16, 1], return_inverse=True)[1]


def scatter_row(case: str, reduce: Any, channels: int, make_index: Call) -> Row:
    def make() -> tuple[Floats, Any, int]:
        index = make_index()
        return noise(len(index), channels), index, int(index.max()) + 1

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
        return lambda: (np.stack([total(column) for column in values.T]) / total().clip(1)).T

    means = [Peer("index_add", in_index_add, np.nan_to_num), Peer("NumPy", in_bincount)]
    return Row(
        f"points.scatter, {reduce} of {case}",
        lambda: partial(fv.points.scatter, *make(), reduce),
        [Peer("scatter_reduce", in_scatter_reduce), *(means if reduce == "mean" else [])],
        read_bytes=lambda: len(make_index()) * (4 * channels + 8),
    )


def rows() -> list[Row]:
    on_the_sweep = [
        scatter_row("124,668 rows of 4", "mean", 4, pillars),
        scatter_row("124,668 rows of 64", "max", 64, pillars),
    ]
    # PointNet++'s second level: 32 neighbours of 1,024 of 4,096 points.
    grouping = "32,768 rows of 64", 4096, 64, 1024, 32
    return [
        *(on_the_sweep if has_data(SWEEP) else []),
        *(row(*grouping) for row in (group_row, channels_first_row, group_backward_row)),
        interpolate_row("16,384 rows of 128 from 3 each", 4096, 128, 16_384, 3),
    ]


def cliffs() -> list[Row]:
    found = []
    for channels in CHANNELS:
        case, count = count_of(channels, "channel"), 2048 if channels > 100 else 32_768
        found += [
            group_row(case, count // 8, channels, count),
            interpolate_row(case, count // 8, channels, count // 2, 3),
            scatter_row(case, "mean", channels, partial(indices, count // 8, count)),
        ]
    return [
        *found,
        channels_first_row("3 channels", 4096, 3, 32_768),
        group_backward_row("3 channels", 4096, 3, 32_768),
        interpolate_row("from 200 each", 4096, 32, 256, 200),
        scatter_row("one huge segment", "mean", 64, partial(indices, 1, 32_768)),
        scatter_row("one huge segment of 1 channel", "max", 1, partial(indices, 1, 32_768)),
        scatter_row("few rows into many", "mean", 16, partial(indices, 32_768, 1024)),
    ]

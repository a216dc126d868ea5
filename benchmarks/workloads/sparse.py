"""A real 360-degree sweep on CenterPoint's grid. Everyone gets its voxels in sorted order.

Paddle's time to build a rulebook grows with the square of the sites, to minutes on this sweep. So
it runs only where the rulebook is reused, and there on the sweep cut into parts, which flatters it:
the pairs between parts are lost, and a part fits the cache.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import DATA, Floats, has_data, noise
from workload import Peer, Row, Setup, assert_close

SWEEP = "lidar/kitti_000000_360.bin"
GRID = ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3))
MAX_POINTS, MAX_VOXELS = 10, 90000
POOL_CHANNELS = 64

Call = Callable[[], Any]


@cache
def sweep() -> Floats:
    return fv.io.read_points(DATA / SWEEP)


@cache
def tensor(channels: int) -> fv.sparse.Tensor[Floats]:
    """Positive features, because spconv's maximum starts at zero."""
    voxels = fv.sparse.voxelize(sweep(), *GRID).tensor
    return voxels.with_values(np.abs(noise(voxels.nnz, channels)))


def build_rulebook(submanifold: bool) -> fv.sparse.Rulebook:
    stride = 1 if submanifold else 2
    return fv.sparse.rulebook(tensor(1), 3, stride=stride, padding=1, submanifold=submanifold)


rulebook = cache(build_rulebook)


def weight(channels: int) -> Floats:
    return noise(3, 3, 3, channels, channels, seed=1) / np.float32(channels)


def gradient(submanifold: bool, channels: int) -> Floats:
    return noise(len(rulebook(submanifold).output_coords), channels, seed=2) / np.float32(64)


def sorted_order(coords: Any) -> Any:
    return np.lexsort(np.asarray(coords).T[::-1])


def foveal_voxelize() -> Call:
    caps = {"max_points": MAX_POINTS, "max_voxels": MAX_VOXELS}
    return partial(fv.sparse.voxelize, sweep(), *GRID, **caps)


def foveal_pool(backward: bool) -> Call:
    x, grad = tensor(POOL_CHANNELS), gradient(False, POOL_CHANNELS)
    if not backward:
        return lambda: fv.sparse.max_pool(x, build_rulebook(False)).values
    y = fv.sparse.max_pool(x, rulebook(False))
    return partial(fv.sparse.max_pool_backward, grad, x, y, rulebook(False))


def foveal_conv(channels: int, backward: bool) -> Call:
    layer = (tensor(channels), rulebook(True), weight(channels))
    grad = gradient(True, channels)
    if backward:
        return lambda: fv.sparse.conv_backward(grad, *layer)[:2]
    return lambda: [fv.sparse.conv(*layer).values]


def spconv_ops() -> Any:
    from networks import import_spconv

    return import_spconv().ops


def to_torch(array: Any) -> Any:
    import torch

    return torch.from_numpy(np.ascontiguousarray(array)).clone()


def spconv_voxelize() -> Call:
    from spconv.pytorch.utils import PointToVoxel

    return partial(PointToVoxel(*map(list, GRID), 4, MAX_VOXELS, MAX_POINTS), to_torch(sweep()))


def spconv_rulebook(submanifold: bool) -> Call:
    ops, x = spconv_ops(), tensor(1)
    geometry = [[size] * 3 for size in (3, 1 if submanifold else 2, 1, 1, 0)]
    sites = (to_torch(x.coords), 1, list(x.shape[1:]))
    return partial(ops.get_indice_pairs, *sites, ops.ConvAlgo.Native, *geometry, submanifold)


def spconv_pool(backward: bool) -> Call:
    ops, build, x = spconv_ops(), spconv_rulebook(False), to_torch(tensor(POOL_CHANNELS).values)

    def forward() -> tuple[Any, Any]:
        coords, *pairs = build()
        return ops.indice_maxpool(x, *pairs, len(coords)), coords

    if not backward:
        return forward
    coords, *pairs = build()
    grad = to_torch(gradient(False, POOL_CHANNELS)[np.argsort(sorted_order(coords))])
    return partial(ops.indice_maxpool_backward, x, forward()[0], grad, *pairs)


def spconv_conv(channels: int, backward: bool) -> Call:
    ops, (_, *pairs) = spconv_ops(), spconv_rulebook(True)()
    x, grad = to_torch(tensor(channels).values), to_torch(gradient(True, channels))
    kernel = to_torch(np.moveaxis(weight(channels), -1, 0))
    if not backward:
        return lambda: [ops.indice_conv(x, kernel, *pairs, len(x), subm=True)]

    def gradients() -> tuple[Any, Any]:
        dx, dweight = ops.indice_conv_backward(x, kernel, grad, *pairs, subm=True)
        return dx, dweight.movedim(0, -1)

    return gradients


def on_one_thread(setup: Setup) -> Any:
    """The result to check: on several threads, spconv's convolution gets some rows wrong."""
    from networks import one_thread

    with one_thread():
        return setup()()


def paddle_parts(channels: int) -> list[Any]:
    """The sweep in 4 x 4 blocks of equally many sites."""
    import paddle

    x, parts = tensor(channels), []
    for strip in np.array_split(np.argsort(x.coords[:, 2]), 4):
        for block in np.array_split(strip[np.argsort(x.coords[strip, 3])], 4):
            rows = np.sort(block)
            indices = np.ascontiguousarray(x.coords[rows].T)
            part = paddle.sparse.sparse_coo_tensor(indices, x.values[rows], [*x.shape, channels])
            part.stop_gradient = False
            parts.append(part)
    return parts


def paddle_backward(forward: Callable[[Any], Any], parts: list[Any], *weights: Any) -> Call:
    import paddle

    calls = []
    for x in parts:
        y = forward(x)
        upstream = paddle.sparse.sparse_coo_tensor(y.indices(), y.values().detach(), y.shape)
        calls.append(partial(paddle.grad, y, [x, *weights], upstream, retain_graph=True))
    return lambda: [call() for call in calls]


def paddle_pool_backward() -> Call:
    from paddle.sparse.nn import functional

    return paddle_backward(lambda x: functional.max_pool3d(x, 3, 2, 1), paddle_parts(POOL_CHANNELS))


def paddle_conv(channels: int, backward: bool) -> Call:
    import paddle

    kernel = paddle.to_tensor(weight(channels), stop_gradient=False)
    forward = partial(paddle.sparse.nn.functional.subm_conv3d, weight=kernel, key="reused")
    if backward:
        return paddle_backward(forward, paddle_parts(channels), kernel)
    # A result carries its rulebook, for later layers with that key.
    parts = [forward(x) for x in paddle_parts(channels)]
    return lambda: [forward(x) for x in parts]


def assert_all_close(ours: Any, theirs: Any) -> None:
    for one, other in zip(ours, theirs, strict=True):
        assert_close(one, other)


def from_paddle(setup: Setup) -> Peer:
    return Peer("Paddle in 16 parts", setup, len, uses_paddle=True, is_baseline=True)


def voxelize_row() -> Row:
    return Row(
        "sparse voxelize, 124,668 points",
        foveal_voxelize,
        [Peer("spconv", spconv_voxelize, lambda found: found[0].numpy()[sorted_order(found[1])])],
        read_bytes=lambda: sweep().nbytes,
        written_bytes=lambda: tensor(1).nnz * (16 * MAX_POINTS + 36) + 4 * len(sweep()),
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.points, theirs),
    )


def rulebook_row(submanifold: bool) -> Row:
    spconv = partial(spconv_rulebook, submanifold)
    return Row(
        f"sparse rulebook, {'submanifold' if submanifold else 'stride 2'}",
        lambda: partial(build_rulebook, submanifold),
        [Peer("spconv", spconv, lambda found: found[0].numpy()[sorted_order(found[0])])],
        read_bytes=lambda: tensor(1).coords.nbytes,
        written_bytes=lambda: 8 * rulebook(submanifold).num_pairs,
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.output_coords, theirs),
    )


def pool_row(backward: bool) -> Row:
    def from_spconv(result: Any) -> Any:
        return result.numpy() if backward else result[0].numpy()[sorted_order(result[1])]

    def feature_bytes(inputs: int, outputs: int) -> int:
        rows = inputs * tensor(1).nnz + outputs * len(rulebook(False).output_coords)
        return 4 * POOL_CHANNELS * rows

    spconv = Peer("spconv", partial(spconv_pool, backward), from_spconv)
    return Row(
        f"sparse max_pool, {POOL_CHANNELS} channels, {'backward' if backward else 'with rulebook'}",
        partial(foveal_pool, backward),
        [spconv, from_paddle(paddle_pool_backward)] if backward else [spconv],
        read_bytes=lambda: feature_bytes(1, 2 if backward else 0),
        written_bytes=lambda: feature_bytes(1, 0) if backward else feature_bytes(0, 1),
    )


def conv_row(channels: int, backward: bool) -> Row:
    spconv = partial(spconv_conv, channels, backward)
    return Row(
        f"sparse conv, {channels} channels, {'backward' if backward else 'forward'}",
        partial(foveal_conv, channels, backward),
        [
            Peer("spconv", spconv, lambda _: on_one_thread(spconv)),
            from_paddle(partial(paddle_conv, channels, backward)),
        ],
        flops=lambda: (4 if backward else 2) * channels**2 * rulebook(True).num_pairs,
        check=assert_all_close,
    )


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    return [
        voxelize_row(),
        *(rulebook_row(submanifold) for submanifold in (True, False)),
        *(pool_row(backward) for backward in (False, True)),
        *(conv_row(width, backward) for width in (16, 64, 128) for backward in (False, True)),
    ]

"""A real 360-degree sweep on CenterPoint's grid. Everyone gets its voxels in sorted order.

Paddle's time to build a rulebook grows with the square of the sites, to minutes on this sweep. So
it runs only where the rulebook is reused, and there on the sweep cut into parts, which flatters it:
the pairs between parts are lost, and a part fits the cache.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, PLAIN, Form, as_tensor, count_of
from inputs import DATA, Floats, has_data, noise
from workload import PADDLE, Call, Peer, Row, Setup, assert_close, to_numpy

SWEEP = "lidar/kitti_000000_360.bin"
GRID = ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3))
MAX_POINTS, MAX_VOXELS = 10, 90000
POOL_CHANNELS = 64


@cache
def sweep() -> Floats:
    return fv.io.read_points(DATA / SWEEP)


@cache
def voxels() -> fv.sparse.Tensor[Floats]:
    return fv.sparse.voxelize(sweep(), *GRID).tensor


def weight(channels: int) -> Floats:
    return noise(3, 3, 3, channels, channels, seed=1) / np.float32(channels)


def sorted_order(coords: Any) -> Any:
    return np.lexsort(np.asarray(coords).T[::-1])


def spconv_ops() -> Any:
    from networks import import_spconv

    return import_spconv().ops


def for_spconv(array: Any, dtype: Any) -> Any:
    """Its CPU kernels take no strides and no narrow types. The conversion is not timed."""
    return as_tensor(np.ascontiguousarray(array, dtype)).clone()


@dataclass(frozen=True)
class Layer:
    channels: int
    #: How many sites, from a strip through the middle of the sweep. None: all.
    sites: int | None = None
    form: Form = PLAIN

    def tensor(self) -> Any:
        """Features that do not tie, and are positive because spconv's maximum starts at zero."""
        whole = voxels()
        distance = np.abs(whole.coords[:, 2] - whole.shape[2] // 2)
        rows = np.sort(np.argsort(distance, kind="stable")[: self.sites])
        values = self.form(np.abs(noise(len(rows), self.channels)))
        return fv.sparse.Tensor(whole.coords[rows], values, whole.shape)

    def gradient(self, rows: int) -> Any:
        return self.form(noise(rows, self.channels, seed=2) / 64)

    def for_spconv(self, array: Any) -> Any:
        return for_spconv(array, self.form.wide)

    def rulebook(self, submanifold: bool) -> Call:
        build = partial(fv.sparse.rulebook, self.tensor(), 3, padding=1)
        return partial(build, stride=1 if submanifold else 2, submanifold=submanifold)

    def spconv_rulebook(self, submanifold: bool) -> Call:
        ops, x = spconv_ops(), self.tensor()
        geometry = [[size] * 3 for size in (3, 1 if submanifold else 2, 1, 1, 0)]
        sites = (for_spconv(x.coords, np.int32), 1, list(x.shape[1:]))
        return partial(ops.get_indice_pairs, *sites, ops.ConvAlgo.Native, *geometry, submanifold)

    def conv(self, backward: bool) -> Call:
        x = self.tensor()
        layer = (x, self.rulebook(True)(), self.form(weight(self.channels)))
        if backward:
            return partial(fv.sparse.conv_backward, self.gradient(x.nnz), *layer)
        return lambda out=None: fv.sparse.conv(*layer, out=out).values

    def spconv_conv(self, backward: bool) -> Call:
        ops, (_, *pairs) = spconv_ops(), self.spconv_rulebook(True)()
        x = self.for_spconv(self.tensor().values)
        kernel = self.for_spconv(np.moveaxis(self.form(weight(self.channels)), -1, 0))
        if backward:
            grad = self.for_spconv(self.gradient(len(x)))
            return partial(ops.indice_conv_backward, x, kernel, grad, *pairs, subm=True)
        return partial(ops.indice_conv, x, kernel, *pairs, len(x), subm=True)

    def pool(self, backward: bool) -> Call:
        x, rulebook = self.tensor(), self.rulebook(False)()
        if not backward:
            return lambda out=None: fv.sparse.max_pool(x, rulebook, out=out).values
        y = fv.sparse.max_pool(x, rulebook)
        return partial(fv.sparse.max_pool_backward, self.gradient(y.nnz), x, y, rulebook)

    def spconv_pool(self, backward: bool) -> Call:
        ops, (coords, *pairs) = spconv_ops(), self.spconv_rulebook(False)()
        x = self.for_spconv(self.tensor().values)
        forward = partial(ops.indice_maxpool, x, *pairs, len(coords))
        if not backward:
            return lambda: (forward(), coords)
        grad = self.for_spconv(self.gradient(len(coords))[np.argsort(sorted_order(coords))])
        return partial(ops.indice_maxpool_backward, x, forward(), grad, *pairs)

    def pool_with_rulebook(self) -> Call:
        x, build = self.tensor(), self.rulebook(False)
        return lambda: fv.sparse.max_pool(x, build()).values

    def spconv_pool_with_rulebook(self) -> Call:
        ops, build = spconv_ops(), self.spconv_rulebook(False)
        x = self.for_spconv(self.tensor().values)

        def pool() -> tuple[Any, Any]:
            coords, *pairs = build()
            return ops.indice_maxpool(x, *pairs, len(coords)), coords

        return pool

    def check(self, ours: Any, theirs: Any) -> None:
        (assert_close if self.sites is None else self.form.check)(ours, theirs)


@cache
def whole_rulebook(submanifold: bool) -> Any:
    return Layer(1).rulebook(submanifold)()


def in_sorted_order(values_and_coords: Any) -> Any:
    values, coords, *_ = values_and_coords
    return values.numpy()[sorted_order(coords)]


def on_one_thread(setup: Setup) -> Any:
    """The result to check: on several threads, spconv's convolution gets some rows wrong."""
    from networks import one_thread

    with one_thread():
        return setup()()


def paddle_parts(channels: int) -> list[Any]:
    """The sweep in 4 x 4 blocks of equally many sites."""
    import paddle

    x, parts = Layer(channels).tensor(), []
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


def from_paddle(setup: Setup) -> Peer:
    return Peer("Paddle in 16 parts", setup, len, helper=PADDLE, is_baseline=True)


def voxelize_row(name: str, count: int | None = None, form: Form = PLAIN) -> Row:
    """On the first `count` points of the sweep, or on all."""
    max_voxels = count or MAX_VOXELS

    def with_foveal() -> Call:
        caps = {"max_points": MAX_POINTS, "max_voxels": max_voxels}
        return partial(fv.sparse.voxelize, form(sweep()[:count]), *GRID, **caps)

    def with_spconv() -> Call:
        from spconv.pytorch.utils import PointToVoxel

        points = for_spconv(form(sweep()[:count]), np.float32)
        return partial(PointToVoxel(*map(list, GRID), 4, max_voxels, MAX_POINTS), points)

    def check(ours: Any, theirs: Any) -> None:
        if form is PLAIN:
            np.testing.assert_array_equal(ours.points, theirs)
        else:  # A float64 division puts a few points in another cell.
            np.testing.assert_allclose(ours.tensor.nnz, len(theirs), rtol=1e-3)

    peers = [Peer("spconv", with_spconv, in_sorted_order)]
    return Row(f"sparse voxelize, {name}", with_foveal, peers, check=check)


def point_to_voxel_row() -> Row:
    """Voxels in the order of their first points, from and to torch's tensors."""

    def generator(module: str) -> Call:
        kind = importlib.import_module(module).PointToVoxel
        return partial(kind(*map(list, GRID), 4, MAX_VOXELS, MAX_POINTS), as_tensor(sweep()))

    return Row(
        "sparse PointToVoxel in torch, 124,668 points",
        partial(generator, "foveal.torch"),
        [Peer("spconv", partial(generator, "spconv.pytorch.utils"), lambda found: found[0])],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours[0], theirs),
    )


def rulebook_row(sites: int | None, submanifold: bool) -> Row:
    name = f"sparse rulebook, {count_of(sites, 'site')}" if sites else "sparse rulebook"
    layer = Layer(1, sites)
    spconv = partial(layer.spconv_rulebook, submanifold)
    return Row(
        f"{name}, {'submanifold' if submanifold else 'stride 2'}",
        partial(layer.rulebook, submanifold),
        [Peer("spconv", spconv, lambda found: found[0].numpy()[sorted_order(found[0])])],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.output_coords, theirs),
    )


def pool_row(name: str, layer: Layer, backward: bool) -> Row:
    result = to_numpy if backward else in_sorted_order
    peers = [Peer("spconv", partial(layer.spconv_pool, backward), result)]
    return Row(name, partial(layer.pool, backward), peers, check=layer.check)


def conv_row(name: str, layer: Layer, backward: bool) -> Row:
    def check_gradients(ours: Any, theirs: Any) -> None:
        layer.check(ours[0], theirs[0])
        layer.check(ours[1], theirs[1].movedim(0, -1))

    spconv = partial(layer.spconv_conv, backward)
    peers = [Peer("spconv", spconv, lambda _: on_one_thread(spconv))]
    check = check_gradients if backward else layer.check
    return Row(name, partial(layer.conv, backward), peers, check=check)


def whole_rulebook_row(submanifold: bool) -> Row:
    return replace(
        rulebook_row(None, submanifold),
        read_bytes=lambda: voxels().coords.nbytes,
        written_bytes=lambda: 8 * whole_rulebook(submanifold).num_pairs,
    )


def transposed_row() -> Row:
    """A decoder's step, from the sweep's sites at stride 2 back to its own grid."""
    channels, down = 32, partial(whole_rulebook, False)
    kernel = partial(noise, 2, 2, 2, channels, channels, seed=1)

    def features() -> Floats:
        return noise(down().num_outputs, channels) / np.float32(channels)

    def with_foveal() -> Call:
        x = fv.sparse.Tensor(down().output_coords, features(), down().output_shape)
        build, taps = partial(fv.sparse.rulebook, x, 2, stride=2, transposed=True), kernel()
        return lambda: fv.sparse.conv(x, build(), taps).values

    def with_spconv() -> Call:
        ops, x = spconv_ops(), for_spconv(features(), np.float32)
        sites = (for_spconv(down().output_coords, np.int32), 1, list(down().output_shape[1:]))
        geometry = [[size] * 3 for size in (2, 2, 0, 1, 0)]
        taps = for_spconv(np.moveaxis(kernel(), -1, 0), np.float32)

        def convolve() -> tuple[Any, Any]:
            native = ops.ConvAlgo.Native
            coords, *pairs = ops.get_indice_pairs(*sites, native, *geometry, False, True)
            return ops.indice_conv(x, taps, *pairs, len(coords)), coords

        return convolve

    peers = [Peer("spconv", with_spconv, lambda _: in_sorted_order(on_one_thread(with_spconv)))]
    return Row(f"sparse transposed conv, {channels} channels, with rulebook", with_foveal, peers)


def whole_pool_rows() -> list[Row]:
    def feature_bytes(inputs: int, outputs: int) -> float:
        """For so many passes over the input's features and the output's."""
        rows: int = inputs * voxels().nnz + outputs * whole_rulebook(False).num_outputs
        return 4 * POOL_CHANNELS * rows

    name, layer = f"sparse max_pool, {POOL_CHANNELS} channels", Layer(POOL_CHANNELS)
    forward = Row(
        f"{name}, with rulebook",
        layer.pool_with_rulebook,
        [Peer("spconv", layer.spconv_pool_with_rulebook, in_sorted_order)],
        read_bytes=partial(feature_bytes, 1, 0),
        written_bytes=partial(feature_bytes, 0, 1),
    )
    backward = pool_row(f"{name}, backward", layer, True)
    backward.peers.append(from_paddle(paddle_pool_backward))
    read, written = partial(feature_bytes, 1, 2), partial(feature_bytes, 1, 0)
    return [forward, replace(backward, read_bytes=read, written_bytes=written)]


def whole_conv_row(channels: int, backward: bool) -> Row:
    name = f"sparse conv, {channels} channels, {'backward' if backward else 'forward'}"
    row = conv_row(name, Layer(channels), backward)
    row.peers.append(from_paddle(partial(paddle_conv, channels, backward)))
    flops_per_pair = (4 if backward else 2) * channels**2
    return replace(row, flops=lambda: flops_per_pair * whole_rulebook(True).num_pairs)


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    voxelize = replace(
        voxelize_row("124,668 points"),
        read_bytes=lambda: sweep().nbytes,
        written_bytes=lambda: voxels().nnz * (16 * MAX_POINTS + 36) + 4 * len(sweep()),
    )
    return [
        voxelize,
        point_to_voxel_row(),
        *map(whole_rulebook_row, (True, False)),
        *whole_pool_rows(),
        transposed_row(),
        *(whole_conv_row(width, backward) for width in (16, 64, 128) for backward in (False, True)),
    ]


def cliffs() -> list[Row]:
    if not has_data(SWEEP):
        return []
    layers = {
        **{count_of(n, "channel"): Layer(n, min(10_000, 200_000 // n)) for n in CHANNELS},
        "a single site": Layer(32, 1),
        **{form.name: Layer(32, 5000, form) for form in FORMS},
    }
    return [
        *(
            replace(row(f"sparse {operator}{suffix}, {name}", layer, backward), takes_out=True)
            for operator, row in (("conv", conv_row), ("max_pool", pool_row))
            for suffix, backward in (("", False), ("_backward", True))
            for name, layer in layers.items()
        ),
        *(rulebook_row(sites, submanifold) for sites in (1, 5000) for submanifold in (True, False)),
        voxelize_row("a single point", 1),
        *(voxelize_row(form.name, 50_000, form) for form in FORMS),
    ]

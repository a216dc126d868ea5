"""Layers on a real 360-degree sweep, for the sparse workloads and their peers.

The grid is CenterPoint's, and everyone gets its voxels in sorted order.

Paddle's time to build a rulebook grows with the square of the sites, to minutes on this sweep. So
it runs only where the rulebook is reused, and there on the sweep cut into parts, which flatters it:
the pairs between parts are lost, and a part fits the cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, PLAIN, Form, as_tensor, count_of
from inputs import DATA, Floats, noise
from workload import PADDLE, Call, Peer, Setup, assert_close

SWEEP = "lidar/kitti_000000_360.bin"
GRID = ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3))


@cache
def sweep() -> Floats:
    return fv.io.read_points(DATA / SWEEP)


@cache
def voxels(halvings: int = 0) -> fv.sparse.Tensor[Floats]:
    """After so many layers of stride 2."""
    if halvings:
        finer = voxels(halvings - 1)
        return fv.sparse.max_pool(finer, fv.sparse.rulebook(finer, 3, stride=2, padding=1))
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
    #: Wide layers come deep in a network, where a site has more neighbours.
    halvings: int = 0

    def tensor(self) -> Any:
        """Features that do not tie, and are positive because spconv's maximum starts at zero."""
        whole = voxels(self.halvings)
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


def from_paddle(setup: Setup) -> Peer:
    return Peer("Paddle in 16 parts", setup, len, helper=PADDLE, is_baseline=True)


def unusual_layers() -> dict[str, Layer]:
    """For the sweep for cliffs, by name."""
    return {
        **{count_of(n, "channel"): Layer(n, min(10_000, 200_000 // n)) for n in CHANNELS},
        "a single site": Layer(32, 1),
        **{form.name: Layer(32, 5000, form) for form in FORMS},
    }

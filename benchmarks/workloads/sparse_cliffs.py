"""The sparse operators' unusual cases, on the first voxels of the real LiDAR sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, PLAIN, Form, as_tensor, count_of
from inputs import has_data, noise
from workload import Peer, Row, to_numpy
from workloads import sparse

Call = Callable[..., Any]


@dataclass(frozen=True)
class Layer:
    """spconv's CPU kernels have no narrow types, so it is given float32, at no cost."""

    sites: int
    channels: int
    form: Form = PLAIN

    def tensor(self) -> Any:
        """The sites of a strip of the sweep, with positive features that do not tie."""
        whole = sparse.tensor(1)
        distance = np.abs(whole.coords[:, 2] - whole.shape[2] // 2)
        rows = np.sort(np.argsort(distance, kind="stable")[: self.sites])
        values = self.form(np.abs(noise(self.sites, self.channels)))
        return fv.sparse.Tensor(whole.coords[rows], values, whole.shape)

    def rulebook(self, submanifold: bool) -> Call:
        build = partial(fv.sparse.rulebook, self.tensor(), 3, padding=1)
        return partial(build, stride=1 if submanifold else 2, submanifold=submanifold)

    def gradient(self, rows: int) -> Any:
        return self.form(noise(rows, self.channels, seed=2) / 64)

    def for_spconv(self, array: Any) -> Any:
        return as_tensor(np.array(array, self.form.wide, order="C"))

    def spconv_rulebook(self, submanifold: bool) -> Call:
        ops, x = sparse.spconv_ops(), self.tensor()
        geometry = [[size] * 3 for size in (3, 1 if submanifold else 2, 1, 1, 0)]
        sites = (as_tensor(x.coords), 1, list(x.shape[1:]))
        return partial(ops.get_indice_pairs, *sites, ops.ConvAlgo.Native, *geometry, submanifold)

    def conv(self, backward: bool) -> Call:
        layer = (self.tensor(), self.rulebook(True)(), self.form(sparse.weight(self.channels)))
        if backward:
            return partial(fv.sparse.conv_backward, self.gradient(self.sites), *layer)
        return lambda out=None: fv.sparse.conv(*layer, out=out).values

    def spconv_conv(self, backward: bool) -> Call:
        ops, (_, *pairs) = sparse.spconv_ops(), self.spconv_rulebook(True)()
        weight = np.moveaxis(self.form(sparse.weight(self.channels)), -1, 0)
        x, kernel, grad = map(
            self.for_spconv, (self.tensor().values, weight, self.gradient(self.sites))
        )
        if backward:
            return lambda: ops.indice_conv_backward(x, kernel, grad, *pairs, subm=True)[0]
        return partial(ops.indice_conv, x, kernel, *pairs, len(x), subm=True)

    def pool(self, backward: bool) -> Call:
        x, rulebook = self.tensor(), self.rulebook(False)()
        if not backward:
            return lambda out=None: fv.sparse.max_pool(x, rulebook, out=out).values
        y = fv.sparse.max_pool(x, rulebook)
        return partial(fv.sparse.max_pool_backward, self.gradient(y.nnz), x, y, rulebook)

    def spconv_pool(self, backward: bool) -> Call:
        ops, (coords, *pairs) = sparse.spconv_ops(), self.spconv_rulebook(False)()
        x, order = self.for_spconv(self.tensor().values), sparse.sorted_order(coords)
        forward = partial(ops.indice_maxpool, x, *pairs, len(coords))
        if not backward:
            return lambda: (forward(), order)
        grad = self.for_spconv(self.gradient(len(coords))[np.argsort(order)])
        return partial(ops.indice_maxpool_backward, x, forward(), grad, *pairs)


def conv_row(name: str, layer: Layer, backward: bool) -> Row:
    spconv = partial(layer.spconv_conv, backward)
    return Row(
        f"sparse conv{'_backward' if backward else ''}, {name}",
        partial(layer.conv, backward),
        [Peer("spconv", spconv, lambda _: sparse.on_one_thread(spconv))],
        check=lambda ours, theirs: layer.form.check(ours[0] if backward else ours, theirs),
        takes_out=True,
    )


def pool_row(name: str, layer: Layer, backward: bool) -> Row:
    result = to_numpy if backward else lambda found: found[0].numpy()[found[1]]
    return Row(
        f"sparse max_pool{'_backward' if backward else ''}, {name}",
        partial(layer.pool, backward),
        [Peer("spconv", partial(layer.spconv_pool, backward), result)],
        check=layer.form.check,
        takes_out=True,
    )


def rulebook_row(name: str, layer: Layer, submanifold: bool) -> Row:
    spconv = partial(layer.spconv_rulebook, submanifold)
    return Row(
        f"sparse rulebook, {name}, {'submanifold' if submanifold else 'stride 2'}",
        partial(layer.rulebook, submanifold),
        [Peer("spconv", spconv, lambda found: found[0].numpy()[sparse.sorted_order(found[0])])],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours.output_coords, theirs),
    )


def voxelize_row(name: str, count: int, form: Form) -> Row:
    """spconv takes only contiguous float32. The conversion is not timed."""
    caps = {"max_points": sparse.MAX_POINTS, "max_voxels": count}

    def with_foveal() -> Call:
        return partial(fv.sparse.voxelize, form(sparse.sweep()[:count]), *sparse.GRID, **caps)

    def with_spconv() -> Call:
        from spconv.pytorch.utils import PointToVoxel

        points = as_tensor(np.array(form(sparse.sweep()[:count]), np.float32, order="C"))
        return partial(PointToVoxel(*map(list, sparse.GRID), 4, count, sparse.MAX_POINTS), points)

    def check(ours: Any, theirs: Any) -> None:
        # A float64 division puts a few points in another cell.
        np.testing.assert_allclose(ours.tensor.nnz, theirs, rtol=1e-3)

    peer = Peer("spconv", with_spconv, lambda found: len(found[1]))
    return Row(f"sparse voxelize, {name}", with_foveal, [peer], check=check)


def cliffs() -> list[Row]:
    if not has_data(sparse.SWEEP):
        return []
    layers = {
        **{count_of(n, "channel"): Layer(min(10_000, 200_000 // n), n) for n in CHANNELS},
        "a single site": Layer(1, 32),
        **{form.name: Layer(5000, 32, form) for form in FORMS},
    }
    return [
        *(
            row(name, layer, backward)
            for row in (conv_row, pool_row)
            for backward in (False, True)
            for name, layer in layers.items()
        ),
        *(
            rulebook_row(count_of(sites, "site"), Layer(sites, 1), submanifold)
            for sites in (1, 5000)
            for submanifold in (True, False)
        ),
        voxelize_row("a single point", 1, PLAIN),
        *(voxelize_row(form.name, 50_000, form) for form in FORMS),
    ]

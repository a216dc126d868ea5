"""Voxelization and rulebooks."""

import importlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, PLAIN, Form, as_tensor, count_of
from inputs import has_data
from sparse_layers import (
    GRID,
    SWEEP,
    Layer,
    for_spconv,
    in_sorted_order,
    sorted_order,
    sweep,
    voxels,
    whole_rulebook,
)
from workload import Call, Peer, Row

MAX_POINTS, MAX_VOXELS = 10, 90000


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


def whole_rulebook_row(submanifold: bool) -> Row:
    return replace(
        rulebook_row(None, submanifold),
        read_bytes=lambda: voxels().coords.nbytes,
        written_bytes=lambda: 8 * whole_rulebook(submanifold).num_pairs,
    )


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
    ]


def cliffs() -> list[Row]:
    if not has_data(SWEEP):
        return []
    return [
        *(rulebook_row(sites, submanifold) for sites in (1, 5000) for submanifold in (True, False)),
        voxelize_row("a single point", 1),
        *(voxelize_row(form.name, 50_000, form) for form in FORMS),
    ]

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._arguments import check_floats, integer, real
from foveal.torch._bridge import adopt_array, as_array
from foveal.torch._eager import can_skip_dispatcher
from foveal.torch._operator import fx_leaf, operator, run_kernel

__all__ = ["Voxels", "voxelize"]


class Voxels(NamedTuple):
    """The result of `voxelize`: V voxels of P points with F columns."""

    #: [V, F], the mean of each voxel's kept points.
    features: Tensor
    #: Sorted int32 sites, as `SparseConvTensor` takes them: (0, z, y, x), or (0, y, x) for pillars.
    indices: Tensor
    #: int32 [V], the number of points kept in each voxel.
    counts: Tensor
    #: int32 [P], each point's voxel, or -1 if it was not kept.
    point_voxel: Tensor
    #: With `max_points`, [V, max_points, F]: the kept points in their order, then zeros.
    points: Tensor | None


@operator("sparse_voxelize", waits=True)
def _voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int | None,
    max_voxels: int | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """In the order of the C++ operator's outputs. Without `max_points`, the last is [V, 0, F]."""
    voxels = fv.sparse.voxelize(
        as_array(points), voxel_size, point_range, max_points=max_points, max_voxels=max_voxels
    )
    arrays = voxels.tensor.coords, voxels.tensor.values, voxels.counts, voxels.point_voxel
    sites, means, counts, point_voxel = map(adopt_array, arrays)
    if voxels.points is None:
        return sites, means, counts, point_voxel, points.new_empty(len(sites), 0, points.shape[1])
    return sites, means, counts, point_voxel, adopt_array(voxels.points)


@_voxelize.register_fake
def _fake_voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    _point_range: Sequence[float],
    max_points: int | None,
    _max_voxels: int | None,
) -> tuple[Tensor, ...]:
    count = torch.library.get_ctx().new_dynamic_size()
    return (
        points.new_empty(count, 1 + len(voxel_size), dtype=torch.int32),
        points.new_empty(count, points.shape[1]),
        points.new_empty(count, dtype=torch.int32),
        points.new_empty(points.shape[0], dtype=torch.int32),
        points.new_empty(count, max_points or 0, points.shape[1]),
    )


@fx_leaf
def voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_points: int | None = None,
    max_voxels: int | None = None,
) -> Voxels:
    """`foveal.sparse.voxelize` of one sweep: floats [P, F], with x, y and z first.

    The results have no gradient.
    """
    check_floats("voxelize", "points", points, rank=2)
    sites, means, counts, point_voxel, kept = _voxelize(
        points.detach(),
        [real("voxelize", "voxel_size", side) for side in voxel_size],
        [real("voxelize", "point_range", bound) for bound in point_range],
        None if max_points is None else integer("voxelize", "max_points", max_points),
        None if max_voxels is None else integer("voxelize", "max_voxels", max_voxels),
    )
    return Voxels(means, sites, counts, point_voxel, None if max_points is None else kept)


def _order_of_arrival(point_voxel: Tensor, count: int) -> Tensor:
    """Of `count` voxels, by their first points."""
    # Points that were dropped go to the spare first element, which then matches none of them.
    slots = point_voxel.long() + 1
    numbers = torch.arange(len(slots), device=slots.device)
    first = numbers.new_full((count + 1,), len(slots)).scatter_reduce_(0, slots, numbers, "amin")
    first[0] = -1
    return slots[first.index_select(0, slots) == numbers] - 1


def voxelize_in_order_of_arrival(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int | None,
    max_voxels: int,
) -> Voxels:
    """With voxels numbered by their first points, as spconv and mmcv number them."""
    check_floats("voxelize", "points", points, rank=2)
    options: dict[str, Any] = {"max_points": max_points, "max_voxels": max_voxels}
    if not torch.compiler.is_compiling() and points.is_cpu and can_skip_dispatcher([points]):

        def kernel(cloud: Tensor) -> Voxels:
            v = fv.sparse.voxelize(
                as_array(cloud), voxel_size, point_range, **options, sorted=False
            )
            # Callers copy these three, and hand the other two on as they are.
            arrays = v.tensor.values, v.tensor.coords, v.point_voxel
            means, sites, point_voxel = map(torch.as_tensor, arrays)
            kept = None if v.points is None else adopt_array(v.points)
            return Voxels(means, sites, adopt_array(v.counts), point_voxel, kept)

        return run_kernel(kernel, None, points.detach())
    found = voxelize(points, voxel_size, point_range, **options)
    order = _order_of_arrival(found.point_voxel, found.counts.shape[0])
    numbers = found.counts.new_full((order.shape[0] + 1,), -1)
    numbers[order] = torch.arange(order.shape[0], dtype=torch.int32, device=order.device)
    means, sites, counts = (each.index_select(0, order) for each in found[:3])
    kept = None if found.points is None else found.points.index_select(0, order)
    return Voxels(means, sites, counts, numbers[found.point_voxel], kept)

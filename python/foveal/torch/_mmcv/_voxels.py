"""Voxelization, and the scatter of points' features into voxels.

mmdet3d has its own copy of mmcv's wrappers of these, so they are all functions of the extension.
"""

import math
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._mmcv._registry import call, extension
from foveal.torch._point_features import scatter_points
from foveal.torch._voxelize import voxelize_in_order_of_arrival


def _cells_per_axis(voxel_size: Tensor, coors_range: Tensor) -> Tensor:
    """mmcv divides in float32, and rounds a half up."""
    return ((coors_range[3:] - coors_range[:3]) / voxel_size).double().add(0.5).floor()


@extension
def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int,
    deterministic: bool,
) -> None:
    low = coors_range[:3]
    high = low + _cells_per_axis(voxel_size, coors_range) * voxel_size
    grid = voxel_size.tolist(), low.tolist() + high.tolist()
    found = voxelize_in_order_of_arrival(points, *grid, max_points, max_voxels)
    assert found.points is not None
    count = len(found.counts)
    voxels[:count] = found.points
    coors[:count] = found.indices[:, 1:]
    num_points_per_voxel[:count] = found.counts
    voxel_num.fill_(count)


@extension
def dynamic_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    coors: Tensor,
    NDim: int,
) -> None:
    """Each point's cell as (z, y, x), or -1 thrice."""
    cells = ((points[:, :3] - coors_range[:3]) / voxel_size).floor_()
    is_inside = (cells >= 0) & (cells < _cells_per_axis(voxel_size, coors_range))
    coors.copy_(cells.where(is_inside.all(1, keepdim=True), -1).flip(1))


def _distinct_cells(cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`unique` of rows of natural numbers. On one key per row, torch's is many times faster."""
    extents = [int(last) + 1 for last in cells.amax(0)] if len(cells) else []
    if not extents or math.prod(extents) >= 1 << 63:
        rows, inverse, counts = cells.unique(dim=0, return_inverse=True, return_counts=True)
        return rows, inverse, counts
    steps = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    keys = (cells * torch.tensor(steps, device="cpu")).sum(1)
    keys, inverse, counts = keys.unique(return_inverse=True, return_counts=True)
    return torch.stack(torch.unravel_index(keys, extents), 1).to(cells.dtype), inverse, counts


@extension
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: Any) -> list[Tensor]:
    """The voxels' features and sorted cells, each point's voxel, and each voxel's count."""
    is_inside = (coors >= 0).all(1)
    cells, inverse, counts = _distinct_cells(coors[is_inside])
    point_voxel = torch.full_like(is_inside, -1, dtype=torch.int32)
    point_voxel.masked_scatter_(is_inside, inverse.int())
    reduced = scatter_points(feats, point_voxel, len(cells), reduce_type)
    return [reduced, cells, point_voxel, counts.int()]


@extension
def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    arguments = grad_reduced_feats, feats, coors_idx, len(reduced_feats), reduce_type
    call(fv.points.scatter_backward, *arguments, out=grad_feats)

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, overload

from foveal import _core
from foveal._ragged import Ragged
from foveal._types import ArrayT
from foveal.sparse._tensor import Tensor, trusted_tensor

__all__ = ["Voxels", "voxelize"]


@dataclass(frozen=True, eq=False)
class Voxels(Generic[ArrayT]):
    """The result of `voxelize`: V voxels of P points with F columns."""

    #: int32 sites, and the mean of each voxel's kept points, [V, F].
    tensor: Tensor[ArrayT]
    #: int32 [V], the number of points kept in each voxel.
    counts: ArrayT
    #: int32 [P], each point's row of the tensor, or -1 if it was not kept.
    point_voxel: ArrayT
    #: With `max_points`, [V, max_points, F]: the kept points in their order, then zeros.
    points: ArrayT | None


@overload
def voxelize(
    points: Ragged[ArrayT],
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_points: int | None = None,
    max_voxels: int | None = None,
    sorted: bool = True,
    backend: str | None = None,
) -> Voxels[ArrayT]: ...
@overload
def voxelize(
    points: ArrayT,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_points: int | None = None,
    max_voxels: int | None = None,
    sorted: bool = True,
    backend: str | None = None,
) -> Voxels[ArrayT]: ...
def voxelize(
    points: Any,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_points: int | None = None,
    max_voxels: int | None = None,
    sorted: bool = True,
    backend: str | None = None,
) -> Voxels[Any]:
    """Sorts points into the cells of a grid.

    A point's cell is floor((p - min) / size), with a true division, in float32 unless the points
    are float64 or integers. A point outside the grid, or with a non-finite position, is dropped.

    Args:
        points: [P, F] with x, y and z first, or a Ragged of them with one item per sweep.
        voxel_size: (x, y, z). With (x, y) alone, voxels are pillars as high as the range, and the
            tensor's grid is 2D.
        point_range: The minimum x, y and z, then the maximum. An axis has round(length / size)
            cells.
        max_points: Maximum points per voxel. The first ones are kept.
        max_voxels: Maximum voxels per sweep. The first ones to receive a point are kept.
        sorted: If False, voxels come in the order of their first points, as in spconv and mmcv,
            and not by (n, z, y, x). Only on the host.
    """
    arrays = _core.sparse_voxelize(
        points, voxel_size, point_range, max_points, max_voxels, sorted, backend
    )
    return Voxels(trusted_tensor(*arrays[:3]), *arrays[3:])

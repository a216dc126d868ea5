"""spconv's voxel generators, which number voxels in the order of their first points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import foveal as fv
from foveal.torch._arguments import check_tensor, integers
from foveal.torch._voxelize import Voxels, voxelize_in_order_of_arrival

__all__ = [
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "PointToVoxel",
    "VoxelGenerator",
    "VoxelGeneratorV2",
    "gather_features_by_pc_voxel_id",
]

_HOST = torch.device("cpu:0")


class _Generator:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        name, self.ndim = type(self).__name__, len(vsize_xyz)
        if not 1 <= self.ndim <= 3 or len(coors_range_xyz) != 2 * self.ndim:
            raise ValueError(
                f"{name}: vsize_xyz must have 1 to 3 sizes, and coors_range_xyz a minimum and a "
                f"maximum for each, got {vsize_xyz} and {coors_range_xyz}"
            )
        self.num_point_features = num_point_features
        (self.max_num_voxels,) = integers(name, "max_num_voxels", max_num_voxels, 1, minimum=1)
        (self.max_num_points_per_voxel,) = integers(
            name, "max_num_points_per_voxel", max_num_points_per_voxel, 1, minimum=1
        )
        # spconv rounds the grid to float32, even for float64 points.
        sizes, bounds = (np.array(xyz, np.float32).tolist() for xyz in (vsize_xyz, coors_range_xyz))
        #: Along (z, y, x), like `coors_range` and `grid_size`.
        self.vsize = sizes[::-1]
        self.coors_range = bounds[: self.ndim][::-1] + bounds[self.ndim :][::-1]
        no_points = np.zeros((0, 3), np.float32)
        self.grid_size = list(
            fv.sparse.voxelize(no_points, *self._grid()).tensor.shape[-self.ndim :]
        )

    def _grid(self) -> tuple[list[float], list[float]]:
        """The sizes and the range along x, y and z. An axis that the grid lacks has one cell."""
        low, high = self.coors_range[: self.ndim][::-1], self.coors_range[self.ndim :][::-1]
        zeros, ones = [0.0] * (3 - self.ndim), [1.0] * (3 - self.ndim)
        return self.vsize[::-1] + ones, low + zeros + high + ones

    def _voxelize(self, pc: Tensor, max_points: int | None) -> Voxels:
        if self.ndim < 3:
            flat = pc.new_zeros(len(pc), 3 - self.ndim)
            pc = torch.cat([pc[:, : self.ndim], flat, pc], dim=1)
        return voxelize_in_order_of_arrival(pc, *self._grid(), max_points, self.max_num_voxels)

    def _generate(self, pc: Tensor, empty_mean: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The voxels, their indices and their counts."""
        name = type(self).__name__
        check_tensor(name, "pc", pc, rank=2)
        if pc.shape[1] != self.num_point_features or pc.shape[1] < self.ndim:
            raise ValueError(
                f"{name}: pc must have num_point_features = {self.num_point_features} columns, and "
                f"at least {self.ndim}, got {pc.shape[1]}"
            )
        found = self._voxelize(pc, self.max_num_points_per_voxel)
        assert found.points is not None
        columns = slice(-pc.shape[1], None)
        voxels, counts = found.points[..., columns], found.counts
        if empty_mean:
            is_empty = torch.arange(voxels.shape[1], device=pc.device) >= counts[:, None]
            voxels = found.features[:, None, columns].where(is_empty[..., None], voxels)
        return voxels.float().contiguous(), found.indices[:, -self.ndim :].contiguous(), counts


class PointToVoxel(_Generator):
    """Sorts a tensor of points into voxels, as `fv.sparse.voxelize` does, on the points' device.

    Args:
        vsize_xyz: A voxel's size along x, y and z, or along the first one or two.
        coors_range_xyz: The minimum along each of those axes, then the maximum.
        max_num_voxels: The first voxels to receive a point are kept.
        max_num_points_per_voxel: A voxel's first points are kept.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device = _HOST,
    ) -> None:
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.device = device

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The float32 voxels [V, max points, F], their int32 indices as (z, y, x), and counts.

        Empty slots hold zeros, whatever `clear_voxels` says, or with `empty_mean` the voxel's mean.
        """
        return self._generate(pc, empty_mean)

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same, and each point's voxel, even if that was full, as int64, or -1."""
        return *self._generate(pc, empty_mean), self._voxelize(pc, None).point_voxel.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """For each point, its voxel's row of the features, or `invalid_value` if its voxel is -1."""
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    rows = pc_voxel_id.to(seg_res_features.device) + 1
    return torch.cat([invalid, seg_res_features]).index_select(0, rows)


class TensorView:
    """As much of `cumm.tensorview.Tensor` as the users of a voxel generator need."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self.shape, self.ndim = array, list(array.shape), array.ndim

    def dim(self, axis: int) -> int:
        return int(self.shape[axis])

    def cpu(self) -> TensorView:
        return self

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


def _host_tensor(points: Any) -> Tensor:
    array = points.numpy_view() if hasattr(points, "numpy_view") else points
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


class _Point2VoxelCPU(_Generator):
    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[TensorView, ...]:
        """`PointToVoxel`'s results for an array or a cumm tensor. Each has a method `numpy`."""
        return self._views(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[TensorView, ...]:
        """The same with each voxel's mean in its empty slots."""
        return self._views(points, empty_mean=True)

    def _views(self, points: Any, empty_mean: bool) -> tuple[TensorView, ...]:
        results = self._generate(_host_tensor(points), empty_mean)
        return tuple(TensorView(each.numpy()) for each in results)


class Point2VoxelCPU3d(_Point2VoxelCPU):
    """`PointToVoxel` for NumPy's arrays and cumm's tensors."""


class Point2VoxelCPU2d(_Point2VoxelCPU):
    """`Point2VoxelCPU3d` on a 2D grid."""


class Point2VoxelCPU1d(_Point2VoxelCPU):
    """`Point2VoxelCPU3d` on a 1D grid."""


class _EarlyGenerator:
    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
    ) -> None:
        generator = _Generator(voxel_size, point_cloud_range, 3, max_voxels, max_num_points)
        self.voxel_size = np.array(voxel_size, np.float32)
        self.point_cloud_range = np.array(point_cloud_range, np.float32)
        self.max_num_points_per_voxel = max_num_points
        self.grid_size = np.array(generator.grid_size[::-1])
        self._max_voxels = max_voxels

    def _generate(self, points: NDArray[Any], max_voxels: int | None) -> tuple[NDArray[Any], ...]:
        grid = (self.voxel_size.tolist(), self.point_cloud_range.tolist())
        caps = (max_voxels or self._max_voxels, self.max_num_points_per_voxel)
        results = PointToVoxel(*grid, points.shape[-1], *caps)(_host_tensor(points))
        return tuple(each.numpy() for each in results)


class VoxelGenerator(_EarlyGenerator):
    """spconv 1's generator, on NumPy's arrays. Its `grid_size` is along (x, y, z)."""

    def generate(
        self, points: NDArray[Any], max_voxels: int | None = None
    ) -> tuple[NDArray[Any], ...]:
        """`PointToVoxel`'s three results."""
        return self._generate(points, max_voxels)


class VoxelGeneratorV2(_EarlyGenerator):
    """`VoxelGenerator` with a dict for a result. OpenPCDet takes it, and then needs no cumm."""

    def generate(self, points: NDArray[Any], max_voxels: int | None = None) -> dict[str, Any]:
        """`PointToVoxel`'s results as "voxels", "coordinates" and "num_points_per_voxel"."""
        voxels, indices, counts = self._generate(points, max_voxels)
        names = {"voxels": voxels, "coordinates": indices, "num_points_per_voxel": counts}
        return {**names, "voxel_num": len(counts)}

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foveal.torch import _sparse_ops
from foveal.torch._arguments import check_tensor, integers

__all__ = ["SparseConvTensor"]

_NAME = "SparseConvTensor"

#: What a layer stores under its `indice_key`: its input sites, its output sites, the input's
#: (N, *grid), its window and its kind. A plain tuple, so that pickles need no private class.
Pairing = tuple[Tensor, Tensor, tuple[int, ...], tuple[int, ...], str]


class SparseConvTensor:
    """spconv's sparse tensor: a row of features for each occupied cell of a 3D or 2D grid.

    Args:
        features: Floats [nnz, C].
        indices: int32 or int64 [nnz, 4] as (n, z, y, x), or [nnz, 3] as (n, y, x), in any order.
            Layers reject a duplicate site, or one outside the grid.
        spatial_shape: (D, H, W) or (H, W).
        batch_size: N.
        grid: Has no effect, like `voxel_num` and the arguments after `indice_dict`.
        indice_dict: What earlier layers stored under their `indice_key`.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, Pairing] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        check_tensor(_NAME, "features", features, rank=2)
        check_tensor(_NAME, "indices", indices, rank=2)
        if indices.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{_NAME}: indices must be int32 or int64, got {indices.dtype}")
        axes = indices.shape[1] - 1
        if axes not in (2, 3):
            raise ValueError(
                f"{_NAME}: indices must be [nnz, 4] or [nnz, 3], got {list(indices.shape)}"
            )
        # A compiler may not know the counts yet. Kernels check them in any case.
        if not torch.compiler.is_compiling() and features.shape[0] != indices.shape[0]:
            raise ValueError(
                f"{_NAME}: features must have a row for each of the {indices.shape[0]} indices, "
                f"got {features.shape[0]}"
            )
        self.features = features
        self.indices = indices
        self.spatial_shape = integers(_NAME, "spatial_shape", spatial_shape, axes, minimum=0)
        (self.batch_size,) = integers(_NAME, "batch_size", batch_size, 1, minimum=0)
        self.indice_dict = {} if indice_dict is None else indice_dict

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The cells of [N, D, H, W, C] or [N, H, W, C] in which some channel is not zero."""
        check_tensor(f"{_NAME}.from_dense", "x", x)
        sites = torch.nonzero((x != 0).any(dim=-1))
        return cls(x[sites.unbind(1)], sites.int(), x.shape[1:-1], x.shape[0])

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """The same sites with other features [nnz, any C], such as after an activation."""
        return SparseConvTensor(
            feature, self.indices, self.spatial_shape, self.batch_size, indice_dict=self.indice_dict
        )

    def shadow_copy(self) -> SparseConvTensor:
        """A shallow copy, which shares this one's tensors."""
        return self.replace_feature(self.features)

    def dense(self, channels_first: bool = True) -> Tensor:
        """[N, C, *spatial_shape], or [N, *spatial_shape, C], with zeros in the empty cells."""
        shape = (self.batch_size, *self.spatial_shape)
        return _sparse_ops.to_dense(self.features, self.indices, shape, channels_first)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Adds features row by row, so the other tensor must have the same sites in order."""
        addend = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + addend)

    __radd__ = __add__

    def __repr__(self) -> str:
        return (
            f"{_NAME}(features={list(self.features.shape)}, spatial_shape={self.spatial_shape}, "
            f"batch_size={self.batch_size})"
        )

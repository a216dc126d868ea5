from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveal.torch import _sparse_ops
from foveal.torch._arguments import check_tensor, integers

__all__ = ["SparseConvTensor"]

_NAME = "SparseConvTensor"

#: What defines a layer's rulebook: its input sites, its output sites, the input's (N, *grid), its
#: window and its kind. The sites are its own copies, since models write to a tensor's `indices`.
Pairing = tuple[Tensor, Tensor, tuple[int, ...], tuple[int, ...], str]


class SparseConvTensor:
    """spconv's sparse tensor: a row of features for each occupied cell of a 3D, 2D or 1D grid.

    Args:
        features: Floats [nnz, C].
        indices: int32 or int64 [nnz, 4] as (n, z, y, x), or with fewer axes, in any order. Layers
            reject a site outside the grid, and a number of rows that is not the features'.
        spatial_shape: (D, H, W), (H, W) or (W,).
        batch_size: N.
        grid: Has no effect, like `voxel_num` and the arguments after `indice_dict`.
        indice_dict: What earlier layers stored under their `indice_key`.
    """

    # Code that makes one tensor from another passes these on.
    grid = voxel_num = benchmark_record = thrust_allocator = force_algo = _timer = int8_scale = None
    benchmark = is_quantized = False

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, IndiceData] | None = None,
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
        if axes not in (1, 2, 3):
            raise ValueError(
                f"{_NAME}: indices must have 2 to 4 columns, got {list(indices.shape)}"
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
    def _features(self) -> Tensor:
        """spconv's `features` cannot be assigned, so code such as TRELLIS assigns this."""
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """The same sites with other features, such as after an activation.

        With another number of rows, set the result's `indices` before a layer gets it.
        """
        return SparseConvTensor(
            feature, self.indices, self.spatial_shape, self.batch_size, indice_dict=self.indice_dict
        )

    def shadow_copy(self) -> SparseConvTensor:
        """A shallow copy, which shares this one's tensors."""
        return self.replace_feature(self.features)

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        """The rows that a mask or a list selects, with an empty `indice_dict`."""
        rows = (self.features[valid_indices], self.indices[valid_indices])
        return SparseConvTensor(*rows, self.spatial_shape, self.batch_size)

    def minus(self) -> SparseConvTensor:
        """The same sites with negated features."""
        return self.replace_feature(-self.features)

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        """What the layer with this `indice_key` stored, or None."""
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """[N, C, *spatial_shape], or [N, *spatial_shape, C], with zeros in the empty cells."""
        check_sparse(f"{_NAME}.dense", self)
        cells = _sparse_ops.to_dense(self.features, *kernel_sites(self), channels_first)
        return cells.squeeze(3 if channels_first else 2) if len(self.spatial_shape) == 1 else cells

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Adds features row by row, so the other tensor must have the same sites in order."""
        addend = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + addend)

    __radd__ = __add__

    def __getstate__(self) -> dict[str, Any]:
        """With plain tuples, so that pickles name no private class."""
        pairings = {key: stored[:5] for key, stored in self.indice_dict.items()}
        return vars(self) | {"indice_dict": pairings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pairings: dict[str, Pairing] = state["indice_dict"]
        ndim = len(self.spatial_shape)
        self.indice_dict = {key: IndiceData(*each, ndim) for key, each in pairings.items()}

    def __repr__(self) -> str:
        return (
            f"{_NAME}(features={list(self.features.shape)}, spatial_shape={self.spatial_shape}, "
            f"batch_size={self.batch_size})"
        )


class IndiceData(NamedTuple):
    """What a layer stores under its `indice_key`: a `Pairing`, which spconv's names can read."""

    inputs: Tensor
    outputs: Tensor
    shape: tuple[int, ...]
    window: tuple[int, ...]
    kind: str
    ndim: int

    def _window_part(self, part: int) -> list[int]:
        return list(_sparse_ops.window_parts(self.shape, self.window)[part][: self.ndim])

    @property
    def indices(self) -> Tensor:
        return self.inputs[:, : self.ndim + 1].clone()

    @property
    def out_indices(self) -> Tensor:
        return self.outputs[:, : self.ndim + 1].clone()

    @property
    def is_subm(self) -> bool:
        return self.kind == _sparse_ops.SUBMANIFOLD

    @property
    def spatial_shape(self) -> list[int]:
        return list(self.shape[1 : self.ndim + 1])

    @property
    def ksize(self) -> list[int]:
        return self._window_part(0)

    @property
    def stride(self) -> list[int]:
        return self._window_part(1)

    @property
    def padding(self) -> list[int]:
        return self._window_part(2)

    @property
    def dilation(self) -> list[int]:
        return self._window_part(3)

    @property
    def out_spatial_shape(self) -> list[int]:
        grid = self.shape[1:] if self.is_subm else _sparse_ops.output_grid(self.shape, self.window)
        return list(grid[: self.ndim])

    @property
    def indice_pair_num(self) -> Tensor:
        """int32 [taps], the number of pairs per tap."""
        return torch.as_tensor(_sparse_ops.rulebook_of(*self[:5]).counts)

    @property
    def indice_pairs(self) -> Tensor:
        """int32 [2, taps, input rows]: each tap's input rows and output rows, then -1."""
        pairs = torch.as_tensor(_sparse_ops.rulebook_of(*self[:5]).pairs)
        counts = self.indice_pair_num
        table = pairs.new_full((2, len(counts), len(self.inputs)), -1)
        table[:, torch.arange(table.shape[2], device=table.device) < counts[:, None]] = pairs[1:]
        return table


def check_sparse(caller: str, x: SparseConvTensor) -> None:
    if not isinstance(x, SparseConvTensor):
        raise TypeError(
            f"{caller}: input must be a foveal.torch.SparseConvTensor, "
            f"got {type(x).__module__}.{type(x).__name__}"
        )
    # A compiler may not know the counts yet. Kernels check them in any case.
    if not torch.compiler.is_compiling() and x.features.shape[0] != x.indices.shape[0]:
        raise ValueError(
            f"{caller}: features must have a row for each of the {x.indices.shape[0]} indices, "
            f"got {x.features.shape[0]}"
        )


def kernel_sites(x: SparseConvTensor) -> tuple[Tensor, tuple[int, ...]]:
    """The indices and (N, *grid) for an operator, to which a 1D grid is one column of a 2D grid."""
    shape = (x.batch_size, *x.spatial_shape)
    if len(shape) == 2:
        return nn.functional.pad(x.indices, (0, 1)), (*shape, 1)
    return x.indices, shape

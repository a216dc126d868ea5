"""What convolution and pooling layers share: the window's geometry, and the sites that it pairs."""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foveal._types import Sizes
from foveal.torch import _sparse_ops
from foveal.torch._arguments import integers
from foveal.torch._sparse_containers import SparseModule
from foveal.torch._sparse_ops import INVERSE, REGULAR, SUBMANIFOLD, TRANSPOSED
from foveal.torch._sparse_tensor import (
    IndiceData,
    Pairing,
    SparseConvTensor,
    check_sparse,
    kernel_sites,
)

__all__ = ["ConvAlgo"]

_VOXEL_COUNT = "max_num_voxels_during_training"


class ConvAlgo(enum.Enum):
    """The values of a layer's `algo`, which has no effect."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class WindowLayer(SparseModule):
    ndim: int
    _kind = REGULAR
    algo = ConvAlgo.Native
    subm = False

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        indice_key: str | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        layer = type(self).__name__
        if not hasattr(self, "ndim"):
            raise TypeError(f"{layer} is a base class: make a layer such as SubMConv3d")
        if self.ndim > 3:
            raise NotImplementedError(f"{layer}: foveal's sparse grids have at most 3 axes")
        self.kernel_size = integers(layer, "kernel_size", kernel_size, self.ndim, minimum=1)
        self.stride = integers(layer, "stride", stride, self.ndim, minimum=1)
        self.padding = integers(layer, "padding", padding, self.ndim, minimum=0)
        self.dilation = integers(layer, "dilation", dilation, self.ndim, minimum=1)
        self.indice_key = indice_key
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the maximum number of output sites so far."""
        return getattr(self, _VOXEL_COUNT, None)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if self.record_voxel_count:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"{type(self).__name__}: {problem}")

    def _check_input(self, x: SparseConvTensor) -> None:
        check_sparse(type(self).__name__, x)
        if len(x.spatial_shape) != self.ndim:
            raise self._error(f"input must have a {self.ndim}D grid, got {x.spatial_shape}")

    def _window_parts(self) -> list[Sequence[int]]:
        """The kernel, stride, padding and dilation, and a transposed layer's output padding."""
        if self._kind == SUBMANIFOLD:  # As in spconv, it ignores its stride and padding.
            return [self.kernel_size, [1] * self.ndim, [0] * self.ndim, self.dilation]
        return [self.kernel_size, self.stride, self.padding, self.dilation]

    def _pairing(self, x: SparseConvTensor) -> Pairing:
        """The pairing stored under this layer's `indice_key` if it can be reused, or a new one."""
        parts = self._window_parts()
        if self.ndim == 1:
            parts = [[*part, unit] for part, unit in zip(parts, (1, 1, 0, 1, 0), strict=False)]
        window = tuple(number for part in parts for number in part)
        inputs, shape = kernel_sites(x)
        key = self.indice_key
        if key is None or key not in x.indice_dict:
            if self._kind == INVERSE:
                raise self._error(f"indice_key must be in {list(x.indice_dict)}, got {key!r}")
            outputs = _sparse_ops.output_sites(inputs, shape, window, self._kind)
            inputs = outputs if self._kind == SUBMANIFOLD else inputs.clone()
            return inputs, outputs, shape, window, self._kind

        stored: Any = tuple(x.indice_dict[key])[:5]  # torch 2.7 cannot compile a direct slice.
        _, _, stored_shape, stored_window, stored_kind = stored
        stored_kernel = stored_window[: self.ndim]
        if self._kind in (REGULAR, TRANSPOSED):
            raise self._error(f"indice_key must be new, but an earlier layer used {key!r}")
        if self._kind == INVERSE:
            if stored_kind == SUBMANIFOLD or stored_kernel != window[: self.ndim]:
                raise self._error(
                    f"indice_key {key!r} must be of a regular layer with this kernel_size, got a "
                    f"{stored_kind} one whose kernel_size is {stored_kernel}"
                )
        elif (stored_kind, stored_shape, stored_window) != (SUBMANIFOLD, shape, window):
            raise self._error(
                f"indice_key {key!r} must be of a submanifold layer with this kernel_size and "
                f"dilation on the grid {shape}, got a {stored_kind} one on {stored_shape} whose "
                f"kernel_size is {stored_kernel} and dilation "
                f"{stored_window[3 * len(parts[0]) :][: self.ndim]}"
            )
        return stored

    def _output(self, x: SparseConvTensor, features: Tensor, pairing: Pairing) -> SparseConvTensor:
        inputs, outputs, shape, window, _ = pairing
        known = dict(x.indice_dict)
        if self.indice_key is not None:
            known[self.indice_key] = IndiceData(*pairing, self.ndim)
        indices, grid = x.indices, list(shape[1:])
        if self._kind != SUBMANIFOLD:
            sites = inputs if self._kind == INVERSE else outputs
            indices = sites[:, : self.ndim + 1].clone(memory_format=torch.contiguous_format)
        if self._kind in (REGULAR, TRANSPOSED):
            grid = _sparse_ops.output_grid(shape, window)
            if self.record_voxel_count:
                getattr(self, _VOXEL_COUNT).clamp_(min=outputs.shape[0])
        return SparseConvTensor(
            features, indices, grid[: self.ndim], x.batch_size, indice_dict=known
        )

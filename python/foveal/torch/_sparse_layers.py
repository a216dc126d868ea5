"""spconv's layers, with its constructors' arguments and its parameters' names and shapes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from foveal._types import Sizes
from foveal.torch import _sparse_ops
from foveal.torch._arguments import integers
from foveal.torch._sparse_checkpoints import WEIGHT_LAYOUTS, in_current_layout
from foveal.torch._sparse_containers import SparseModule
from foveal.torch._sparse_ops import INVERSE, REGULAR, SUBMANIFOLD
from foveal.torch._sparse_tensor import Pairing, SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SubMConv2d",
    "SubMConv3d",
]

_VOXEL_COUNT = "max_num_voxels_during_training"


class _WindowLayer(SparseModule):
    """The base of convolution and pooling layers: the window's geometry and the output sites."""

    ndim: int
    _kind = REGULAR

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
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                f"{type(self).__name__}: input must be a foveal.torch.SparseConvTensor, "
                f"got {type(x).__module__}.{type(x).__name__}"
            )
        if len(x.spatial_shape) != self.ndim:
            raise self._error(f"input must have a {self.ndim}D grid, got {x.spatial_shape}")

    def _pairing(self, x: SparseConvTensor) -> Pairing:
        """The pairing stored under this layer's `indice_key` if it can be reused, or a new one."""
        shape = (x.batch_size, *x.spatial_shape)
        # As in spconv, a submanifold layer ignores its stride and padding.
        steps = [*self.stride, *self.padding]
        if self._kind == SUBMANIFOLD:
            steps = [1] * self.ndim + [0] * self.ndim
        window = (*self.kernel_size, *steps, *self.dilation)
        key = self.indice_key
        if key is None or key not in x.indice_dict:
            if self._kind == INVERSE:
                raise self._error(f"indice_key must be in {list(x.indice_dict)}, got {key!r}")
            outputs = _sparse_ops.output_sites(x.indices, shape, window, self._kind)
            return x.indices, outputs, shape, window, self._kind

        stored = x.indice_dict[key]
        _, _, stored_shape, stored_window, stored_kind = stored
        if self._kind == REGULAR:
            raise self._error(f"indice_key must be new, but an earlier layer used {key!r}")
        if self._kind == INVERSE:
            wanted, got = (REGULAR, window[: self.ndim]), (stored_kind, stored_window[: self.ndim])
            if got != wanted:
                raise self._error(f"indice_key {key!r} must be of a {wanted} kernel, got {got}")
        elif (stored_kind, stored_shape, stored_window) != (SUBMANIFOLD, shape, window):
            raise self._error(
                f"indice_key {key!r} must be of a submanifold layer with this kernel_size and "
                f"dilation on the grid {shape}, got a {stored_kind} one on {stored_shape} whose "
                f"kernel_size is {stored_window[: self.ndim]} and dilation "
                f"{stored_window[-self.ndim :]}"
            )
        return stored

    def _output(self, x: SparseConvTensor, features: Tensor, pairing: Pairing) -> SparseConvTensor:
        inputs, outputs, shape, _, _ = pairing
        known = dict(x.indice_dict)
        if self.indice_key is not None:
            known[self.indice_key] = pairing
        grid: Sequence[int] = shape[1:]
        indices = inputs if self._kind == INVERSE else x.indices
        if self._kind == REGULAR:
            indices = outputs
            axes = zip(
                grid, self.kernel_size, self.stride, self.padding, self.dilation, strict=True
            )
            grid = [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes]
            if self.record_voxel_count:
                getattr(self, _VOXEL_COUNT).clamp_(min=outputs.shape[0])
        return SparseConvTensor(features, indices, grid, x.batch_size, indice_dict=known)


def _autocast(tensors: Sequence[Tensor | None], device_type: str) -> Sequence[Any]:
    """Casts as autocast does for the arguments of a dense convolution."""
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return tensors
    dtype = torch.get_autocast_dtype(device_type)
    return [t if t is None or t.dtype == torch.float64 else t.to(dtype) for t in tensors]


class SparseConvolution(_WindowLayer):
    """The base of the convolutions. `weight` is [out_channels, *kernel_size, in_channels].

    Args:
        kernel_size: A single number or one per axis, as are `stride`, `padding` and `dilation`.
        groups: Must be 1, as in spconv.
        indice_key: Submanifold layers with the same key share a rulebook, and an inverse layer
            reverses the regular layer or pooling with its key.
        algo: Has no effect, like `fp32_accum` and `large_kernel_fast_algo`. Sums are always in
            float32 or wider.
        record_voxel_count: Keeps the maximum number of output sites so far in a buffer.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(*window, indice_key, record_voxel_count, name)
        layer = type(self).__name__
        (self.in_channels,) = integers(layer, "in_channels", in_channels, 1, minimum=1)
        (self.out_channels,) = integers(layer, "out_channels", out_channels, 1, minimum=1)
        if groups != 1:
            raise self._error(f"groups must be 1, got {groups}")
        if self._kind == SUBMANIFOLD and any(size % 2 == 0 for size in self.kernel_size):
            raise self._error(f"kernel_size must be odd, got {self.kernel_size}")
        steps = [] if self._kind == SUBMANIFOLD else self.stride
        #: Whether the layer is a matrix product. spconv then reads `weight` as [in, out].
        self.conv1x1 = math.prod([*self.kernel_size, *steps]) == 1
        if self.conv1x1 and self._kind == REGULAR and any(self.padding):
            raise self._error(f"padding must be 0 at kernel_size and stride 1, got {padding}")
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws from the range that spconv and torch's dense convolutions use."""
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        if input.features.shape[1] != self.in_channels:
            raise self._error(
                f"input must have {self.in_channels} channels, got {input.features.shape[1]}"
            )
        features, weight, bias = _autocast(
            (input.features, self.weight, self.bias), input.features.device.type
        )
        if self.conv1x1:
            weight = weight.reshape(self.in_channels, self.out_channels).T
            if self._kind != INVERSE or self.indice_key not in input.indice_dict:
                return input.replace_feature(nn.functional.linear(features, weight, bias))
            weight = weight.reshape(self.weight.shape)
        pairing = self._pairing(input)
        result = _sparse_ops.conv(features, weight, bias, input.indices, *pairing[:4], self._kind)
        return self._output(input, result, pairing)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = prefix + "weight"
        saved = state_dict.get(key)
        if isinstance(saved, Tensor) and saved.shape != self.weight.shape:
            candidates = [in_current_layout(saved, layout, self) for layout in WEIGHT_LAYOUTS]
            fitting = [weight for weight in candidates if weight is not None]
            if len(fitting) > 1 and not self.conv1x1:
                raise self._error(
                    f"{key} has an early layout of spconv's, and its shape {list(saved.shape)} "
                    "does not say which. Name it to foveal.torch.convert_spconv_state_dict"
                )
            state_dict[key] = fitting[0] if fitting else saved
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _SubmanifoldConvolution(SparseConvolution):
    _kind = SUBMANIFOLD

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *window, groups, bias, indice_key, name=name)


class _InverseConvolution(SparseConvolution):
    _kind = INVERSE

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key, name=name
        )


class _MaxPool(_WindowLayer):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(*window, indice_key, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        pairing = self._pairing(input)
        return self._output(input, _sparse_ops.max_pool(input.features, *pairing[:4]), pairing)


class SparseConv3d(SparseConvolution):
    """A convolution with an output wherever its window covers a site, sorted by (n, z, y, x)."""

    ndim = 3


class SubMConv3d(_SubmanifoldConvolution):
    """A convolution with a centred window, whose outputs are its input's sites in their order."""

    ndim = 3


class SparseInverseConv3d(_InverseConvolution):
    """A convolution back to the sites that the layer with this `indice_key` started from."""

    ndim = 3


class SparseMaxPool3d(_MaxPool):
    """The largest stored value of each window. Every input that ties gets the whole gradient."""

    ndim = 3


class SparseConv2d(SparseConvolution):
    """`SparseConv3d` on a 2D grid."""

    ndim = 2


class SubMConv2d(_SubmanifoldConvolution):
    """`SubMConv3d` on a 2D grid."""

    ndim = 2


class SparseInverseConv2d(_InverseConvolution):
    """`SparseInverseConv3d` on a 2D grid."""

    ndim = 2


class SparseMaxPool2d(_MaxPool):
    """`SparseMaxPool3d` on a 2D grid."""

    ndim = 2

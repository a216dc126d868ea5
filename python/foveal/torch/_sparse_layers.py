"""spconv's convolutions, with its constructors' arguments and its parameters' names and shapes."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from foveal._types import Sizes
from foveal.torch import _sparse_ops
from foveal.torch._arguments import integers
from foveal.torch._sparse_checkpoints import weight_to_load
from foveal.torch._sparse_ops import INVERSE, SUBMANIFOLD, TRANSPOSED
from foveal.torch._sparse_tensor import SparseConvTensor, kernel_sites
from foveal.torch._sparse_window import WindowLayer

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


def _autocast(tensors: Sequence[Tensor | None], device_type: str) -> Sequence[Any]:
    """Casts as autocast does for the arguments of a dense convolution."""
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return tensors
    dtype = torch.get_autocast_dtype(device_type)
    return [t if t is None or t.dtype == torch.float64 else t.to(dtype) for t in tensors]


class SparseConvolution(WindowLayer):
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

    groups = 1
    inverse = False
    transposed = False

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
        if self.conv1x1 and not self.subm and any(self.padding):
            raise self._error(f"padding must be 0 at kernel_size and stride 1, got {padding}")
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws from the range that spconv and torch's dense convolutions use."""
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    @cached_property
    def output_padding(self) -> list[int]:
        """Zeros, unless a transposed layer has set it."""
        return [0] * self.ndim

    def is_inverseable(self) -> bool:
        """Whether an inverse layer can reverse this one."""
        return self.indice_key is not None and not self.subm

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """The features of `add_input`, which has the result's sites, are added to the result."""
        result = self._convolve(input, _sparse_ops.conv)
        return result if add_input is None else result + add_input

    def _convolve(self, input: SparseConvTensor, kernel: Callable[..., Tensor]) -> SparseConvTensor:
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
            restores_sites = self.inverse and self.indice_key in input.indice_dict
            if not restores_sites and not (self.transposed and any(self.output_padding)):
                return input.replace_feature(nn.functional.linear(features, weight, bias))
            weight = weight.reshape(self.weight.shape)
        pairing = self._pairing(input)
        sites, _ = kernel_sites(input)
        weight = weight.unsqueeze(-2) if self.ndim == 1 else weight
        result = kernel(features, weight, bias, sites, *pairing[:4], self._kind)
        return self._output(input, result, pairing)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        key = prefix + "weight"
        if isinstance(state_dict.get(key), Tensor):
            state_dict[key] = weight_to_load(self, key, state_dict[key], metadata.get("version"))
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)

    def _load_weight_different_layout(self, *_arguments: Any) -> None:
        """A layer that spconv pickled names this as a hook."""


class _SubmanifoldConvolution(SparseConvolution):
    _kind = SUBMANIFOLD
    subm = True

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
    inverse = True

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


class _TransposedConvolution(SparseConvolution):
    _kind = TRANSPOSED
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        *arguments: Any,
        output_padding: Sizes = 0,
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, *arguments, **options)
        layer = type(self).__name__
        self.output_padding = integers(
            layer, "output_padding", output_padding, self.ndim, minimum=0
        )

    def _window_parts(self) -> list[Sequence[int]]:
        # spconv sizes the output's grid as if the kernel were not dilated.
        axes = zip(self.output_padding, self.kernel_size, self.dilation, strict=True)
        return [*super()._window_parts(), [extra - (k - 1) * (d - 1) for extra, k, d in axes]]


class SparseConv3d(SparseConvolution):
    """A convolution with an output wherever its window covers a site, sorted by (n, z, y, x)."""

    ndim = 3


class SparseConv2d(SparseConvolution):
    """`SparseConv3d` on a 2D grid."""

    ndim = 2


class SparseConv1d(SparseConvolution):
    """`SparseConv3d` on a 1D grid."""

    ndim = 1


class SparseConv4d(SparseConvolution):
    """Can be imported and registered, but not made: a grid has at most 3 axes."""

    ndim = 4


class SubMConv3d(_SubmanifoldConvolution):
    """A convolution with a centred window, whose outputs are its input's sites in their order."""

    ndim = 3


class SubMConv2d(_SubmanifoldConvolution):
    """`SubMConv3d` on a 2D grid."""

    ndim = 2


class SubMConv1d(_SubmanifoldConvolution):
    """`SubMConv3d` on a 1D grid."""

    ndim = 1


class SubMConv4d(_SubmanifoldConvolution):
    """Can be imported and registered, but not made: a grid has at most 3 axes."""

    ndim = 4


class SparseInverseConv3d(_InverseConvolution):
    """A convolution back to the sites that the layer with this `indice_key` started from."""

    ndim = 3


class SparseInverseConv2d(_InverseConvolution):
    """`SparseInverseConv3d` on a 2D grid."""

    ndim = 2


class SparseInverseConv1d(_InverseConvolution):
    """`SparseInverseConv3d` on a 1D grid."""

    ndim = 1


class SparseInverseConv4d(_InverseConvolution):
    """Can be imported and registered, but not made: a grid has at most 3 axes."""

    ndim = 4


class SparseConvTranspose3d(_TransposedConvolution):
    """A transposed convolution, with an output wherever a site's window reaches, sorted."""

    ndim = 3


class SparseConvTranspose2d(_TransposedConvolution):
    """`SparseConvTranspose3d` on a 2D grid."""

    ndim = 2


class SparseConvTranspose1d(_TransposedConvolution):
    """`SparseConvTranspose3d` on a 1D grid."""

    ndim = 1


class SparseConvTranspose4d(_TransposedConvolution):
    """Can be imported and registered, but not made: a grid has at most 3 axes."""

    ndim = 4

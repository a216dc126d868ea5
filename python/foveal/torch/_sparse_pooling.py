"""spconv's pooling layers, with its constructors' arguments."""

from typing import Any

import torch
from torch import Tensor

from foveal._types import Sizes
from foveal.torch import _sparse_ops
from foveal.torch._point_features import scatter_points
from foveal.torch._sparse_containers import SparseModule
from foveal.torch._sparse_tensor import SparseConvTensor, check_sparse
from foveal.torch._sparse_window import WindowLayer

__all__ = [
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]


class _Pool(WindowLayer):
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
        pool = _sparse_ops.max_pool if isinstance(self, SparseMaxPool) else _sparse_ops.avg_pool
        return self._output(input, pool(input.features, *pairing[:4]), pairing)


class SparseMaxPool(_Pool):
    """The base of the max poolings."""


class SparseAvgPool(_Pool):
    """The base of the average poolings."""


class SparseMaxPool3d(SparseMaxPool):
    """The largest stored value of each window. Every input that ties gets the whole gradient."""

    ndim = 3


class SparseMaxPool2d(SparseMaxPool):
    """`SparseMaxPool3d` on a 2D grid."""

    ndim = 2


class SparseMaxPool1d(SparseMaxPool):
    """`SparseMaxPool3d` on a 1D grid."""

    ndim = 1


class SparseMaxPool4d(SparseMaxPool):
    """Can be imported and registered, but not made: a grid has at most 3 axes."""

    ndim = 4


class SparseAvgPool3d(SparseAvgPool):
    """The mean of each window's stored values. Empty cells do not count in the divisor."""

    ndim = 3


class SparseAvgPool2d(SparseAvgPool):
    """`SparseAvgPool3d` on a 2D grid."""

    ndim = 2


class SparseAvgPool1d(SparseAvgPool):
    """`SparseAvgPool3d` on a 1D grid."""

    ndim = 1


class SparseGlobalMaxPool(SparseModule):
    """[N, C]: each sample's largest stored values, or 0 without sites. Ties share the gradient."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        if torch.compiler.is_exporting():  # No graph can hold the check of the samples.
            return scatter_points(input.features, input.indices[:, 0], input.batch_size, "max")
        samples, counts = _samples(type(self).__name__, input)
        features = input.features
        lowest = features.new_full((input.batch_size, features.shape[1]), -torch.inf)
        largest = lowest.scatter_reduce(0, samples[:, None].expand_as(features), features, "amax")
        return largest.masked_fill(counts[:, None] == 0, 0)


class SparseGlobalAvgPool(SparseModule):
    """[N, C]: the mean of each sample's stored values, or 0 without sites."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        if torch.compiler.is_exporting():
            return scatter_points(input.features, input.indices[:, 0], input.batch_size, "mean")
        samples, counts = _samples(type(self).__name__, input)
        # Sums of segments have the same bits in every run, which a GPU's index_add does not.
        rows = input.features[samples.argsort(stable=True)]
        wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
        sums = torch.segment_reduce(wide, "sum", lengths=counts, unsafe=True)
        return (sums / counts.clamp(min=1)[:, None]).to(rows.dtype)


def _samples(caller: str, x: SparseConvTensor) -> tuple[Tensor, Tensor]:
    """Each row's sample, and each sample's number of rows."""
    check_sparse(caller, x)
    samples = x.indices[:, 0].long()
    if ((samples < 0) | (samples >= x.batch_size)).any():
        raise ValueError(f"{caller}: input.indices must lie inside the batch of {x.batch_size}")
    return samples, samples.bincount(minlength=x.batch_size)

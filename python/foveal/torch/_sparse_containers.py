from typing import Any

from torch import Tensor, nn

from foveal.torch._sparse_tensor import SparseConvTensor

__all__ = [
    "Identity",
    "RemoveGrid",
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSyncBatchNorm",
    "ToDense",
    "is_spconv_module",
]


class SparseModule(nn.Module):
    """A module to which `SparseSequential` gives the sparse tensor, rather than its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class ToDense(SparseModule):
    """`SparseConvTensor.dense` as a module."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class Identity(nn.Identity):
    """Returns its input."""


class RemoveGrid(SparseModule):
    """Returns its input, which has no preallocated grid to drop."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        return x


class _OnFeatures:
    """Lets the dense module after it among a class's bases take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        dense: Any = super()
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(dense.forward(input.features))
        return dense.forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """`BatchNorm1d` of a sparse tensor's features, or of a dense tensor."""


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """`SyncBatchNorm` of a sparse tensor's features, or of a dense tensor."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """`ReLU` of a sparse tensor's features, or of a dense tensor."""


class SparseIdentity(_OnFeatures, nn.Identity):
    """A shallow copy of a sparse tensor, or a dense tensor itself."""


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a container should give the module a sparse tensor, rather than its features."""
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))

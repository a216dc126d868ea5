from collections.abc import Iterator, Mapping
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
    "SparseSequential",
    "SparseSyncBatchNorm",
    "ToDense",
    "is_spconv_module",
]


class SparseModule(nn.Module):
    """A module to which `SparseSequential` gives the sparse tensor, rather than its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class SparseSequential(SparseModule):
    """Runs modules in turn. Any but a `SparseModule` is applied to a sparse tensor's features.

    It takes modules, or one dict of them, and then more by keyword.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_dict = len(args) == 1 and isinstance(args[0], Mapping)
        for name, module in [*(args[0].items() if is_dict else enumerate(args)), *kwargs.items()]:
            self.add(module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module, by default under its position."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"SparseSequential: name must be new, got {name!r} again")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> nn.Module:
        return list(self._modules.values())[idx]

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            else:
                # Even without sites, or this rank's parameters would miss a distributed reduction.
                input = input.replace_feature(module(input.features))
        return input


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

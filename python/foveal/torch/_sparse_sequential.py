from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from foveal.torch._sparse_containers import SparseModule, is_spconv_module
from foveal.torch._sparse_fusion import find_fusion
from foveal.torch._sparse_tensor import SparseConvTensor

__all__ = ["SparseSequential"]


class SparseSequential(SparseModule):
    """Runs modules in turn. Any but a `SparseModule` is applied to a sparse tensor's features.

    It takes modules, or one dict of them, and then more by keyword. In inference, a convolution
    and the `BatchNorm1d` and `ReLU` after it are one pass, as in `sparse_conv_bn_relu`.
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
        modules = list(self._modules.values())
        position = 0
        while position < len(modules):
            module, count = modules[position], 1
            if fusion := find_fusion(input, *modules[position : position + 3]):
                input, count = fusion.run(input), fusion.module_count
            elif is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            else:
                # Even without sites, or this rank's parameters would miss a distributed reduction.
                input = input.replace_feature(module(input.features))
            position += count
        return input

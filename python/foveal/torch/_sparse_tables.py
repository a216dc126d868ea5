"""spconv's ways to branch, and to join sparse tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import nn

from foveal.torch._sparse_containers import SparseModule
from foveal.torch._sparse_tensor import SparseConvTensor, check_sparse

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "JoinTable", "sparse_add"]


class ConcatTable(SparseModule):
    """Gives its input to each of its modules, and returns the list of their results."""

    def add(self, module: nn.Module) -> ConcatTable:
        """Appends a module, and returns the table."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values()]


class JoinTable(SparseModule):
    """Concatenates the channels of a list of tensors with the same sites in the same order."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_same_sites("JoinTable", input)
        return input[0].replace_feature(torch.cat([x.features for x in input], dim=1))


class AddTable(SparseModule):
    """Adds a list of tensors with the same sites in the same order."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_same_sites("AddTable", input)
        _check_same_channels("AddTable", input)
        return sum(input[1:], start=input[0].shadow_copy())


class AddTableMisaligned(SparseModule):
    """`sparse_add` of a list of tensors."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Adds tensors with any sites on one grid.

    If one of them has each site of the sum once, the sum has its order and its `indice_dict`.
    Otherwise its sites are sorted.
    """
    if torch.compiler.is_exporting():
        raise NotImplementedError(
            "sparse_add cannot be exported, since the order of its sites depends on their values. "
            "AddTable can, for tensors with the same sites"
        )
    _check_same_grid("sparse_add", tens)
    _check_same_channels("sparse_add", tens)
    first, widest = tens[0], max(tens, key=lambda x: len(x.indices))
    indices = torch.cat([x.indices for x in tens])
    shape = (first.batch_size, *first.spatial_shape)
    if first.batch_size * first.spatial_size >= 1 << 63:
        raise ValueError(f"sparse_add: the grid must have fewer than 2^63 cells, got {shape}")
    if ((indices < 0) | (indices >= torch.tensor(shape, device=indices.device))).any():
        raise ValueError(f"sparse_add: indices must lie inside the shape {shape}")
    keys = indices[:, 0].long()
    for axis in range(1, len(shape)):
        keys = keys * shape[axis] + indices[:, axis]
    distinct, ranks = keys.unique(return_inverse=True)
    targets = ranks.split([len(x.indices) for x in tens])
    dtype = reduce(torch.promote_types, [x.features.dtype for x in tens])
    sums = first.features.new_zeros(len(distinct), first.features.shape[1], dtype=dtype)
    for x, rows in zip(tens, targets, strict=True):
        sums.index_add_(0, rows, x.features.to(dtype))
    rows = targets[tens.index(widest)]
    if len(rows) == len(distinct) == len(rows.unique()):
        return widest.replace_feature(sums[rows])
    sites = indices.new_empty(len(distinct), len(shape)).index_copy_(0, ranks, indices)
    return SparseConvTensor(sums, sites, first.spatial_shape, first.batch_size)


def _check_same_grid(caller: str, tensors: Sequence[SparseConvTensor]) -> None:
    for x in tensors:
        check_sparse(caller, x)
    shapes = [(x.batch_size, *x.spatial_shape) for x in tensors]  # A dynamic size has no hash.
    if not shapes or any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"{caller}: the tensors must have one batch size and grid, got {shapes}")


def _check_same_sites(caller: str, tensors: Sequence[SparseConvTensor]) -> None:
    _check_same_grid(caller, tensors)
    sites = tensors[0].indices
    if not torch.compiler.is_compiling() and not all(
        x.indices is sites or torch.equal(x.indices, sites) for x in tensors
    ):
        raise ValueError(f"{caller}: the tensors must have the same indices; sparse_add takes any")


def _check_same_channels(caller: str, tensors: Sequence[SparseConvTensor]) -> None:
    channels = [x.features.shape[1] for x in tensors]
    if len(set(channels)) != 1:
        raise ValueError(f"{caller}: the tensors must have the same channels, got {channels}")

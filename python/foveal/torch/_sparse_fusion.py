"""A convolution with the batch norm, residual and ReLU after it, in one pass.

The modules are not called, so this happens only where nothing could tell. Nothing is kept between
calls: a write through `.data` or NumPy would leave no sign that it was stale. Compilers and exports
see the separate steps, and fuse them in their own way.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveal.torch import _sparse_ops
from foveal.torch._arguments import ArgumentValueError, check_tensor
from foveal.torch._eager import can_skip_dispatcher, is_plain_eager
from foveal.torch._sparse_containers import SparseBatchNorm, SparseReLU
from foveal.torch._sparse_layers import SparseConvolution
from foveal.torch._sparse_tensor import SparseConvTensor, check_sparse

__all__ = ["sparse_conv_bn_relu"]

_NAME = "sparse_conv_bn_relu"
_NORMS, _RELUS = (nn.BatchNorm1d, SparseBatchNorm), (nn.ReLU, SparseReLU)
_FORWARDS = {kind: kind.forward for kind in (SparseConvolution, *_NORMS, *_RELUS)}


def _is_unchanged(module: Any, kind: type) -> bool:
    """Whether a call of the module would run the `forward` of this class, and nothing else."""
    return (
        getattr(module.forward, "__func__", None) is _FORWARDS[kind]
        and module.forward.__self__ is module
        and type(module).__call__ is nn.Module.__call__
        and module._compiled_call_impl is None
        and not (module._forward_pre_hooks or module._forward_hooks)
        and not nn.modules.module._global_forward_pre_hooks
        and not nn.modules.module._global_forward_hooks
        # Reading a parametrized weight runs code.
        and "parametrizations" not in module._modules
    )


def _is_one_of(module: Any, kinds: tuple[type, ...]) -> bool:
    return type(module) in kinds and _is_unchanged(module, type(module))


def _is_fusable_conv(x: Any, conv: Any) -> bool:
    return (
        not torch.compiler.is_compiling()
        and isinstance(conv, SparseConvolution)
        and isinstance(x, SparseConvTensor)
        and not conv.conv1x1
        and _is_unchanged(conv, SparseConvolution)
    )


def _is_fusable_norm(norm: Any, channels: int) -> bool:
    return (
        _is_one_of(norm, _NORMS)
        and not norm.training
        and norm.eps > 0
        and norm.running_mean is not None
        and norm.running_var is not None
        and all(each is None or each.shape == (channels,) for each in _norm_tensors(norm))
    )


def _norm_tensors(norm: Any) -> list[Any]:
    return [] if norm is None else [norm.running_mean, norm.running_var, norm.weight, norm.bias]


class Fusion(NamedTuple):
    conv: SparseConvolution
    norm: Any
    residual: Tensor | None
    relu: bool

    @property
    def module_count(self) -> int:
        return 1 + (self.norm is not None) + self.relu

    def can_run(self, features: Tensor) -> bool:
        """A 16-bit scale and shift would lose digits, and on a GPU they would add launches."""
        others = [self.conv.weight, self.conv.bias, self.residual, *_norm_tensors(self.norm)]
        tensors = [features, *(each for each in others if each is not None)]
        return (
            not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
            and can_skip_dispatcher(tensors)
            and is_plain_eager(())
            and not torch.is_autocast_enabled("cpu")
            and features.dtype in (torch.float32, torch.float64)
            and all(each.is_cpu and each.dtype == features.dtype for each in tensors)
        )

    def run(self, x: SparseConvTensor) -> SparseConvTensor:
        steps = {"residual": self.residual}
        if self.norm is not None:
            mean, variance, gain, bias = _norm_tensors(self.norm)
            scale = (variance + self.norm.eps).rsqrt()
            scale = scale if gain is None else scale * gain
            steps |= {"scale": scale, "shift": (0 if bias is None else bias) - mean * scale}
        return self.conv._convolve(x, partial(_sparse_ops.fused_conv, steps, self.relu))


def find_fusion(x: Any, conv: Any, *following: nn.Module) -> Fusion | None:
    """Of a convolution with a norm, a ReLU or both, if those are the first modules after it."""
    if not following or not _is_fusable_conv(x, conv):
        return None
    norm = following[0] if _is_fusable_norm(following[0], conv.weight.shape[0]) else None
    rest = following[norm is not None :]
    fusion = Fusion(conv, norm, None, bool(rest) and _is_one_of(rest[0], _RELUS))
    return fusion if fusion.module_count > 1 and fusion.can_run(x.features) else None


def sparse_conv_bn_relu(
    x: SparseConvTensor,
    conv: nn.Module,
    norm: nn.Module | None = None,
    *,
    residual: SparseConvTensor | Tensor | None = None,
    relu: bool = True,
) -> SparseConvTensor:
    """`relu(norm(conv(x)) + residual)`, for a residual block's `forward`.

    In inference on the CPU it is one pass, where `SparseSequential` would fuse these modules.
    Otherwise it calls them, so it also trains, compiles and exports.

    Args:
        norm: A module for the features, such as a `BatchNorm1d`.
        residual: Has the result's sites and channels. A dense tensor is the features alone.
    """
    check_sparse(_NAME, x)
    addend = residual.features if isinstance(residual, SparseConvTensor) else residual
    if addend is not None:
        check_tensor(_NAME, "residual", addend, rank=2)
    if _is_fusable_conv(x, conv) and (norm is None or _is_fusable_norm(norm, conv.weight.shape[0])):
        fusion = Fusion(conv, norm, addend, bool(relu))
        if fusion.can_run(x.features):
            return fusion.run(x)
    y = conv(x)
    features = y.features if norm is None else norm(y.features)
    if addend is not None:
        if not torch.compiler.is_compiling() and addend.shape != features.shape:
            raise ArgumentValueError(
                f"{_NAME}: residual must have shape {list(features.shape)}, "
                f"got {list(addend.shape)}"
            )
        features = features + addend
    return y.replace_feature(features.relu() if relu else features)

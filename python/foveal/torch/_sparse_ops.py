"""The sparse operators as `torch.library` custom operators.

A graph can hold tensors but not a rulebook. So each operator takes all that defines its rulebook,
and is a pure function of that. The rulebook itself is only cached, on the storage of the output
sites: it lives as long as they do, and is built again for a copy of them, as after unpickling.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal._types import Array
from foveal.torch._bridge import as_array, as_tensor, empty, execution_context, new_result
from foveal.torch._operator import operator

REGULAR, SUBMANIFOLD, INVERSE = "regular", "submanifold", "inverse"

_Geometry = tuple[tuple[int, ...], tuple[int, ...], bool]
_rulebooks: weakref.WeakKeyDictionary[Any, tuple[_Geometry, fv.sparse.Rulebook]] = (
    weakref.WeakKeyDictionary()
)


def _sparse(indices: Tensor, features: Tensor, shape: Sequence[int]) -> fv.sparse.Tensor[Array]:
    return fv.sparse.Tensor(as_array(indices), as_array(features), shape)


def _sites_only(indices: Tensor, shape: Sequence[int]) -> fv.sparse.Tensor[Array]:
    return _sparse(indices, indices[:, :0], shape)


def _build(inputs: Tensor, geometry: _Geometry) -> fv.sparse.Rulebook:
    shape, window, submanifold = geometry
    axes = len(shape) - 1
    kernel, stride, padding, dilation = (window[i * axes : (i + 1) * axes] for i in range(4))
    return fv.sparse.rulebook(
        _sites_only(inputs, shape),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        submanifold=submanifold,
    )


def _rulebook(
    inputs: Tensor, outputs: Tensor, shape: Sequence[int], window: Sequence[int], kind: str
) -> fv.sparse.Rulebook:
    """Kernels compare its sites with those of their features, so a stale one cannot pass."""
    geometry = (tuple(shape), tuple(window), kind == SUBMANIFOLD)
    storage = outputs.untyped_storage()
    entry = _rulebooks.get(storage)
    if entry is None or entry[0] != geometry:
        entry = _rulebooks[storage] = (geometry, _build(inputs, geometry))
    return entry[1].inverse() if kind == INVERSE else entry[1]


@operator("sparse_sites")
def output_sites(inputs: Tensor, shape: Sequence[int], window: Sequence[int], kind: str) -> Tensor:
    """`shape` is (N, *grid), and `window` the kernel, stride, padding and dilation, flattened."""
    geometry = (tuple(shape), tuple(window), kind == SUBMANIFOLD)
    with execution_context(inputs):
        rulebook = _build(inputs, geometry)
    outputs = as_tensor(rulebook.output_coords).to(inputs.dtype)
    _rulebooks[outputs.untyped_storage()] = (geometry, rulebook)
    return outputs


@output_sites.register_fake
def _fake_sites(inputs: Tensor, shape: Sequence[int], window: Sequence[int], kind: str) -> Tensor:
    rows = inputs.shape[0] if kind == SUBMANIFOLD else torch.library.get_ctx().new_dynamic_size()
    return empty(inputs, (rows, inputs.shape[1]))


def _channels_in_last(weight: Tensor) -> Array:
    """spconv's [Cout, *kernel, Cin] as foveal's [*kernel, Cin, Cout], without a copy."""
    return as_array(weight.movedim(0, -1))


@operator("sparse_conv")
def conv(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
    kind: str,
) -> Tensor:
    """`indices` are the sites of `features`. The arguments after it define the rulebook."""
    with execution_context(features):
        rulebook = _rulebook(inputs, outputs, shape, window, kind)
        out = new_result(features, (rulebook.num_outputs, weight.shape[0]))
        x = _sparse(indices, features, rulebook.input_shape)
        fv.sparse.conv(x, rulebook, _channels_in_last(weight), as_array(bias), out=as_array(out))
    return out


@conv.register_fake
def _fake_conv(features: Tensor, weight: Tensor, *others: Any) -> Tensor:
    _bias, _indices, inputs, outputs, _shape, _window, kind = others
    sites = {REGULAR: outputs, SUBMANIFOLD: features, INVERSE: inputs}[kind]
    return empty(features, (sites.shape[0], weight.shape[0]))


def _gradient_shapes(features: Tensor, weight: Tensor, wanted: Sequence[bool]) -> list[Any]:
    """For the features, the weight as [*kernel, Cin, Cout], and the bias. Unwanted ones are [0]."""
    shapes = (features.shape, (*weight.shape[1:], weight.shape[0]), weight.shape[:1])
    return [shape if is_wanted else (0,) for shape, is_wanted in zip(shapes, wanted, strict=True)]


@operator("sparse_conv_backward")
def _conv_backward(
    grad: Tensor,
    wanted: Sequence[bool],
    features: Tensor,
    weight: Tensor,
    indices: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
    kind: str,
) -> list[Tensor]:
    grads = [new_result(grad, sizes) for sizes in _gradient_shapes(features, weight, wanted)]
    out = [as_array(each) if flag else None for each, flag in zip(grads, wanted, strict=True)]
    with execution_context(grad):
        rulebook = _rulebook(inputs, outputs, shape, window, kind)
        x = _sparse(indices, features, rulebook.input_shape)
        fv.sparse.conv_backward(as_array(grad), x, rulebook, _channels_in_last(weight), out=out)
    return grads


@_conv_backward.register_fake
def _fake_conv_backward(
    grad: Tensor, wanted: Sequence[bool], features: Tensor, weight: Tensor, *_sites: Any
) -> list[Tensor]:
    return [empty(grad, sizes) for sizes in _gradient_shapes(features, weight, wanted)]


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], *inputs[3:6])
    ctx.geometry = inputs[6:]
    ctx.wanted = [tensor is not None and tensor.requires_grad for tensor in inputs[:3]]


def _conv_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dx, dweight, dbias = _conv_backward(grad, ctx.wanted, *ctx.saved_tensors, *ctx.geometry)
    grads = zip((dx, dweight.movedim(-1, 0).contiguous(), dbias), ctx.wanted, strict=True)
    return *[each if is_wanted else None for each, is_wanted in grads], *[None] * 6


conv.register_autograd(_conv_gradients, setup_context=_save_conv)


@operator("sparse_max_pool")
def max_pool(
    features: Tensor, inputs: Tensor, outputs: Tensor, shape: Sequence[int], window: Sequence[int]
) -> Tensor:
    out = new_result(features, (outputs.shape[0], features.shape[1]))
    with execution_context(features):
        rulebook = _rulebook(inputs, outputs, shape, window, REGULAR)
        fv.sparse.max_pool(_sparse(inputs, features, shape), rulebook, out=as_array(out))
    return out


@max_pool.register_fake
def _fake_max_pool(features: Tensor, inputs: Tensor, outputs: Tensor, *_geometry: Any) -> Tensor:
    return empty(features, (outputs.shape[0], features.shape[1]))


@operator("sparse_max_pool_backward")
def _max_pool_backward(
    grad: Tensor,
    features: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
) -> Tensor:
    out = new_result(grad, features.shape)
    with execution_context(grad):
        rulebook = _rulebook(inputs, outputs, shape, window, REGULAR)
        x = _sparse(inputs, features, shape)
        # Pooling again, rather than saving the result, lets an in-place activation follow.
        y = fv.sparse.max_pool(x, rulebook)
        fv.sparse.max_pool_backward(as_array(grad), x, y, rulebook, out=as_array(out))
    return out


@_max_pool_backward.register_fake
def _fake_max_pool_backward(grad: Tensor, features: Tensor, *_sites: Any) -> Tensor:
    return empty(grad, features.shape)


def _save_max_pool(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.geometry = inputs[3:]


max_pool.register_autograd(
    lambda ctx, grad: (_max_pool_backward(grad, *ctx.saved_tensors, *ctx.geometry), *[None] * 4),
    setup_context=_save_max_pool,
)


def _dense_shape(features: Tensor, shape: Sequence[int], channels_first: bool) -> Sequence[int]:
    channels = features.shape[1]
    return (shape[0], channels, *shape[1:]) if channels_first else (*shape, channels)


@operator("sparse_to_dense")
def to_dense(
    features: Tensor, indices: Tensor, shape: Sequence[int], channels_first: bool
) -> Tensor:
    out = new_result(features, _dense_shape(features, shape, channels_first))
    with execution_context(features):
        target = as_array(out if channels_first else out.movedim(-1, 1))
        fv.sparse.to_dense(_sparse(indices, features, shape), out=target)
    return out


@to_dense.register_fake
def _fake_to_dense(
    features: Tensor, indices: Tensor, shape: Sequence[int], channels_first: bool
) -> Tensor:
    return empty(features, _dense_shape(features, shape, channels_first))


def _save_to_dense(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.channels_first = inputs[3]


def _to_dense_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    cells = grad.movedim(1, -1) if ctx.channels_first else grad
    return cells[ctx.saved_tensors[0].long().unbind(1)], None, None, None


to_dense.register_autograd(_to_dense_gradient, setup_context=_save_to_dense)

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
from foveal.sparse._tensor import trusted_tensor
from foveal.torch._bridge import Allocator, as_array, as_tensor, empty
from foveal.torch._operator import operator, run_kernel

REGULAR, SUBMANIFOLD, INVERSE, TRANSPOSED = "regular", "submanifold", "inverse", "transposed"

_Geometry = tuple[tuple[int, ...], tuple[int, ...], bool]
_rulebooks: weakref.WeakKeyDictionary[Any, tuple[_Geometry, fv.sparse.Rulebook]] = (
    weakref.WeakKeyDictionary()
)


def _sparse(indices: Tensor, features: Tensor, shape: Sequence[int]) -> fv.sparse.Tensor[Array]:
    """Not checked here, since every operator checks it."""
    return trusted_tensor(as_array(indices), as_array(features), tuple(shape))


def window_parts(shape: Sequence[int], window: Sequence[int]) -> list[Sequence[int]]:
    """The kernel, stride, padding and dilation. A transposed window also has an output padding."""
    axes = len(shape) - 1
    return [window[first : first + axes] for first in range(0, len(window), axes)]


def output_grid(shape: Sequence[int], window: Sequence[int]) -> list[int]:
    """That of a regular or transposed window."""
    parts = window_parts(shape, window)
    axes = zip(shape[1:], *parts, strict=True)
    if len(parts) == 4:
        return [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes]
    return [(size - 1) * s - 2 * p + d * (k - 1) + 1 + extra for size, k, s, p, d, extra in axes]


def _build(inputs: Tensor, geometry: _Geometry) -> fv.sparse.Rulebook:
    shape, window, submanifold = geometry
    kernel, stride, padding, dilation, *output_padding = window_parts(shape, window)
    return fv.sparse.rulebook(
        _sparse(inputs, inputs[:, :0], shape),
        kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        submanifold=submanifold,
        transposed=bool(output_padding),
        output_padding=output_padding[0] if output_padding else 0,
        allow_duplicates=inputs.is_cpu,  # A GPU's kernel refuses them.
    )


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def rulebook_of(
    inputs: Tensor, outputs: Tensor, shape: Sequence[int], window: Sequence[int], kind: str
) -> fv.sparse.Rulebook:
    """Kernels compare its sites with those of their features, so a stale one cannot pass."""
    geometry = (tuple(shape), tuple(window), kind == SUBMANIFOLD)
    storage = outputs.untyped_storage()
    entry = _rulebooks.get(storage)
    if entry is None or entry[0] != geometry:
        entry = (geometry, _build(inputs, geometry))
        # One that is built in a capture holds nothing until the graph is replayed.
        if not _is_capturing(outputs.device):
            _rulebooks[storage] = entry
    return entry[1].inverse() if kind == INVERSE else entry[1]


@operator("sparse_sites", waits=True)
def output_sites(inputs: Tensor, shape: Sequence[int], window: Sequence[int], kind: str) -> Tensor:
    """`shape` is (N, *grid), and `window` holds the `window_parts`, flattened."""
    geometry = (tuple(shape), tuple(window), kind == SUBMANIFOLD)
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


def _new_convolved(new: Allocator, features: Tensor, weight: Tensor, *others: Any) -> Tensor:
    _bias, _indices, inputs, outputs, _shape, _window, kind = others
    sites = {SUBMANIFOLD: features, INVERSE: inputs}.get(kind, outputs)
    return new(features, (sites.shape[0], weight.shape[0]))


@operator("sparse_conv", _new_convolved, waits=True)
def conv(
    out: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
    kind: str,
) -> None:
    """`indices` are the sites of `features`. The arguments after it define the rulebook."""
    rulebook = rulebook_of(inputs, outputs, shape, window, kind)
    x = _sparse(indices, features, rulebook.input_shape)
    fv.sparse.conv(x, rulebook, _channels_in_last(weight), as_array(bias), out=as_array(out))


def fused_conv(steps: dict[str, Tensor | None], relu: bool, *arguments: Any) -> Tensor:
    """`conv` of these arguments, and then the steps. Only for plain tensors with no gradient."""

    def kernel(out: Tensor, features: Tensor, weight: Tensor, bias: Tensor, *sites: Any) -> None:
        rulebook = rulebook_of(*sites[1:])
        x = _sparse(sites[0], features, rulebook.input_shape)
        arrays = {name: as_array(each) for name, each in (steps | {"bias": bias}).items()}
        fv.sparse.conv(
            x, rulebook, _channels_in_last(weight), **arrays, relu=relu, out=as_array(out)
        )

    return run_kernel(kernel, _new_convolved, *arguments)


def _new_conv_gradients(
    new: Allocator, grad: Tensor, wanted: Sequence[bool], features: Tensor, weight: Tensor, *_: Any
) -> list[Tensor]:
    """For the features, the weight as [*kernel, Cin, Cout], and the bias. Unwanted ones are [0].

    The weight's has the memory order of `weight`, which autograd wants for its `grad`.
    """
    shapes = zip((features.shape, weight.shape, weight.shape[:1]), wanted, strict=True)
    dx, dweight, dbias = (new(grad, shape if flag else (0,)) for shape, flag in shapes)
    return [dx, dweight.movedim(0, -1), dbias]


@operator("sparse_conv_backward", _new_conv_gradients, waits=True)
def _conv_backward(
    grads: list[Tensor],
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
) -> None:
    out = [as_array(each) if flag else None for each, flag in zip(grads, wanted, strict=True)]
    rulebook = rulebook_of(inputs, outputs, shape, window, kind)
    x = _sparse(indices, features, rulebook.input_shape)
    fv.sparse.conv_backward(as_array(grad), x, rulebook, _channels_in_last(weight), out=out)


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # Not `indices`, which the caller may write to. The forward call found them equal to these.
    sites = inputs[5] if inputs[8] == INVERSE else inputs[4]
    ctx.save_for_backward(*inputs[:2], sites, *inputs[4:6])
    ctx.geometry = inputs[6:]
    ctx.wanted = [tensor is not None and tensor.requires_grad for tensor in inputs[:3]]


def _conv_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dx, dweight, dbias = _conv_backward(grad, ctx.wanted, *ctx.saved_tensors, *ctx.geometry)
    grads = zip((dx, dweight.movedim(-1, 0), dbias), ctx.wanted, strict=True)
    return *[each if is_wanted else None for each, is_wanted in grads], *[None] * 6


conv.register_autograd(_conv_gradients, setup_context=_save_conv)


def _new_pooled(
    new: Allocator, features: Tensor, _inputs: Tensor, outputs: Tensor, *_: Any
) -> Tensor:
    return new(features, (outputs.shape[0], features.shape[1]))


@operator("sparse_max_pool", _new_pooled, waits=True)
def max_pool(
    out: Tensor,
    features: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
) -> None:
    rulebook = rulebook_of(inputs, outputs, shape, window, REGULAR)
    fv.sparse.max_pool(_sparse(inputs, features, shape), rulebook, out=as_array(out))


@operator(
    "sparse_max_pool_backward",
    lambda new, grad, features, *_: new(grad, features.shape),
    waits=True,
)
def _max_pool_backward(
    out: Tensor,
    grad: Tensor,
    features: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
) -> None:
    rulebook = rulebook_of(inputs, outputs, shape, window, REGULAR)
    x = _sparse(inputs, features, shape)
    # Pooling again, rather than saving the result, lets an in-place activation follow.
    y = fv.sparse.max_pool(x, rulebook)
    fv.sparse.max_pool_backward(as_array(grad), x, y, rulebook, out=as_array(out))


max_pool.register_gradient(_max_pool_backward, save=lambda *inputs: (inputs[:3], inputs[3:]))


@operator("sparse_avg_pool", _new_pooled, waits=True)
def avg_pool(
    out: Tensor,
    features: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
) -> None:
    rulebook = rulebook_of(inputs, outputs, shape, window, REGULAR)
    fv.sparse.avg_pool(_sparse(inputs, features, shape), rulebook, out=as_array(out))


@operator(
    "sparse_avg_pool_backward",
    lambda new, grad, inputs, *_: new(grad, (inputs.shape[0], grad.shape[1])),
    waits=True,
)
def _avg_pool_backward(
    out: Tensor,
    grad: Tensor,
    inputs: Tensor,
    outputs: Tensor,
    shape: Sequence[int],
    window: Sequence[int],
) -> None:
    rulebook = rulebook_of(inputs, outputs, shape, window, REGULAR)
    fv.sparse.avg_pool_backward(as_array(grad), rulebook, out=as_array(out))


avg_pool.register_gradient(_avg_pool_backward, save=lambda *inputs: (inputs[1:3], inputs[3:]))


def _new_dense(
    new: Allocator, features: Tensor, _indices: Tensor, shape: Sequence[int], channels_first: bool
) -> Tensor:
    channels = features.shape[1]
    return new(features, (shape[0], channels, *shape[1:]) if channels_first else (*shape, channels))


def _last_rows(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """The last row of each site, which is the one that spconv's dense tensor holds."""
    rulebook = fv.sparse.rulebook(_sparse(indices, indices[:, :0], shape), 1, allow_duplicates=True)
    _, rows, sites = as_tensor(rulebook.pairs).long()
    return rows.new_zeros(rulebook.num_outputs).scatter_reduce_(0, sites, rows, "amax")


def _has_duplicates(indices: Tensor, error: ValueError) -> bool:
    """They are rare in a dense tensor, so they are looked for only once a kernel has refused."""
    return indices.is_cpu and "duplicate sites" in str(error)


@operator("sparse_to_dense", _new_dense)
def to_dense(
    out: Tensor, features: Tensor, indices: Tensor, shape: Sequence[int], channels_first: bool
) -> None:
    target = as_array(out if channels_first else out.movedim(-1, 1))
    try:
        fv.sparse.to_dense(_sparse(indices, features, shape), out=target)
    except ValueError as error:
        if not _has_duplicates(indices, error):
            raise
        rows = _last_rows(indices, shape)
        sites, values = indices[rows], features[rows]
        fv.sparse.to_dense(_sparse(sites, values, shape), out=target)


@operator(
    "sparse_to_dense_backward",
    lambda new, grad, indices, first: new(grad, (indices.shape[0], grad.shape[1 if first else -1])),
)
def _to_dense_backward(out: Tensor, grad: Tensor, indices: Tensor, channels_first: bool) -> None:
    """Indexing with torch would abort on a bad site whose error is still deferred."""
    cells = grad if channels_first else grad.movedim(-1, 1)
    x = _sparse(indices, out, (cells.shape[0], *cells.shape[2:]))
    if indices.is_cpu:
        try:
            fv.sparse.to_dense_backward(as_array(cells), x, out=as_array(out))
            return
        except ValueError as error:
            if not _has_duplicates(indices, error):
                raise
    with fv.context(check_values=False):  # The forward call has checked the sites.
        fv.sparse.to_dense_backward(as_array(cells), x, out=as_array(out))
    if indices.is_cpu:
        is_hidden = indices.new_ones(len(indices), dtype=torch.bool)
        out[is_hidden.index_fill_(0, _last_rows(indices, x.shape), False)] = 0


def _save_dense(grad: Tensor, indices: Tensor, channels_first: bool) -> tuple[Any, Any]:
    grid = grad.shape[2:] if channels_first else grad.shape[1:-1]
    return [indices], [(grad.shape[0], *grid), channels_first]


to_dense.register_gradient(
    _to_dense_backward,
    save=lambda _features, indices, _shape, layout: ([indices.clone()], [layout]),
)
_to_dense_backward.register_gradient(to_dense, save=_save_dense)

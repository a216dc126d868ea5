"""A `torch.library` custom operator that also works with `torch.func` and `torch.fx`."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from inspect import Signature, signature
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad
from torch.fx import Proxy

import foveal as fv
from foveal import _core
from foveal.torch._arguments import ArgumentTypeError, ArgumentValueError
from foveal.torch._bridge import empty, execution_context, new_result
from foveal.torch._eager import can_skip_dispatcher

_Function = Callable[..., Any]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_PROXY_CONTAINERS = (Proxy, list, tuple, dict)
_USUAL_TYPES = (torch.Tensor, int, float, bool)
_TENSOR_KINDS = ("Tensor", "Optional[Tensor]")

# torch has no public name for this. Without it, only `torch.func` stops working.
_is_inside_torch_func = getattr(torch._C, "_are_functorch_transforms_active", lambda: False)
# torch.compile keeps an operator with this tag out of its CUDA graphs. Older versions lack it.
_GRAPH_UNSAFE = (
    {"tags": (torch.Tag.cudagraph_unsafe,)}
    if hasattr(torch.Tag, "cudagraph_unsafe")
    and "tags" in signature(torch.library.custom_op).parameters
    else {}
)


def run_kernel(kernel: _Function, allocate: _Function | None, *arguments: Any) -> Any:
    """On torch's threads or stream, and with torch's types of exception."""
    first = arguments[0]
    try:
        with execution_context(first[0] if isinstance(first, list) else first):
            if allocate is None:
                return kernel(*arguments)
            out = allocate(new_result, *arguments)
            kernel(out, *arguments)
            return out
    except ValueError as error:
        raise ArgumentValueError(*error.args) from None
    except TypeError as error:
        raise ArgumentTypeError(*error.args) from None


def _implementation(kernel: _Function, allocate: _Function | None) -> _Function:
    @wraps(kernel)
    def run(*arguments: Any) -> Any:
        return run_kernel(kernel, allocate, *arguments)

    if allocate is not None:  # torch infers the schema from the signature.
        result, *parameters = signature(kernel).parameters.values()
        vars(run)["__signature__"] = Signature(parameters, return_annotation=result.annotation)
    return run


class Operator:
    """A registered custom operator. Only its first argument may be a list of tensors."""

    def __init__(
        self, name: str, allocate: _Function | None, waits: bool, kernel: _Function
    ) -> None:
        self.name = f"foveal::{name}"
        self.run = _implementation(kernel, allocate)
        self.registered = torch.library.custom_op(
            self.name, self.run, mutates_args=(), **(_GRAPH_UNSAFE if waits else {})
        )
        kinds = [
            str(each.type) for each in getattr(torch.ops.foveal, name).default._schema.arguments
        ]
        self.tensor_positions = [i for i, kind in enumerate(kinds) if kind in _TENSOR_KINDS]
        self.takes_list = 0 not in self.tensor_positions
        self.register_fake = self.registered.register_fake
        if allocate is not None:
            self.register_fake(partial(allocate, empty))
        self.backward: _Function | None = None
        self.setup_context: _Function | None = None
        self.apply_directly: _Function | None = None

    def register_autograd(self, backward: _Function, *, setup_context: _Function) -> None:
        """As in torch. The backward checks values as the forward call did, on any thread."""

        def setup_with_checks(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            _stream, ctx.check_values = _core.settings.get() or (0, None)
            setup_context(ctx, inputs, output)

        def backward_with_checks(ctx: Any, *grads: Any) -> Any:
            if ctx.check_values is None:
                return backward(ctx, *grads)
            with fv.context(check_values=ctx.check_values):
                return backward(ctx, *grads)

        self.registered.register_autograd(backward_with_checks, setup_context=setup_with_checks)
        self.backward, self.setup_context = backward_with_checks, setup_with_checks
        # The class gives the graph's nodes their name.
        direct: Any = type(self.name.replace("::", "_"), (_Direct,), {})
        # Function.apply only adds what `torch.func` needs, and takes as long as the rest.
        self.apply_directly = super(torch.autograd.Function, direct).apply  # type: ignore[misc]

    def register_gradient(self, gradient: _Function, save: _Function) -> None:
        """Makes the first result differentiable in the first argument.

        `save(*arguments)` gives (tensors, options) for `gradient(grad, *tensors, *options)`.
        """

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            tensors, ctx.options = save(*inputs)
            ctx.save_for_backward(*tensors)
            ctx.other_grads = [None] * (len(inputs) - 1)

        def backward(ctx: Any, grad: torch.Tensor, *_others: Any) -> tuple[Any, ...]:
            return gradient(grad, *ctx.saved_tensors, *ctx.options), *ctx.other_grads

        self.register_autograd(backward, setup_context=setup_context)

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.registered(*arguments)
        if _is_inside_torch_func():
            return _Transformable.apply(self, *_flatten(*arguments))
        tensors = [arguments[i] for i in self.tensor_positions if arguments[i] is not None]
        if self.takes_list:
            tensors += arguments[0]
        if getattr(forward_ad, "_current_level", -1) >= 0 and any(map(_has_tangent, tensors)):
            # torch would silently drop a tangent.
            raise NotImplementedError(f"{self.name} has no forward-mode derivative")
        needs_grad = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        if can_skip_dispatcher(tensors):
            if not needs_grad:
                return self.run(*arguments)
            if self.apply_directly is not None:
                return self.apply_directly(self, *_flatten(*arguments))
        if needs_grad:
            return self.registered(*arguments)
        # What the operator's autograd kernel would do, with one call into Python fewer.
        with torch._C._AutoDispatchBelowAutograd():
            return self.registered(*arguments)


def operator(
    name: str, allocate: _Function | None = None, *, waits: bool = False
) -> Callable[[_Function], Operator]:
    """A decorator that registers a kernel as the operator foveal::NAME.

    `allocate(new, *arguments)` makes the result with `new(like, shape, channels_last)`. It is also
    the fake kernel. With it, the real kernel gets that result as its first argument, and fills it.
    An operator `waits` if on a GPU it may have to, so that no CUDA graph can hold it.
    """
    return partial(Operator, name, allocate, waits)


def fx_leaf(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes a call one node of a `torch.fx` graph. `fx.wrap` does so only within one module."""

    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        proxy = _proxy_in((*arguments, *keywords.values()) if keywords else arguments)
        if proxy is None:
            return function(*arguments, **keywords)
        return proxy.tracer.create_proxy("call_function", call, arguments, keywords)

    # Dynamo allows a few compilations for each code object, so functions must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


def _proxy_in(values: Iterable[Any]) -> Proxy | None:
    for value in values:
        # A failing isinstance is slow.
        if type(value) not in _USUAL_TYPES and isinstance(value, _PROXY_CONTAINERS):
            if isinstance(value, Proxy):
                return value
            inner = _proxy_in(value.values() if isinstance(value, dict) else value)
            if inner is not None:
                return inner
    return None


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _flatten(first: Any, *rest: Any) -> tuple[Any, ...]:
    return (None, first, *rest) if isinstance(first, torch.Tensor) else (len(first), *first, *rest)


def _unflatten(list_length: int | None, *flat: Any) -> tuple[Any, ...]:
    return flat if list_length is None else (list(flat[:list_length]), *flat[list_length:])


class _Transformable(torch.autograd.Function):
    """An operator as an `autograd.Function` with no tensor lists, which `torch.func` requires.

    The arguments are the operator, its list's length or None, and its flattened arguments.
    """

    generate_vmap_rule = True  # torch then loops over the batch.

    @staticmethod
    def forward(op: Operator, *arguments: Any) -> Any:
        result = op.registered(*_unflatten(*arguments))
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, ctx.list_length = inputs[:2]
        if ctx.op.setup_context is not None:
            ctx.op.setup_context(ctx, _unflatten(*inputs[1:]), output)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if ctx.op.backward is None:
            raise RuntimeError(f"{ctx.op.name} has no derivative")
        flat_needs = ctx.needs_input_grad
        ctx.needs_input_grad = _unflatten(ctx.list_length, *flat_needs[2:])
        try:
            first, *rest = ctx.op.backward(ctx, *grads)
        finally:
            ctx.needs_input_grad = flat_needs
        return None, None, *([first] if ctx.list_length is None else first), *rest


class _Direct(torch.autograd.Function):
    """The same without the dispatcher. A separate `setup_context` would slow each call."""

    @staticmethod
    def forward(ctx: Any, op: Operator, *flat: Any) -> Any:
        arguments = _unflatten(*flat)
        result = op.run(*arguments)
        output = tuple(result) if isinstance(result, list) else result
        ctx.op, ctx.list_length = op, flat[0]
        op.setup_context(ctx, arguments, output)  # type: ignore[misc]
        return output

    backward = staticmethod(_Transformable.backward)

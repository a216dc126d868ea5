"""An operator of `torch.library` whose gradient `torch.func` can use too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

# torch has no public name for this. Without it, only `torch.func` stops working.
_is_inside_torch_func = getattr(torch._C, "_are_functorch_transforms_active", lambda: False)


class Operator:
    """Only its first argument may be a list of tensors."""

    def __init__(self, name: str, kernel: Callable[..., Any]) -> None:
        self.name = f"foveal::{name}"
        self.registered = torch.library.custom_op(self.name, mutates_args=())(kernel)
        self.backward: Callable[..., Any] | None = None
        self.setup_context: Callable[..., Any] | None = None

    def register_fake(self, fake: Callable[..., Any]) -> None:
        self.registered.register_fake(fake)

    def register_autograd(
        self, backward: Callable[..., Any], *, setup_context: Callable[..., Any]
    ) -> None:
        self.registered.register_autograd(backward, setup_context=setup_context)
        self.backward, self.setup_context = backward, setup_context

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.registered(*arguments)
        if not _is_inside_torch_func():
            # torch would drop a tangent without a word.
            if getattr(forward_ad, "_current_level", -1) >= 0 and any(map(_has_tangent, arguments)):
                raise NotImplementedError(f"{self.name} has no forward-mode derivative")
            return self.registered(*arguments)
        first, *rest = arguments
        if isinstance(first, torch.Tensor):
            return _Transformable.apply(self, None, *arguments)
        return _Transformable.apply(self, len(first), *first, *rest)


def operator(name: str) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a kernel the operator foveal::NAME."""
    return partial(Operator, name)


def _has_tangent(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_has_tangent, argument))
    return (
        isinstance(argument, torch.Tensor) and forward_ad.unpack_dual(argument).tangent is not None
    )


def _gathered(listed: int | None, *flat: Any) -> tuple[Any, ...]:
    return flat if listed is None else (list(flat[:listed]), *flat[listed:])


class _Transformable(torch.autograd.Function):
    """An operator's rule in the one form that `torch.func` takes, in which no list holds tensors.

    The arguments are the operator, the length of its list or None, and then its own.
    """

    generate_vmap_rule = True  # torch then loops over the batch.

    @staticmethod
    def forward(owner: Operator, *arguments: Any) -> Any:
        result = owner.registered(*_gathered(*arguments))
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.owner, ctx.listed = inputs[:2]
        if ctx.owner.setup_context is not None:
            ctx.owner.setup_context(ctx, _gathered(*inputs[1:]), output)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if ctx.owner.backward is None:
            raise RuntimeError(f"{ctx.owner.name} has no derivative")
        first, *rest = ctx.owner.backward(ctx, *grads)
        return None, None, *([first] if ctx.listed is None else first), *rest

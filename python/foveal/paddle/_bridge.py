"""Glue between Paddle and the kernels: tensors, streams and gradients."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import paddle
from paddle import Tensor

import foveal as fv


def detached(caller: str, name: str, tensor: Any) -> Tensor:
    """DLPack cannot export a tensor that requires a gradient."""
    if not isinstance(tensor, paddle.Tensor) or not tensor.is_dense():
        raise TypeError(
            f"{caller}: {name} must be a dense Paddle tensor in dynamic mode, "
            f"got {type(tensor).__name__}"
        )
    return tensor.detach()


def small_data(value: Any) -> Any:
    return value.numpy() if isinstance(value, paddle.Tensor) else value


def execution_context(tensor: Tensor) -> AbstractContextManager[None]:
    """Puts foveal's calls on Paddle's current stream."""
    on_gpu = tensor.place.is_gpu_place()
    stream = paddle.device.current_stream(tensor.place).stream_base.cuda_stream if on_gpu else None
    return fv.context(stream=stream)


class WithGradient(paddle.autograd.PyLayer):
    """Records a result as a function of `x`, whose gradient `backward_fn` computes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, result: Callable[[], Tensor], backward_fn: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.backward_fn = backward_fn
        with execution_context(x):
            return result().contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        with execution_context(grad):
            return ctx.backward_fn(grad.detach()).contiguous()

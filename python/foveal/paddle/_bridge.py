"""How a call reaches a kernel: tensors, streams and gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle import Tensor

import foveal as fv


def detached(caller: str, name: str, tensor: Any) -> Tensor:
    """DLPack refuses a tensor that wants a gradient."""
    if not isinstance(tensor, paddle.Tensor) or not tensor.is_dense():
        raise TypeError(
            f"{caller}: {name} must be a dense Paddle tensor in dynamic mode, "
            f"got {type(tensor).__name__}"
        )
    return tensor.detach()


def small_data(value: Any) -> Any:
    return value.numpy() if isinstance(value, paddle.Tensor) else value


@contextmanager
def running_like(tensor: Tensor) -> Iterator[None]:
    """Puts foveal's calls on Paddle's current stream."""
    on_gpu = tensor.place.is_gpu_place()
    stream = paddle.device.current_stream(tensor.place).stream_base.cuda_stream if on_gpu else None
    with fv.context(stream=stream):
        yield


class WithGradient(paddle.autograd.PyLayer):
    """Records a result as a function of `x`, whose gradient `pull_back` computes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, result: Callable[[], Tensor], pull_back: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.pull_back = pull_back
        with running_like(x):
            return result().contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        with running_like(grad):
            return ctx.pull_back(grad.detach()).contiguous()

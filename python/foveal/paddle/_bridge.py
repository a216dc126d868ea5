"""Glue between Paddle and the kernels: tensors, streams and gradients."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor
from paddle.jit.sot import psdb

import foveal as fv

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Memory = ctypes.c_char * sys.maxsize
_HOST = paddle.CPUPlace()
_TYPES = {np.dtype(name): getattr(paddle, name) for name in ("int32", "float32", "float64")}


def eager(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Runs a function between the graphs of `paddle.jit.to_static`, which cannot trace a kernel."""

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        psdb.fallback(recursive=True)  # Does nothing unless it is being traced.
        if not paddle.in_dynamic_mode():
            raise TypeError(
                f"{function.__name__}: foveal.paddle needs dynamic mode, or paddle.jit.to_static "
                "with full_graph=False. To save a static graph, use Paddle's own operator"
            )
        return function(*arguments, **keywords)

    paddle.jit.not_to_static(call)
    return call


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


def new_tensor(shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[Tensor, NDArray[Any]]:
    """A tensor on the host, and a view through which to fill it. The view does not keep it alive.

    This takes a third of the time of `to_tensor` or `from_dlpack`, which small calls notice.
    """
    tensor = paddle._C_ops.empty(shape, _TYPES[dtype], _HOST)
    memory: Any = None if 0 in shape else _Memory.from_address(tensor.data_ptr())
    return tensor, np.ndarray(shape, dtype, memory)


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

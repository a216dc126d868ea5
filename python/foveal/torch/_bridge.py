"""How a `torch.library` operator reaches a kernel: tensors, results, threads and streams."""

import ctypes
import math
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal import _core
from foveal._types import Array

# From this size on malloc tends to map fresh pages, whose faults cost more than a kernel.
_SMALLEST_CACHED_BYTES = 1 << 20
_NUMPY_TYPES = frozenset(
    {torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8}
)
_FIRST_PROCESS = os.getpid()


@cache
def _openmp_entry() -> int:
    """The address of the function that starts torch's OpenMP team, or 0 if it has none."""
    if not torch.backends.openmp.is_available():
        return 0
    try:
        # Looking in torch's extension searches the libraries that it links to, and no others.
        entry = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


@contextmanager
def _on_current_stream(device: torch.device) -> Iterator[None]:
    with (
        torch.cuda.device(device),
        fv.context(stream=torch.cuda.current_stream(device).cuda_stream),
    ):
        yield


class _OnTorchsThreads:
    """A class, since a generator would take as long as a small kernel."""

    def __enter__(self) -> None:
        threads = torch.get_num_threads()
        # A forked child has none of the team's threads, and libgomp would wait for them forever.
        entry = _openmp_entry() if os.getpid() == _FIRST_PROCESS else 0
        if entry or threads == 1:
            _core.lend_threads(threads, entry)
        else:
            fv.set_num_threads(threads)

    def __exit__(self, *_exception: object) -> None:
        _core.lend_threads(0, 0)


def running_like(tensor: Tensor) -> AbstractContextManager[None]:
    """Runs foveal's calls where torch would run its own: on its threads, or its current stream."""
    return _on_current_stream(tensor.device) if tensor.is_cuda else _OnTorchsThreads()


def as_array(tensor: Tensor | None) -> Array:
    """A tensor's memory in a form that foveal takes. NumPy's is far cheaper to make than DLPack."""
    if tensor is None:
        return None
    if tensor.is_cpu and tensor.dtype in _NUMPY_TYPES:
        return tensor.numpy(force=True)
    return tensor.detach()


def as_tensor(array: Array) -> Tensor:
    """A result of foveal's as a contiguous tensor of torch's own, which nothing else refers to."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    return tensor.clone(memory_format=torch.contiguous_format)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether a map's channels lie side by side, even if it is a crop of a larger one."""
    return tensor.dim() == 4 and tensor.shape[1] > 1 and tensor.stride(1) == 1 < tensor.stride(3)


def empty(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """An uninitialised tensor of the type and device of `like`, which may be fake."""
    if not channels_last:
        return like.new_empty(shape)
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def new_result(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """`empty` for a kernel to fill. A large one on the host comes from foveal's buffer cache."""
    nbytes = math.prod(shape) * like.element_size()
    if not like.is_cpu or nbytes < _SMALLEST_CACHED_BYTES:
        return empty(like, shape, channels_last)
    try:
        buffer = _core.cached_buffer(min(nbytes, 1 << 62))
    except MemoryError:
        raise MemoryError(f"the result, {like.dtype} {list(shape)}, is too large") from None
    order = [0, *range(2, len(shape)), 1] if channels_last else range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    # In place, because autograd forbids changing an operator's result that is a view.
    return torch.frombuffer(buffer, dtype=like.dtype).as_strided_(shape, strides)


def check_tensor(caller: str, name: str, value: Any, rank: int | None = None) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{caller}: {name} must be a tensor, got {type(value).__name__}")
    if rank is not None and value.dim() != rank:
        raise ValueError(f"{caller}: {name} must have {rank} axes, got shape {list(value.shape)}")


def check_floats(caller: str, name: str, value: Any, rank: int | None = None) -> None:
    check_tensor(caller, name, value, rank)
    if not value.is_floating_point():
        raise TypeError(f"{caller}: {name} must hold floats, got {value.dtype}")


def real(caller: str, name: str, value: Any) -> float:
    if isinstance(value, (float, torch.SymFloat)):
        return value
    if not isinstance(value, int) and not hasattr(value, "__float__"):
        raise TypeError(f"{caller}: {name} must be a number, got {value!r}")
    return float(value)


def integer(caller: str, name: str, value: Any) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{caller}: {name} must be an integer, got {value!r}") from None


def integers(caller: str, name: str, value: Any, count: int, least: int) -> list[int]:
    """One number for each of `count` axes, from that many or from one."""
    if type(value) is int and value >= least:
        return [value] * count
    is_several = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    numbers = [integer(caller, name, item) for item in (value if is_several else [value] * count)]
    if len(numbers) != count:
        raise ValueError(f"{caller}: {name} must be one integer or {count}, got {value!r}")
    if any(number < least for number in numbers):
        raise ValueError(f"{caller}: {name} must be at least {least}, got {value!r}")
    return numbers

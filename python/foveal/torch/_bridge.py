"""Glue between `torch.library` operators and kernels: tensors, results, threads and streams."""

import ctypes
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from foveal import _core
from foveal._types import Array

#: `new_result`, or `empty` in a fake kernel.
Allocator = Callable[..., Tensor]

# Results of this size or more come from foveal's buffer cache. A rough estimate of where malloc
# starts to map fresh pages, whose page faults cost more than a kernel.
_MIN_CACHED_BYTES = 1 << 20
_NUMPY_TYPES = frozenset(
    {torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8}
)
_TORCH_TYPES = {
    torch.empty(0, dtype=kind, device="cpu").numpy().dtype: kind for kind in _NUMPY_TYPES
}
_FIRST_PROCESS = os.getpid()
_ON_CURRENT_STREAM = _core.GpuAdapterScope()
_PF_FORKNOEXEC = 0x40  # In the ninth field of Linux's /proc/PID/stat.


def _is_forked() -> bool:
    """Whether this process was forked without exec. The fork may have come before this import."""
    if os.getpid() != _FIRST_PROCESS:
        return True
    try:
        from_third_field = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(from_third_field[6]) & _PF_FORKNOEXEC)


@cache
def _openmp_entry(_process: int) -> int:
    """The address of the function that starts torch's OpenMP team, or 0 if it has none."""
    # A forked child has none of the team's threads, and libgomp would wait for them forever.
    if not torch.backends.openmp.is_available() or _is_forked():
        return 0
    try:
        # Looking in torch's extension searches the libraries that it links to, and no others.
        entry = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


class _OnTorchThreads:
    """A class, since `contextmanager` would cost as much as a small kernel."""

    def __enter__(self) -> None:
        _core.lend_threads(torch.get_num_threads(), _openmp_entry(os.getpid()))

    def __exit__(self, *_exception: object) -> None:
        _core.lend_threads(0, 0)


def execution_context(tensor: Tensor) -> AbstractContextManager[None]:
    """Runs foveal's calls where torch would run its own: on its threads, or its current stream.

    On CUDA, checks are deferred unless the caller has set `check_values`, and `out` must be new.
    """
    return _ON_CURRENT_STREAM if tensor.is_cuda else _OnTorchThreads()


def as_array(tensor: Tensor | None) -> Array:
    """A view of a tensor in the form that foveal imports fastest. Valid for one call."""
    if tensor is None:
        return None
    if tensor.is_cpu and tensor.dtype in _NUMPY_TYPES:
        # Not `Tensor.numpy`, after which the storage can never be resized, as FSDP needs.
        return _core.numpy_view(tensor, to_dlpack(tensor))
    return tensor if type(tensor) is Tensor and not tensor.requires_grad else tensor.detach()


def sum_of(tensor: Tensor) -> float:
    """Sums a host tensor with torch, or with NumPy where torch's threads were lost in a fork."""
    has_threads = _openmp_entry(os.getpid()) != 0
    return float((tensor if has_threads else as_array(tensor)).sum())


def as_tensor(array: Array) -> Tensor:
    """One of foveal's results as a contiguous tensor that torch owns, copied if need be."""
    if isinstance(array, Tensor) and array.is_cuda and array._base is None:
        return array  # It is from torch's allocator already.
    if not isinstance(array, np.ndarray):
        return array.clone(memory_format=torch.contiguous_format)
    # NumPy copies, since it takes read-only arrays and needs no threads that a fork may have lost.
    tensor = torch.empty(array.shape, dtype=_TORCH_TYPES[array.dtype], device="cpu")
    as_array(tensor)[...] = array
    return tensor


def adopt_array(array: Array) -> Tensor:
    """Like `as_tensor`, but a large array is wrapped without a copy, as in `new_result`."""
    if array.nbytes < _MIN_CACHED_BYTES:
        return as_tensor(array)
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def is_channels_last(tensor: Tensor) -> bool:
    """Whether a map's channels are adjacent in memory, even if it is a crop of a larger one."""
    strides = tensor.stride()
    return len(strides) == 4 and tensor.shape[1] > 1 and strides[1] == 1 < strides[3]


def empty(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """An uninitialised tensor of the type and device of `like`, which may be fake."""
    if not channels_last:
        return like.new_empty(size=shape)  # By name, which torch parses faster.
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def resizable_result(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None
) -> Tensor:
    """A contiguous tensor for a kernel to fill, from torch's allocator whatever its size."""
    out = like.new_empty(shape, dtype=dtype)
    if out.is_cpu:
        _core.advise_huge_pages(out.data_ptr(), out.nbytes)
    return out


def new_result(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """`empty` for a kernel to fill. A large one on the host comes from foveal's buffer cache."""
    nbytes = math.prod(shape) * like.element_size() if like.is_cpu else 0
    if nbytes < _MIN_CACHED_BYTES:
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

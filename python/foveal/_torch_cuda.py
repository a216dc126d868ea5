"""torch's streams and its caching allocator. Imported only once a CUDA tensor has been seen."""

from collections.abc import Callable

import torch
from torch import Tensor

# In the order of foveal's DType.
_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)

# What the code that torch.compile generates calls. The public forms take several times as long, and
# `torch.empty` is intercepted by modes and transforms.
current_stream: Callable[[int], int] = torch._C._cuda_getCurrentRawStream
_current_device: Callable[[], int] = torch._C._cuda_getDevice
_empty_strided: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cuda


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):  # type: ignore[misc]
    """What code for torch catches, and what code for foveal does."""


def empty(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: int, device: int, stream: int
) -> Tensor:
    """A tensor whose memory belongs to `stream`, which is as DLPack numbers it."""
    handle = 0 if stream == 1 else stream
    try:
        if device == _current_device() and handle == current_stream(device):
            return _empty_strided(shape, strides, _DTYPES[dtype])
        cuda = torch.cuda
        owner = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
        with cuda.device(device), cuda.stream(owner):
            return _empty_strided(shape, strides, _DTYPES[dtype])
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None

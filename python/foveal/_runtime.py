"""Backends, threads, the buffer cache and per-call settings."""

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from foveal import _core
from foveal._device_array import parse_device

__all__ = [
    "BackendInfo",
    "backends",
    "cached_bytes",
    "context",
    "describe_backends",
    "get_cache_limit",
    "get_num_threads",
    "release_device_memory",
    "set_cache_limit",
    "set_num_threads",
    "synchronize",
]


@dataclass(frozen=True)
class BackendInfo:
    """One entry of `describe_backends`."""

    name: str
    available: bool
    #: The instruction set or device in use, or why the backend is not available.
    detail: str


def describe_backends() -> list[BackendInfo]:
    """Every backend that foveal knows, in order of preference, whether or not it can run here."""
    return [BackendInfo(*row) for row in _core.describe_backends()]


def backends() -> list[str]:
    """The names of the backends that can run here, in order of preference."""
    return [info.name for info in describe_backends() if info.available]


def set_num_threads(n: int) -> None:
    """Sets how many threads a call may use, from 1 to 1024. Results do not depend on it.

    The default is FOVEAL_NUM_THREADS, or what the affinity mask and the container's quota allow.
    """
    _core.set_num_threads(n)


def get_num_threads() -> int:
    """How many threads a call may use."""
    return _core.get_num_threads()


def set_cache_limit(nbytes: int) -> None:
    """Caps the freed memory that is cached for reuse, and releases any excess at once.

    The default is 512 MiB, or an eighth of the memory if that is less.
    """
    _core.set_cache_limit(nbytes)


def get_cache_limit() -> int:
    """The cap on the buffer cache, in bytes."""
    return _core.get_cache_limit()


def cached_bytes() -> int:
    """The bytes of freed memory that are currently cached."""
    return _core.cached_bytes()


def release_device_memory() -> None:
    """Returns cached GPU memory to the drivers."""
    _core.release_device_memory()


def synchronize(device: str = "cuda") -> None:
    """Waits for a GPU, and raises the ValueError that a deferred check has found there, if any.

    Args:
        device: As in `to`. On OpenCL, only the queue of the current `context` is waited for.
    """
    _core.synchronize(*parse_device("synchronize", device))


@contextmanager
def context(
    *, stream: int | None = None, check_values: bool | Literal["deferred"] | None = None
) -> Iterator[None]:
    """Settings for the calls in a `with` block, on this thread or task. None keeps the outer one.

    Args:
        stream: The handle of a device's stream or queue. With 0, the default, work goes on the
            current stream of the first CUDA array's library, or else on the device's default.
        check_values: Whether to reject invalid boxes, indices and sites, which costs a
            synchronisation on a device. With "deferred", a call on a GPU does not wait just to
            check: the next call that waits for that device, or `synchronize`, raises instead. The
            default is True, and "deferred" in `foveal.torch`. Kernels are memory-safe in any case.
    """
    handle, check = _core.settings.get() or (0, None)
    if stream is not None:
        if not hasattr(stream, "__index__"):
            raise TypeError(f"context: stream must be an integer handle, got {stream!r}")
        handle = operator.index(stream)
        if not 0 <= handle < 1 << 64:
            raise ValueError(f"context: stream must be an unsigned 64-bit handle, got {handle}")
    if isinstance(check_values, str):
        if check_values != "deferred":
            raise ValueError(
                f"context: check_values must be True, False or 'deferred', got {check_values!r}"
            )
        check = check_values
    elif check_values is not None:
        check = bool(check_values)
    token = _core.settings.set((handle, check))
    try:
        yield
    finally:
        _core.settings.reset(token)


def warn_if_slow() -> None:
    if not _core.has_highway():
        warnings.warn(
            "foveal was built without Highway, so it has only the slow reference backend. Install "
            "Highway (libhwy-dev, or conda-forge's libhwy), then install foveal again.",
            RuntimeWarning,
            stacklevel=2,
        )

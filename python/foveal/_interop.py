"""Exchange of arrays with other libraries. The extension calls most of this."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from foveal import _core
from foveal._device_array import DEVICE_TYPES, DeviceArray
from foveal._types import Array

_LEGACY_DEFAULT_STREAM = 1


@lru_cache(maxsize=64)
def _torch_cuda_for(kind: type) -> Any:
    """foveal._torch_cuda if these are torch's tensors, and else None."""
    is_torch = getattr(_package_of(kind), "__name__", None) == "torch"
    return importlib.import_module("foveal._torch_cuda") if is_torch else None


def allocator_for(kind: type) -> Callable[..., Array] | None:
    """The function that makes CUDA arrays for calls on this kind, like `_torch_cuda.empty`."""
    return getattr(_torch_cuda_for(kind), "empty", None)


def _export(array: Array, writable: bool, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False if writable else None, **options)
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(**options)


@lru_cache(maxsize=64)
def _version_incrementer(kind: type) -> Callable[[Array], object] | None:
    """The function that tells the library's autograd that a tensor was modified in place."""
    package = _package_of(kind)
    if getattr(package, "__name__", None) == "torch":
        increment: Callable[[Array], object] = package.autograd.graph.increment_version
        return increment
    return getattr(kind, "_bump_inplace_version", None)  # Paddle's.


def mark_written(array: Array) -> None:
    if increment := _version_incrementer(array.__class__):
        increment(array)


def _check_mutable(array: Array) -> None:
    """JAX and TensorFlow export their immutable arrays as writable, but reject any assignment."""
    is_indexable = hasattr(array, "__getitem__") or hasattr(array, "__setitem__")
    if not is_indexable or _version_incrementer(array.__class__):
        return
    try:
        array[:0, ...] = 0
    except (TypeError, ValueError):
        kind = type(array).__name__
        raise ValueError(f"expected a writable array, got an immutable {kind}") from None


def _export_from_cuda(
    array: Array, device: int, stream: int, writable: bool
) -> tuple[object, int, Array, bool]:
    package = _package_of(array.__class__)
    if torch_cuda := _torch_cuda_for(array.__class__):
        current = torch_cuda.current_stream(device) or _LEGACY_DEFAULT_STREAM
        if stream in (0, current) and type(array) is package.Tensor and not array.requires_grad:
            # There is nothing to order, and `__dlpack__` is slow Python.
            return package.utils.dlpack.to_dlpack(array), current, array, False
        with package.cuda.device(device):  # It exports only from its current device.
            stream = stream or current
            return _export(array, writable, stream=stream), stream, array, stream != current
    if getattr(package, "__name__", None) == "cupy":
        with package.cuda.Device(device):
            current = package.cuda.get_current_stream().ptr or _LEGACY_DEFAULT_STREAM
            stream = stream or current
            return _export(array, writable, stream=stream), stream, array, stream != current
    stream = stream or _LEGACY_DEFAULT_STREAM
    return _export(array, writable, stream=stream), stream, array, True


def to_capsule(array: Array, stream: int, writable: bool) -> tuple[object, int, Array, bool]:
    """Exports an array for work on `stream`, or, for 0, on its library's current one.

    Returns:
        The capsule, the stream, the array that was exported, which may be a copy, and whether its
        library may be working on another stream, where it would reuse the memory too early.
    """
    # DLPack cannot express torch's lazy negation, and torch would export the un-negated values.
    if hasattr(array, "resolve_neg") and array.is_neg():
        if writable:
            raise ValueError("expected a plain tensor, got one with its negative bit set")
        array = array.resolve_neg()
    if writable:
        _check_mutable(array)
    kind, device = array.__dlpack_device__()
    if kind == DEVICE_TYPES["cuda"]:
        return _export_from_cuda(array, device, stream, writable)
    return _export(array, writable), stream, array, False


@lru_cache(maxsize=64)
def _package_of(kind: type) -> Any:
    for base in kind.__mro__:
        package = sys.modules.get(base.__module__.partition(".")[0])
        if hasattr(package, "from_dlpack"):
            return package
    return None


def _namespace_of(array: Array) -> Any:
    """The module that makes arrays of this kind, or NumPy if there is none."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return _package_of(array.__class__) or np


def importer_for(array: Array) -> Callable[[object], Array] | None:
    """The `from_dlpack` that makes arrays of this kind; None for NumPy."""
    namespace = _namespace_of(array)
    return None if namespace is np else namespace.from_dlpack


def concatenate(arrays: Sequence[Array]) -> Array:
    if isinstance(arrays[0], DeviceArray):
        if len(arrays) == 1:
            return arrays[0]
        raise TypeError("DeviceArrays cannot be joined: make the Ragged first, then use foveal.to")
    namespace = _namespace_of(arrays[0])
    join = getattr(namespace, "concat", None) or namespace.concatenate
    return join(list(arrays))


def is_masked(array: Array) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


def as_array(operator: str, name: str, given: Array) -> Array:
    """Passes through a DLPack array that has a shape and slicing. Converts the rest to NumPy."""
    if type(given) is np.ndarray:
        return given
    if not hasattr(given, "__dlpack__"):
        array = np.asanyarray(given)
    elif hasattr(given, "shape") and hasattr(given, "__getitem__"):
        array = given
    else:
        array = np.from_dlpack(given)
    if is_masked(array) or _core.holds_mask(given):
        raise TypeError(
            f"{operator}: {name}: expected a plain array, got a masked one: "
            "fill or drop its masked elements"
        )
    return array


def to_numpy(operator: str, name: str, array: Array) -> Array:
    """A NumPy array as it is, and a host copy of any other."""
    if isinstance(array, np.ndarray):
        return as_array(operator, name, array)
    return _core.to_numpy(operator, name, array)


def native_copy(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C")


def unboxed(objects: Array) -> Array:
    """Converts an object array of numbers, such as a slice of a table that has a text column."""
    return np.array(objects.tolist()) if objects.size else np.empty(objects.shape)


def numpy_bfloat16() -> Any:
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError as error:
        raise TypeError("bfloat16 in NumPy needs ml_dtypes: pip install ml_dtypes") from error

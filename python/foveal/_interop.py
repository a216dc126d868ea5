"""Exchange of arrays with other libraries. The extension calls most of this."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from foveal import _core
from foveal._device_array import DEVICE_TYPES, DeviceArray
from foveal._device_array import device_array as device_array
from foveal._types import Array

_LEGACY_DEFAULT_STREAM = 1


def _current_stream(array: Array, device: int) -> int:
    """The CUDA stream on which the array's library is queueing its work."""
    package = _package_of(array.__class__)
    name = getattr(package, "__name__", None)
    if name == "torch":
        return int(package.cuda.current_stream(device).cuda_stream)
    if name == "cupy":
        with package.cuda.Device(device):
            return int(package.cuda.get_current_stream().ptr)
    return 0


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


def to_capsule(array: Array, stream: int, writable: bool) -> tuple[object, int, Array]:
    """Exports an array for work on `stream`, or, for 0, on its library's current one.

    Returns:
        The capsule, the stream, and the array that was exported, which may be a copy.
    """
    # DLPack cannot express torch's lazy negation, and torch would export the un-negated values.
    if hasattr(array, "resolve_neg") and array.is_neg():
        if writable:
            raise ValueError("expected a plain tensor, got one with its negative bit set")
        array = array.resolve_neg()
    if writable:
        _check_mutable(array)
    kind, device = array.__dlpack_device__()
    if kind != DEVICE_TYPES["cuda"]:
        return _export(array, writable), stream, array
    stream = stream or _current_stream(array, device) or _LEGACY_DEFAULT_STREAM
    package = _package_of(array.__class__)
    if getattr(package, "__name__", None) not in ("torch", "cupy"):
        return _export(array, writable, stream=stream), stream, array
    # These export only from their current device.
    select = package.cuda.device if package.__name__ == "torch" else package.cuda.Device
    with select(device):
        return _export(array, writable, stream=stream), stream, array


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

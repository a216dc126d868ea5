"""The C API through ctypes, with NumPy arrays for tensors and dicts for objects."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cases.draw import FLOATS

library = ctypes.CDLL(str(Path(__file__).with_name("libc_api_module.so")))
library.foveal_last_error.restype = library.foveal_version.restype = c_char_p
library.foveal_length.restype = c_size_t

_CODES = {"i": 0, "u": 1, "f": 2, "V": 4}
_DTYPES = [np.dtype(each) for each in [*FLOATS, np.uint8, np.int32, np.int64]]


class DLDevice(ctypes.Structure):
    _fields_ = (("type", c_int32), ("index", c_int32))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Ragged(NamedTuple):
    values: np.ndarray
    offsets: np.ndarray


class Sparse(NamedTuple):
    coords: np.ndarray
    values: np.ndarray
    shape: tuple


class Planned(NamedTuple):
    shape: tuple
    dtype: np.dtype


class CError(Exception):
    pass


def checked(function, *arguments):
    if status := getattr(library, f"foveal_{function}")(*arguments):
        raise CError(status, library.foveal_last_error().decode())


def _numbers(kind, values):
    return (kind * len(values))(*values), c_size_t(len(values))


def described(x):
    strides = [stride // x.itemsize for stride in x.strides]
    dtype = (_CODES[x.dtype.kind], 8 * x.itemsize, 1)
    axes = (_numbers(c_int64, each)[0] for each in (x.shape, strides))
    return DLTensor(x.ctypes.data, (1, 0), x.ndim, *dtype, *axes, 0)


def _copy_of(tensor):
    dtype = next(
        d for d in _DTYPES if (_CODES[d.kind], 8 * d.itemsize) == (tensor.code, tensor.bits)
    )
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:
        return Planned(shape, dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
    layout = {"shape": shape, "strides": tuple(strides), "typestr": f"|u{dtype.itemsize}"}
    interface = layout | {"data": (tensor.data, True), "version": 3}
    return np.array(type("Lent", (), {"__array_interface__": interface})()).view(dtype)


def _read(pointer):
    def holds(kind, *destinations):
        return getattr(library, f"foveal_get_{kind}")(pointer, None, *map(byref, destinations)) == 0

    if holds("tensor", tensor := POINTER(DLTensor)()):
        return _copy_of(tensor.contents)
    if holds("bool", flag := c_int()):
        return bool(flag.value)
    if holds("string", text := c_char_p()):
        return text.value.decode()
    for kind, scalar in [("int", c_int64), ("double", c_double)]:
        if holds(kind, number := scalar()):
            return number.value
        if holds(f"{kind}s", numbers := POINTER(scalar)(), count := c_size_t()):
            return tuple(numbers[: count.value])
    fields = {}
    for index in range(library.foveal_length(pointer)):
        checked(
            "get_item",
            pointer,
            c_size_t(index),
            byref(name := c_char_p()),
            byref(item := c_void_p()),
        )
        fields[name.value.decode()] = _read(item)
    return fields


class Object:
    """What `function` gives through its last parameter."""

    def __init__(self, function, *arguments):
        self.pointer = c_void_p()
        checked(function, *arguments, byref(self.pointer))

    def __del__(self, free=library.foveal_object_free):
        free(self.pointer)

    def read(self):
        return _read(self.pointer)


class Field:
    def __init__(self, owner, *path):
        self.owner, self.pointer = owner, owner.pointer
        for name in path:
            checked("get_object", self.pointer, name.encode(), byref(part := c_void_p()))
            self.pointer = part


def _setter_of(value):
    """The end of its name, and its arguments."""
    if isinstance(value, Object | Field):
        return "object", value.pointer
    if isinstance(value, Ragged):
        return "ragged", *(byref(described(x)) for x in value)
    if isinstance(value, Sparse):
        return "sparse", *(byref(described(x)) for x in value[:2]), *_numbers(c_int64, value.shape)
    if isinstance(value, np.ndarray):
        return "tensor", byref(described(value))
    if isinstance(value, str):
        return "string", value.encode()
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return "tensors", *_numbers(DLTensor, [described(x) for x in value])
    if isinstance(value, list) and value and isinstance(value[0], Object):
        return "objects", *_numbers(c_void_p, [each.pointer for each in value])
    numbers = np.asarray(value)
    if numbers.dtype == bool:
        return "bool", int(numbers)
    kind, scalar = ("double", c_double) if numbers.dtype.kind == "f" else ("int", c_int64)
    if numbers.ndim == 0:
        return kind, scalar(numbers.item())
    return f"{kind}s", *_numbers(scalar, numbers.ravel().tolist())


def run(operator, /, out=(), function="run", **arguments):
    """`out` is a dict of arrays, by the outputs' names."""
    checked("call_create", operator.encode(), byref(call := c_void_p()))
    try:
        for name, value in arguments.items():
            setter, *values = _setter_of(value)
            checked(f"set_{setter}", call, name.encode(), *values)
        for name, array in dict(out).items():
            checked("set_out", call, name.encode(), byref(described(array)))
        return Object(function, call)
    finally:
        library.foveal_call_free(call)

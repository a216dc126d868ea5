"""What a DLPack producer may export, and what foveal may then do with it."""

import ctypes
import sys

import numpy as np
import pytest

import foveal as fv

pytestmark = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy exports DLPack 1 from 2.1 on"
)

BOXES = np.float32([[-3, 10, 400, 260]])
CLIPPED = [[0, 10, 127, 63]]
SIZE = (64, 128)
READ_ONLY, IS_COPIED = 1, 2


class Header(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("owner", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
    )


pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(Header), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Producer:
    """Exports a copy of BOXES, with these fields of the export changed."""

    def __init__(self, **fields):
        self.array = BOXES.copy()
        self.fields = fields

    def __dlpack__(self, **_options):
        capsule = self.array.__dlpack__(max_version=(1, 0))
        for name, value in self.fields.items():
            setattr(pointer_in(capsule, b"dltensor_versioned").contents, name, value)
        return capsule

    def __dlpack_device__(self):
        return 1, 0


class LikeJax(Producer):
    def __setitem__(self, index, value):
        raise TypeError("arrays are immutable")


class LikeTensorFlow(Producer):
    def __getitem__(self, index):
        return self.array[index]


class Mutable(LikeTensorFlow):
    def __setitem__(self, index, value):
        self.array[index] = value


@pytest.mark.parametrize("fields", [{}, {"minor": 99}, {"strides": None}])
def test_a_mutable_export_is_written_and_released(fields):
    out = Mutable(**fields)
    references = sys.getrefcount(out.array)
    fv.box_clip(out, SIZE, out=out)
    left = sys.getrefcount(out.array)
    assert left == references
    assert out.array.tolist() == CLIPPED


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (Producer(flags=READ_ONLY), "a read-only one"),
        (Producer(flags=IS_COPIED), "exports as a copy"),
        (LikeJax(), "an immutable LikeJax"),
        (LikeTensorFlow(), "an immutable LikeTensorFlow"),
    ],
)
def test_what_cannot_be_written_can_be_read(array, message):
    with pytest.raises(ValueError, match=f"box_clip: out: expected a writable array, .*{message}"):
        fv.box_clip(BOXES, SIZE, out=array)
    np.testing.assert_array_equal(array.array, BOXES)
    assert fv.box_clip(array, SIZE).tolist() == CLIPPED


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2, "minor": 0}, "expected DLPack 1.x, got version 2.0"),
        ({"ndim": -1}, "has no shape"),
        ({"shape": None}, "has no shape"),
        ({"data": None}, "null buffer"),
    ],
)
def test_an_export_that_cannot_be_read_is_refused_and_released(fields, message):
    array = Producer(**fields)
    references = sys.getrefcount(array.array)
    with pytest.raises(ValueError, match=f"box_clip: boxes.*{message}"):
        fv.box_clip(array, SIZE)
    with pytest.raises(ValueError, match=f"box_clip: out.*{message}"):
        fv.box_clip(BOXES, SIZE, out=array)
    left = sys.getrefcount(array.array)
    assert left == references

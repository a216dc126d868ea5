"""DLPack for the double's memory, as other libraries would export and import it."""

import ctypes

import numpy as np

CUDA, BFLOAT = 2, 4


class _Tensor(ctypes.Structure):
    """The start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_of(array):
    """Of a CUDA array. It orders no work."""
    capsule = array.__dlpack__(stream=-1)
    return _tensor_in(capsule, b"dltensor").contents.data


class Exporter:
    """Memory of the double as an array. Its exports keep it alive. Strides are in elements."""

    def __init__(self, address, shape, dtype, strides=None, device=0):
        self.address, self.device = address, device
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.__array_interface__ = {
            "version": 3,
            "data": (address or 1, False),
            "shape": self.shape,
            "typestr": "<u2" if self.dtype.name == "bfloat16" else self.dtype.str,
            "strides": strides and tuple(step * self.dtype.itemsize for step in strides),
        }

    def __dlpack_device__(self):
        return CUDA, self.device

    def __dlpack__(self, **_options):
        capsule = np.asarray(self).__dlpack__()
        tensor = _tensor_in(capsule, b"dltensor").contents
        tensor.device[:] = self.__dlpack_device__()
        if self.dtype.name == "bfloat16":
            tensor.type_code = BFLOAT
        return capsule

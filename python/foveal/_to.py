from typing import Any

import numpy as np

from foveal import _core, _interop, sparse
from foveal._device_array import parse_device
from foveal._ragged import Ragged, with_values


def to(obj: Any, device: str) -> Any:
    """Copies an array, a Ragged or a sparse Tensor to a device, unless it is there already.

    Args:
        obj: The offsets of a Ragged stay on the host.
        device: "cpu", "cuda" or "opencl", the last two with an optional index, as in "cuda:1".

    Returns:
        The same kind of object. Its arrays are NumPy's on "cpu", and a copy on a GPU is a
        DeviceArray.
    """
    target = parse_device("to", device)
    if isinstance(obj, Ragged):
        return with_values(obj, to(obj.values, device))
    if isinstance(obj, sparse.Tensor):
        return sparse.Tensor(to(obj.coords, device), to(obj.values, device), obj.shape)
    if device == "cpu" and isinstance(obj, np.ndarray):
        return _interop.as_array("to", "obj", obj)
    is_there = hasattr(obj, "__dlpack_device__") and tuple(obj.__dlpack_device__()) == target
    return obj if is_there and device != "cpu" else _core.copy_to(obj, *target)

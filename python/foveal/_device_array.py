"""GPU arrays that no other library owns."""

from __future__ import annotations

import re
from typing import Any

#: DLPack's device type codes.
DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}
_NO_SYNC_STREAM = -1


def parse_device(caller: str, device: str) -> tuple[int, int]:
    """DLPack's type and index of a device such as "cuda:1"."""
    if not isinstance(device, str):
        raise TypeError(f"{caller}: device must be a string, got {device!r}")
    match = re.fullmatch(r"cpu|(cuda|opencl)(?::([0-9]{1,9}))?", device)
    if match is None:
        raise ValueError(
            f"{caller}: device must be 'cpu', 'cuda', 'opencl' or like 'cuda:1', got {device!r}"
        )
    return DEVICE_TYPES[match[1] or "cpu"], int(match[2] or 0)


class DeviceArray:
    """A GPU array. `foveal.to` creates one, and operators return one when they are given one.

    It has no arithmetic. `foveal.to(array, "cpu")` gives its values, and `torch.from_dlpack` or
    `cupy.from_dlpack` takes one on CUDA without a copy.
    """

    # The extension reads this.
    __slots__ = ("_device_buffer",)

    _device_buffer: Any

    def __init__(self) -> None:
        raise TypeError("DeviceArray: use foveal.to(array, device) to make one")

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._device_buffer.shape()
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type, such as "float32"."""
        return str(self._device_buffer.dtype())

    @property
    def device(self) -> str:
        """Such as "cuda:0" or "opencl:0"."""
        kind, index = self.__dlpack_device__()
        names = {number: name for name, number in DEVICE_TYPES.items()}
        return f"{names.get(kind, kind)}:{index}"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("DeviceArray: an array without axes has no length")
        return self.shape[0]

    def __getitem__(self, rows: slice) -> DeviceArray:
        """A view of consecutive rows."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"DeviceArray: the index must be a slice of rows, got {rows!r}")
        begin, end, _ = rows.indices(len(self))
        return device_array(self._device_buffer.rows(begin, max(begin, end)))

    def __array__(self, *_arguments: object, **_options: object) -> Any:
        raise TypeError(f"the array is on {self.device}: copy it with foveal.to(array, 'cpu')")

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._device_buffer.device()
        return device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        if self.__dlpack_device__()[0] != DEVICE_TYPES["cuda"]:
            raise BufferError(f"DLPack cannot order work on {self.device}: use foveal.to")
        if stream != _NO_SYNC_STREAM:
            self._device_buffer.order_before(stream or 0)
        return self._device_buffer.export().__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, tuple[Any, str]]:
        from foveal._to import to  # It imports this module.

        return to, (to(self, "cpu"), self.device)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


def device_array(buffer: Any) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._device_buffer = buffer
    return array

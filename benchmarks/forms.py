"""The dtypes and memory layouts that the sweep tries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

#: None of these is a multiple of a SIMD width. 490 is a position-sensitive map's: 7 x 7 x 10.
CHANNELS = (1, 3, 17, 490)


def channels_last(array: Any) -> Any:
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def spaced_out(array: Any) -> Any:
    """The same values, as every other element of a wider array."""
    return np.repeat(array, 2, axis=-1)[..., ::2]


def as_tensor(array: Any) -> Any:
    """A torch tensor on the same memory."""
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


@dataclass(frozen=True)
class Form:
    name: str
    type_name: str = "float32"
    arrange: Callable[[Any], Any] = np.ascontiguousarray

    def __call__(self, array: Any) -> Any:
        return self.arrange(array.astype(self.dtype, copy=False))

    def tensor(self, array: Any) -> Any:
        return as_tensor(self(array))

    @property
    def dtype(self) -> Any:
        if self.type_name == "bfloat16":
            import ml_dtypes

            return ml_dtypes.bfloat16
        return np.dtype(self.type_name)

    @property
    def is_narrow(self) -> bool:
        return self.type_name.endswith("16")

    @property
    def wide(self) -> Any:
        return np.float32 if self.is_narrow else self.dtype

    def widening(self, operator: Callable[..., Any], *arrays: Any) -> Callable[[], Any]:
        """A call of a torch operator that lacks narrow types, as its users would make it."""
        tensors = [self.tensor(array) for array in arrays]
        if not self.is_narrow:
            return lambda: operator(*tensors)
        return lambda: operator(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)

    def check(self, ours: Any, theirs: Any) -> None:
        """Peers round each step to a narrow type, so its error is that of the largest value."""
        ours, theirs = np.asarray(ours, self.wide), np.asarray(theirs, self.wide)
        error = {"float16": 2**-8, "bfloat16": 2**-5}.get(self.type_name, 1e-4)
        worst = np.abs(ours - theirs.reshape(ours.shape)).max(initial=0)
        np.testing.assert_array_less(worst, error * np.abs(theirs).max(initial=1))


PLAIN = Form("float32")
CHANNELS_LAST = Form("channels-last", arrange=channels_last)
FLOAT64 = Form("float64", "float64")
STRIDED = Form("strided", arrange=spaced_out)
FORMS = (Form("float16", "float16"), Form("bfloat16", "bfloat16"), FLOAT64, STRIDED)

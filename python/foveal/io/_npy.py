"""NumPy's arrays: [P, F], organised [H, W, F], or records."""

import math
from pathlib import Path
from tokenize import TokenError

import numpy as np

from foveal.io._fields import Array, Field, check_not_transposed, position_first, quoted


def read_npy(path: Path, columns: int | None) -> list[Array]:
    try:
        # Mapping it checks the length before any memory is taken.
        with np.errstate(over="ignore"):
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (OverflowError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise ValueError(
            f"it is truncated, or not a .npy file of numbers: {quoted(str(error))}"
        ) from error
    if array.dtype.names:
        fields = [
            Field(name, array[name].reshape(array.size, math.prod(array.dtype[name].shape)))
            for name in array.dtype.names
            if array[name].dtype.kind in "fiub"
        ]
        return position_first(fields)
    if array.ndim not in (2, 3) or array.shape[-1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it must hold numbers [P, F] or [H, W, F] with x, y and z first, got {array.dtype} "
            f"{list(array.shape)}"
        )
    if columns is None:
        check_not_transposed(array.shape)
    return [array.reshape(-1, array.shape[-1])]

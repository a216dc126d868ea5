"""Arguments of the operators that turn 8-bit images into a network's input."""

from numbers import Real
from typing import Any

import numpy as np

from foveal._types import Array


def type_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    if isinstance(dtype, type | np.dtype):
        return str(np.dtype(dtype).name)
    return str(dtype).rpartition(".")[2]  # Such as torch.float16.


def check_mode(operator_name: str, name: str, image: Any) -> None:
    """As arrays, Pillow's palette and CMYK images would pass for grey and RGBA."""
    mode = getattr(image, "mode", None)
    if isinstance(mode, str) and mode not in ("L", "RGB", "RGBA", "RGBX"):
        raise ValueError(
            f"{operator_name}: {name} must be RGB or grey, got mode {mode}: use .convert('RGB')"
        )


def checked_images(operator_name: str, images: Array) -> Array:
    """One array, or a tuple of them."""
    given = tuple(images) if isinstance(images, list) else images
    for image in given if isinstance(given, tuple) else (given,):
        check_mode(operator_name, "images", image)
    return given


def per_channel(value: Any) -> Any:
    """A single number, three times."""
    return (value,) * 3 if isinstance(value, Real) else value

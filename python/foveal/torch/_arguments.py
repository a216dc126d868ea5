"""Argument checks. Their exceptions derive from both foveal's types and torchvision's."""

import operator
from typing import Any

import torch
from torch import Tensor


class ArgumentValueError(ValueError, RuntimeError):
    """A bad value or shape. torch's operators raise RuntimeError."""


class ArgumentTypeError(TypeError, RuntimeError):
    """A bad type. torch's operators raise RuntimeError."""


class RoisError(ArgumentValueError, AssertionError):
    """Boxes of the wrong shape for pooling, which torchvision checks with assertions."""


def check_tensor(caller: str, name: str, value: Any, rank: int | None = None) -> None:
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{caller}: {name} must be a tensor, got {type(value).__name__}")
    if rank is not None and value.dim() != rank:
        raise ArgumentValueError(
            f"{caller}: {name} must have {rank} axes, got shape {list(value.shape)}"
        )


def check_floats(caller: str, name: str, value: Any, rank: int | None = None) -> None:
    check_tensor(caller, name, value, rank)
    if not value.is_floating_point():
        raise ArgumentTypeError(f"{caller}: {name} must hold floats, got {value.dtype}")


def real(caller: str, name: str, value: Any) -> float:
    if isinstance(value, (float, torch.SymFloat)):
        return value
    if not isinstance(value, int) and not hasattr(value, "__float__"):
        raise ArgumentTypeError(f"{caller}: {name} must be a number, got {value!r}")
    return float(value)


def integer(caller: str, name: str, value: Any) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{caller}: {name} must be an integer, got {value!r}") from None


def integers(caller: str, name: str, value: Any, count: int, minimum: int) -> list[int]:
    """One integer per axis, from a sequence of `count` or from a single number."""
    if type(value) is int and value >= minimum:
        return [value] * count
    is_sequence = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    numbers = [integer(caller, name, item) for item in (value if is_sequence else [value] * count)]
    if len(numbers) != count:
        raise ArgumentValueError(f"{caller}: {name} must be one integer or {count}, got {value!r}")
    if any(number < minimum for number in numbers):
        raise ArgumentValueError(f"{caller}: {name} must be at least {minimum}, got {value!r}")
    return numbers

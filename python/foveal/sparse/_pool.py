from typing import Any, Literal

from foveal import _core
from foveal._types import ArrayT
from foveal.sparse._rulebook import Rulebook, on_output_sites
from foveal.sparse._tensor import Tensor

__all__ = ["avg_pool", "avg_pool_backward", "max_pool", "max_pool_backward"]


def max_pool(
    x: Tensor[ArrayT], rulebook: Rulebook, *, out: ArrayT | None = None, backend: str | None = None
) -> Tensor[ArrayT]:
    """The largest stored value of each window, channel by channel. NaN propagates.

    An empty cell does not count as zero, so a window of negative values has a negative maximum.

    Args:
        x: Has the rulebook's input sites.
        out: An array for the result's values, [outputs, C].
    """
    return on_output_sites(_core.sparse_max_pool(x, rulebook, out, backend), rulebook)


def max_pool_backward(
    grad: ArrayT,
    x: Tensor[Any],
    y: Tensor[Any],
    rulebook: Rulebook,
    *,
    ties: Literal["all", "first"] = "all",
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `max_pool` for the values of `x`, [inputs, C].

    Args:
        grad: The gradient of the values of `y`, [outputs, C].
        y: The result of `max_pool(x, rulebook)`.
        ties: "all" gives every input that equals the maximum the whole gradient, as Paddle does.
            "first" gives it only to the one at the lowest tap, as dense pooling does.
        out: An array for the result. It is overwritten, not accumulated into.
    """
    return _core.sparse_max_pool_backward(grad, x, y, rulebook, ties, out, backend)


def avg_pool(
    x: Tensor[ArrayT], rulebook: Rulebook, *, out: ArrayT | None = None, backend: str | None = None
) -> Tensor[ArrayT]:
    """The mean of each window's stored values. Empty cells do not count in the divisor.

    Args:
        x: Has the rulebook's input sites.
        out: An array for the result's values, [outputs, C].
    """
    return on_output_sites(_core.sparse_avg_pool(x, rulebook, out, backend), rulebook)


def avg_pool_backward(
    grad: ArrayT, rulebook: Rulebook, *, out: ArrayT | None = None, backend: str | None = None
) -> ArrayT:
    """The gradient of `avg_pool` for its input's values, [inputs, C].

    Args:
        grad: The gradient of the output's values, [outputs, C].
        out: An array for the result. It is overwritten, not accumulated into.
    """
    return _core.sparse_avg_pool_backward(grad, rulebook, out, backend)

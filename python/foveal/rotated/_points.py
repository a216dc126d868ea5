from typing import Any, overload

from foveal import _core
from foveal._boxes import _like
from foveal._ragged import Ragged
from foveal._types import Array, ArrayT

__all__ = ["corners", "from_points"]


def corners(boxes: ArrayT, *, out: Array | None = None, backend: str | None = None) -> ArrayT:
    """The corners of rotated boxes.

    Args:
        boxes: Floats or integers [..., 5], or a Ragged of them.

    Returns:
        [..., 4, 2] as (x, y), of the boxes' type, or float64 for integers. At an angle of 0 they
        are the top left, top right, bottom right and bottom left. A non-finite box gives NaN.
    """
    return _like(boxes, _core.rotated_corners(boxes, out, backend))


@overload
def from_points(
    points: Ragged[ArrayT], *, out: ArrayT | None = None, backend: str | None = None
) -> ArrayT: ...
@overload
def from_points(
    points: ArrayT, *, out: ArrayT | None = None, backend: str | None = None
) -> ArrayT: ...
def from_points(points: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The rotated box of least area around each set of points.

    Args:
        points: Floats or integers [..., P, 2] as (x, y), or a Ragged [R, 2] of N sets.

    Returns:
        [..., 5] or [N, 5], of the points' type, or float64 for integers. A box has w >= h, and an
        angle from -pi/2 to pi/2. No points give zeros, and a set with a non-finite one NaN.
    """
    return _core.rotated_from_points(points, out, backend)

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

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


def _is_contour(points: Any) -> bool:
    """OpenCV gives a set of points as [P, 1, 2]."""
    return isinstance(points, np.ndarray) and points.shape[1:] == (1, 2)


def _as_sets(points: Any) -> Any:
    """Joins a list with one array per set into a Ragged."""
    if _is_contour(points) and len(points) > 1:
        raise ValueError(
            f"rotated.from_points: points of shape {list(points.shape)} are sets of one point. "
            "For OpenCV's contour, pass contour[:, 0] or a list of contours"
        )
    if not isinstance(points, list | tuple):
        return points
    if not all(_is_contour(each) or getattr(each, "ndim", 0) == 2 for each in points):
        return points
    sets = [each[:, 0] if _is_contour(each) else each for each in points]
    try:
        return Ragged.from_list(sets) if sets else np.empty((0, 0, 2))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"rotated.from_points: points: {str(error).removeprefix('Ragged: ')}") from None


@overload
def from_points(
    points: Ragged[ArrayT] | Sequence[ArrayT],
    *,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT: ...
@overload
def from_points(
    points: ArrayT, *, out: ArrayT | None = None, backend: str | None = None
) -> ArrayT: ...
def from_points(points: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The rotated box of least area around each set of points.

    Args:
        points: Floats or integers [..., P, 2] as (x, y), or N sets: a Ragged [R, 2], or a list of
            arrays [P, 2] or of OpenCV's contours.

    Returns:
        [..., 5] or [N, 5], of the points' type, or float64 for integers. A box has w >= h, and an
        angle from -pi/2 to pi/2. No points give zeros, and a set with a non-finite one NaN.
    """
    return _core.rotated_from_points(_as_sets(points), out, backend)

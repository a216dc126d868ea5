"""The points that lie in 3D boxes, and the pooling of their features."""

from numbers import Integral
from typing import Any, Literal

from foveal import _core
from foveal._boxes import _like
from foveal._ragged import Ragged, trusted_ragged, values_like
from foveal._types import Array, ArrayT, Sizes

__all__ = [
    "points_in_boxes",
    "points_in_boxes_all",
    "roi_aware_pool",
    "roi_aware_pool_backward",
    "roi_point_pool",
    "roi_point_pool_backward",
]

PoolMode = Literal["max", "avg"]


def _plain(operator: str, out: Array, like: Array) -> Array:
    """The extension would expect a ragged `out` to have the offsets of `boxes`."""
    return values_like(operator, "out", out, like.offsets) if isinstance(like, Ragged) else out


def _grid(output_size: Any) -> Any:
    return [output_size] * 3 if isinstance(output_size, Integral) else output_size


def points_in_boxes(
    points: ArrayT, boxes: Array, *, out: Array | None = None, backend: str | None = None
) -> ArrayT:
    """For each point, the first box that holds it, or -1.

    A box holds its top and bottom faces, and not its sides. A box that is not finite holds nothing,
    and nothing holds a point that is not finite.

    Args:
        points: Floats or integers, with x, y and z in the first three columns: one cloud [P, D], a
            batch [B, P, D], or a Ragged.
        boxes: [M, 7], [B, M, 7] or a Ragged, with an item for each cloud.

    Returns:
        int64 [P], [B, P] or a Ragged: indices within each cloud's boxes.
    """
    out = _plain("boxes3d.points_in_boxes", out, points)
    return _like(points, _core.boxes3d_points_in_boxes(points, boxes, out, backend))


def points_in_boxes_all(
    points: Ragged[ArrayT] | ArrayT, boxes: Array, *, backend: str | None = None
) -> Ragged[ArrayT]:
    """Every box that holds each point. The arguments are as in `points_in_boxes`.

    Returns:
        A Ragged with one item per point, cloud after cloud: rising int64 indices within that
        cloud's boxes.
    """
    found: tuple[Any, Any] = _core.boxes3d_points_in_boxes_all(points, boxes, backend)
    return trusted_ragged(*found)


def roi_aware_pool(
    values: ArrayT,
    points: Array,
    boxes: Array,
    output_size: Sizes,
    *,
    mode: PoolMode = "max",
    max_points: int | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Part-A2's pooling: cuts each box into voxels, and reduces the values of the points in each.

    Args:
        values: Floats with a row of C for each point.
        points: As in `points_in_boxes`, as are `boxes`.
        output_size: Voxels per box: one number, or (X, Y, Z) along the box's own axes.
        mode: "max", which propagates NaN, or "avg". An empty voxel is zero.
        max_points: A voxel ignores its later points.

    Returns:
        [M, X, Y, Z, C], or [B, M, X, Y, Z, C], and a Ragged if `boxes` are one.
    """
    options = (_grid(output_size), mode, max_points)
    pooled = _core.boxes3d_roi_aware_pool(values, points, boxes, *options, out, backend)
    result: ArrayT = _like(boxes, pooled)
    return result


def roi_aware_pool_backward(
    grad: Array,
    values: ArrayT,
    points: Array,
    boxes: Array,
    output_size: Sizes,
    *,
    mode: PoolMode = "max",
    max_points: int | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `roi_aware_pool` for `values`. A maximum's goes to its first point."""
    out = _plain("boxes3d.roi_aware_pool_backward", out, values)
    arguments = (grad, values, points, boxes, _grid(output_size), mode, max_points)
    return _like(values, _core.boxes3d_roi_aware_pool_backward(*arguments, out, backend))


def roi_point_pool(
    values: ArrayT,
    points: Array,
    boxes: Array,
    count: int,
    *,
    out: tuple[Array, Array] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """PointRCNN's pooling: the values of the first `count` points in each box.

    A box with fewer points repeats them in turn, and an empty one gives zeros.

    Args:
        values: Floats with a row of C for each point. To pool coordinates too, put them here.
        points: As in `points_in_boxes`, as are `boxes`.

    Returns:
        The values [M, count, C], and int64 [M]: how many points each box holds. They start with B
        if `boxes` do, and are Raggeds if those are one.
    """
    found: tuple[Any, Any] = _core.boxes3d_roi_point_pool(
        values, points, boxes, count, out, backend
    )
    return _like(boxes, found[0]), _like(boxes, found[1])


def roi_point_pool_backward(
    grad: Array,
    values: ArrayT,
    points: Array,
    boxes: Array,
    count: int,
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `roi_point_pool` for `values`, of which only the shape and type are used."""
    out = _plain("boxes3d.roi_point_pool_backward", out, values)
    found = _core.boxes3d_roi_point_pool_backward(grad, values, points, boxes, count, out, backend)
    return _like(values, found)

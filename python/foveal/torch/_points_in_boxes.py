from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.boxes3d._points import PoolMode
from foveal.torch._arguments import check_floats, integer, integers
from foveal.torch._bridge import Allocator, as_array, empty, new_result
from foveal.torch._operator import fx_leaf, operator
from foveal.torch._point_features import blank, new_gradient
from foveal.torch._point_search import _check_clouds, _clouds, _count

__all__ = ["points_in_boxes", "points_in_boxes_mask", "roi_aware_pool", "roi_point_pool"]


def _new_first_boxes(points: Tensor, *_: Any) -> Tensor:
    return points.new_empty(points.shape[:-1], dtype=torch.int64)


@operator("boxes3d_points_in_boxes")
def _first_boxes(
    points: Tensor, boxes: Tensor, lengths: Tensor | None, box_lengths: Tensor | None
) -> Tensor:
    first = _new_first_boxes(points)
    scene = _clouds(points, lengths), _clouds(boxes, box_lengths)
    fv.boxes3d.points_in_boxes(*scene, out=as_array(first))
    return first


def _new_mask(points: Tensor, boxes: Tensor) -> Tensor:
    return points.new_empty((*points.shape[:-1], boxes.shape[-2]), dtype=torch.bool)


@operator("boxes3d_points_in_boxes_mask")
def _mask(points: Tensor, boxes: Tensor) -> Tensor:
    holders = fv.boxes3d.points_in_boxes_all(as_array(points), as_array(boxes))
    mask = _new_mask(points, boxes)
    rows = as_array(mask.view(torch.uint8)).reshape(len(holders), boxes.shape[-2])
    rows[...] = 0
    rows[np.arange(len(holders)).repeat(holders.lengths), np.from_dlpack(holders.values)] = 1
    return mask


_first_boxes.register_fake(_new_first_boxes)
_mask.register_fake(_new_mask)


def _new_voxels(
    new: Allocator, values: Tensor, _points: Tensor, boxes: Tensor, *options: Any
) -> Tensor:
    _lengths, _box_lengths, bins, *_ = options
    return new(values, (*boxes.shape[:-1], *bins, values.shape[-1]))


@operator("boxes3d_roi_aware_pool", _new_voxels)
def _roi_aware_pool(
    out: Tensor,
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    box_lengths: Tensor | None,
    bins: Sequence[int],
    mode: str,
    max_points: int | None,
) -> None:
    scene = _clouds(points, lengths), _clouds(boxes, box_lengths)
    options: dict[str, Any] = {"mode": mode, "max_points": max_points, "out": as_array(out)}
    fv.boxes3d.roi_aware_pool(as_array(values), *scene, bins, **options)


@operator("boxes3d_roi_aware_pool_backward", new_gradient)
def _roi_aware_pool_backward(
    out: Tensor,
    grad: Tensor,
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    box_lengths: Tensor | None,
    bins: Sequence[int],
    mode: str,
    max_points: int | None,
) -> None:
    scene = _clouds(points, lengths), _clouds(boxes, box_lengths)
    options: dict[str, Any] = {"mode": mode, "max_points": max_points, "out": as_array(out)}
    fv.boxes3d.roi_aware_pool_backward(as_array(grad), as_array(values), *scene, bins, **options)


def _save_voxel_pooling(values: Tensor, *arguments: Any) -> tuple[list[Any], list[Any]]:
    *scene, bins, mode, max_points = arguments
    saved = values if mode == "max" else blank(values, values.shape)
    return [saved, *scene], [bins, mode, max_points]


_roi_aware_pool.register_gradient(_roi_aware_pool_backward, save=_save_voxel_pooling)


def _new_samples(
    new: Allocator, values: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    counts = boxes.new_empty(boxes.shape[:-1], dtype=torch.int64)
    return new(values, (*counts.shape, count, values.shape[-1])), counts


@operator("boxes3d_roi_point_pool")
def _roi_point_pool(
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    box_lengths: Tensor | None,
    count: int,
) -> tuple[Tensor, Tensor]:
    pooled, counts = _new_samples(new_result, values, boxes, count)
    scene = _clouds(points, lengths), _clouds(boxes, box_lengths)
    out = as_array(pooled), as_array(counts)
    fv.boxes3d.roi_point_pool(as_array(values), *scene, count, out=out)
    return pooled, counts


@operator("boxes3d_roi_point_pool_backward", new_gradient)
def _roi_point_pool_backward(
    out: Tensor,
    grad: Tensor,
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    box_lengths: Tensor | None,
    count: int,
) -> None:
    arrays = as_array(grad), as_array(values), _clouds(points, lengths), _clouds(boxes, box_lengths)
    fv.boxes3d.roi_point_pool_backward(*arrays, count, out=as_array(out))


_roi_point_pool.register_fake(
    lambda values, _points, boxes, *rest: _new_samples(empty, values, boxes, rest[-1])
)
_roi_point_pool.register_gradient(
    _roi_point_pool_backward,
    save=lambda values, *rest: ([blank(values, values.shape), *rest[:-1]], rest[-1:]),
)


def _checked_scene(
    caller: str, points: Tensor, boxes: Tensor, lengths: Tensor | None, box_lengths: Tensor | None
) -> tuple[Any, ...]:
    _check_clouds(caller, "points", points, lengths)
    _check_clouds(caller, "boxes", boxes, box_lengths)
    return points.detach(), boxes.detach(), lengths, box_lengths


def _check_values(caller: str, values: Tensor) -> None:
    check_floats(caller, "values", values)
    _check_clouds(caller, "values", values, None)


@fx_leaf
def points_in_boxes(
    points: Tensor,
    boxes: Tensor,
    *,
    lengths: Tensor | None = None,
    box_lengths: Tensor | None = None,
) -> Tensor:
    """`foveal.boxes3d.points_in_boxes`: for each point, the first box that holds it, or -1.

    Args:
        points: [P, D] or [B, P, D], with x, y and z first, or with `lengths`, B clouds one after
            the other.
        boxes: (x, y, z, dx, dy, dz, yaw) about the centre: [M, 7] or [B, M, 7], or with
            `box_lengths`, those of B clouds one after the other.

    Returns:
        int64 [P] or [B, P]: indices within each cloud's boxes.
    """
    return _first_boxes(*_checked_scene("points_in_boxes", points, boxes, lengths, box_lengths))


@fx_leaf
def points_in_boxes_mask(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether each box holds each point, as bool [P, M] or [B, P, M]. See `points_in_boxes`."""
    return _mask(*_checked_scene("points_in_boxes_mask", points, boxes, None, None)[:2])


@fx_leaf
def roi_aware_pool(
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    output_size: Sizes,
    *,
    mode: PoolMode = "max",
    max_points: int | None = None,
    lengths: Tensor | None = None,
    box_lengths: Tensor | None = None,
) -> Tensor:
    """`foveal.boxes3d.roi_aware_pool`: the "max" or "avg" of `values` in each voxel of each box.

    Args:
        values: Floats with a row of C for each point. They alone get a gradient.
        points: As in `points_in_boxes`, as are `boxes` and the lengths.
        output_size: Voxels per box: one number, or (X, Y, Z).
        max_points: A voxel ignores its later points.

    Returns:
        [M, X, Y, Z, C] or [B, M, X, Y, Z, C], with zeros in empty voxels.
    """
    name = "roi_aware_pool"
    _check_values(name, values)
    scene = _checked_scene(name, points, boxes, lengths, box_lengths)
    bins = integers(name, "output_size", output_size, 3, minimum=1)
    cap = None if max_points is None else integer(name, "max_points", max_points)
    return _roi_aware_pool(values, *scene, bins, mode, cap)


@fx_leaf
def roi_point_pool(
    values: Tensor,
    points: Tensor,
    boxes: Tensor,
    count: int,
    *,
    lengths: Tensor | None = None,
    box_lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`foveal.boxes3d.roi_point_pool`: the `values` of the first `count` points in each box.

    A box with fewer points repeats them in turn, and an empty one gives zeros. The other arguments
    are as in `roi_aware_pool`.

    Returns:
        The values [M, count, C], and int64 [M]: how many points each box holds. Both start with B
        if `boxes` do.
    """
    name = "roi_point_pool"
    _check_values(name, values)
    scene = _checked_scene(name, points, boxes, lengths, box_lengths)
    pooled, counts = _roi_point_pool(values, *scene, _count(name, "count", count))
    return pooled, counts

"""Grouping and interpolation of points' features, and the points in 3D boxes."""

from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._bridge import as_array, execution_context, new_result
from foveal.torch._mmcv._registry import call, wrapper
from foveal.torch._point_features import blank, group_points, interpolate_points
from foveal.torch._point_search import _clouds
from foveal.torch._points_in_boxes import (
    points_in_boxes,
    points_in_boxes_mask,
    roi_aware_pool,
    roi_point_pool,
)


class _StackedGrouping(torch.autograd.Function):
    """`group_points` into [M, C, K]. To transpose its result would take ten times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, indices: Tensor, lengths: Tensor, others: Tensor) -> Tensor:
        ctx.save_for_backward(indices, lengths, others)
        ctx.shape = x.shape
        out = new_result(x, (len(indices), x.shape[1], indices.shape[1]))
        with execution_context(x):
            fv.points.group(_clouds(x, lengths), _clouds(indices, others), out=as_array(out.mT))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        indices, lengths, others = ctx.saved_tensors
        out = new_result(grad, ctx.shape)
        clouds = _clouds(blank(grad, ctx.shape), lengths), _clouds(indices, others)
        call(fv.points.group_backward, grad.mT, *clouds, out=out)
        return out, None, None, None


@wrapper("group_points", "grouping_operation")
def _grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    if features_batch_cnt is None or indices_batch_cnt is None:
        return group_points(features, indices, channels_first=True)
    # An index past its cloud gives zeros. PV-RCNN asks even an empty cloud for its point 0.
    limits = features_batch_cnt.repeat_interleave(indices_batch_cnt)[:, None]
    inside = indices.where(indices < limits, -1)
    return _StackedGrouping.apply(features, inside, features_batch_cnt, indices_batch_cnt)


@wrapper("gather_points", "gather_points")
def _gather_points(features: Tensor, indices: Tensor) -> Tensor:
    return group_points(features, indices, channels_first=True)


@wrapper("three_interpolate", "three_interpolate")
def _three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    return interpolate_points(features, indices, weight.detach(), channels_first=True)


def _centred(boxes: Tensor) -> Tensor:
    """In these operators, mmcv's z is that of a box's bottom face."""
    centred = boxes.detach().clone()
    centred[..., 2] += centred[..., 5] / 2
    return centred


@wrapper("points_in_boxes", "points_in_boxes_part")
def _points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return points_in_boxes(points, _centred(boxes)).int()


@wrapper("points_in_boxes", "points_in_boxes_all")
@wrapper("points_in_boxes", "points_in_boxes_cpu")
def _points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return points_in_boxes_mask(points, _centred(boxes)).int()


@wrapper("roiaware_pool3d", "RoIAwarePool3d.forward")
def _roi_aware_pool(layer: Any, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
    """mmcv spends one of a voxel's places on its count."""
    return roi_aware_pool(
        pts_feature,
        pts,
        _centred(rois),
        layer.out_size,
        mode="avg" if layer.mode else "max",
        max_points=layer.max_pts_per_voxel - 1,
    )


@wrapper("roipoint_pool3d", "RoIPointPool3d.forward")
def _roi_point_pool(
    layer: Any, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    values = torch.cat([points.to(point_features.dtype), point_features], dim=-1)
    pooled, counts = roi_point_pool(values, points, _centred(boxes3d), layer.num_sampled_points)
    return pooled, (counts == 0).int()

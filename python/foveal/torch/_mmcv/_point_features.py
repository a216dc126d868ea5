"""Grouping and interpolation of points' features, and the points in 3D boxes."""

from typing import Any

import torch
from torch import Tensor

from foveal.torch._mmcv._registry import wrapper
from foveal.torch._point_features import group_points, interpolate_points
from foveal.torch._points_in_boxes import (
    points_in_boxes,
    points_in_boxes_mask,
    roi_aware_pool,
    roi_point_pool,
)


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
    grouped = group_points(
        features, inside, lengths=features_batch_cnt, index_lengths=indices_batch_cnt
    )
    return grouped.mT.contiguous()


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

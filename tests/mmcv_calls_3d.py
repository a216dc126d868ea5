"""The part of `mmcv_calls` for rotated boxes, voxels and points."""

from functools import partial
from itertools import product

import torch

from torch_inputs import with_gradients

NAN = float("nan")


def rotated_boxes(count):
    return torch.rand(count, 5) * torch.tensor([12, 12, 6, 6, 9]) + torch.tensor([0, 0, 2, 2, -4])


def box_iou_rotated(ops, **options):
    a, b = rotated_boxes(20), rotated_boxes(20)
    a[0, 2], a[1, 3], a[2, 2:4] = 0, -3, -5
    return [ops.box_iou_rotated(*pair, **options) for pair in ((a, b), (a[:0], b[:0]))]


def nms_rotated(ops, threshold, labelled=False, **options):
    boxes = rotated_boxes(200)
    boxes[0, 0], boxes[1, 2] = NAN, 0
    labels = torch.arange(200) % 3 if labelled else None
    return ops.nms_rotated(boxes, torch.rand(200), threshold, labels, **options)


def nms_rotated_at_the_threshold(ops):
    boxes = torch.tensor([[0.0, 0, 4, 4, 0], [0, 0, 4, 2, 0]])
    return ops.nms_rotated(boxes, torch.tensor([0.2, 0.9]), 0.5)


def roi_align_rotated(ops, **options):
    rois = torch.cat([torch.arange(12)[:, None] % 2, 4 * rotated_boxes(12)], 1)
    rois[:3, 3], rois[2:5, 4] = 1, 2  # Less than a pixel.
    x = torch.randn(2, 3, 10, 12, requires_grad=True)
    return with_gradients(ops.RoIAlignRotated((3, 2), 0.25, **options)(x, rois), [x])


def voxelization(ops, max_points, max_voxels, size=(0.5, 0.4, 1), count=3000):
    points = torch.randn(count, 5).mul(2).round(decimals=1)  # Many lie on a voxel's face.
    points[:1, 1] = NAN
    found = ops.voxelization(points, size, [-3, -2, -1, 3, 2, 3], max_points, max_voxels)
    return found if isinstance(found, tuple) else [found]


def points_in_boxes_cpu(ops):
    """Upright boxes on a lattice of points, which tells which faces count, and turned ones."""
    points = torch.randint(-4, 5, (2, 500, 3)) / 2
    boxes = torch.cat([torch.randint(-1, 2, (2, 8, 3)), torch.randint(1, 4, (2, 8, 3))], -1)
    yaws = torch.randn(2, 8, 1) * (torch.arange(8)[:, None] % 2)
    return [ops.points_in_boxes_cpu(points, torch.cat([boxes, yaws], -1))]


def calls():
    for mode, aligned, clockwise in product(("iou", "iof"), (False, True), (False, True)):
        yield partial(box_iou_rotated, mode=mode, aligned=aligned, clockwise=clockwise)
    for threshold, clockwise in product((0, 0.01, 0.4, 2), (False, True)):
        yield partial(nms_rotated, threshold=threshold, clockwise=clockwise)
    yield partial(nms_rotated, threshold=0.3, labelled=True)
    yield partial(nms_rotated_at_the_threshold)
    for ratio, aligned, clockwise in product((0, 2), (False, True), (False, True)):
        yield partial(roi_align_rotated, sampling_ratio=ratio, aligned=aligned, clockwise=clockwise)
    for max_points, max_voxels in ((3, 9000), (3, 50), (40, 0), (-1, -1)):
        yield partial(voxelization, max_points=max_points, max_voxels=max_voxels)
        yield partial(voxelization, max_points=max_points, max_voxels=max_voxels, count=0)
    for max_points in (2, -1):  # The range is 2.5 voxels long, in float32 alone.
        yield partial(voxelization, max_points=max_points, max_voxels=99, size=(1, 1.6, 1.6))
    yield partial(points_in_boxes_cpu)

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, threads
from workload import Call, Peer, Row

NMS_IOU = 0.1


def clustered(count: int, extent: float, seed: int = 0) -> Floats:
    """Ten jittered boxes per object, in any order."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform([0, 0, 30, 15, -3], [extent, extent, 90, 45, 3], (count // 10, 5))
    boxes = objects.repeat(10, 0) + rng.normal(0, [3, 3, 3, 2, 0.1], (count, 5))
    return rng.permutation(boxes).astype(np.float32)


def in_degrees(boxes: Floats, sign: int = 1) -> Any:
    """float64, as powerboxes needs."""
    return boxes * [1, 1, 1, 1, sign * 180 / np.pi]


def assert_mostly_close(ours: Any, theirs: Any) -> None:
    """The peers get a few pairs in a million wrong."""
    assert np.mean(np.abs(ours - theirs) > 1e-4) < 1e-4


def iou_row(name: str, extent: float) -> Row:
    def boxes() -> list[Floats]:
        return [clustered(1000, extent, seed) for seed in (0, 1)]

    def with_powerboxes() -> Call:
        import powerboxes

        parallel = powerboxes.parallel_rotated_iou_distance
        distance = powerboxes.rotated_iou_distance if threads() == 1 else parallel
        return partial(distance, *map(in_degrees, boxes()))

    def with_torchvision() -> Call:
        import torch
        import torchvision

        tensors = (torch.from_numpy(in_degrees(each, -1)).float() for each in boxes())
        return partial(torchvision.ops.box_iou, *tensors, fmt="cxcywhr")

    return Row(
        f"rotated.iou, 1,000 x 1,000, {name}",
        lambda: partial(fv.rotated.iou, *boxes()),
        [
            Peer("powerboxes", with_powerboxes, lambda distances: 1 - distances),
            Peer("torchvision", with_torchvision),
        ],
        written_bytes=lambda: 4 * 1000 * 1000,
        check=assert_mostly_close,
    )


def nms_row(count: int) -> Row:
    def scene() -> tuple[Floats, Floats]:
        scores = (np.random.default_rng(0).permutation(count) + 1) / (count + 1)
        return clustered(count, 45 * count**0.5), scores.astype(np.float32)

    def with_powerboxes(convert: Callable[[Any], Any]) -> Call:
        import powerboxes

        boxes, scores = scene()
        arrays = convert(in_degrees(boxes)), scores.astype(np.float64)
        return partial(powerboxes.rtree_rotated_nms, *arrays, NMS_IOU, 0.0)

    def with_opencv() -> Call:
        import cv2

        boxes, scores = scene()
        rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in in_degrees(boxes).tolist()]
        return partial(cv2.dnn.NMSBoxesRotated, rectangles, scores, 0.0, NMS_IOU)

    peers = [Peer("powerboxes", partial(with_powerboxes, np.float32))]
    if count <= 2000:  # It is quadratic. It also drops a box that lies inside another.
        peers.append(Peer("OpenCV", with_opencv))
    return Row(
        f"rotated.nms, {count:,} boxes",
        lambda: partial(fv.rotated.nms, *scene(), NMS_IOU),
        peers,
        read_bytes=lambda: 24 * count,
        check=np.testing.assert_array_equal,
    )


def rows() -> list[Row]:
    return [
        iou_row("under 1% overlap", 1200),
        iou_row("nearly all overlap", 20),
        nms_row(2000),
        nms_row(20000),
    ]

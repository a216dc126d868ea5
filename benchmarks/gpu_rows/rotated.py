from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torchvision

import foveal as fv
from gpu_rows.row import Row, put

their_iou = partial(torchvision.ops.box_iou, fmt="cxcywhr")


def scene(count: int, extent: float, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Ten jittered boxes per object, with foveal's angles and with torchvision's."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform([0, 0, 30, 15, -3], [extent, extent, 90, 45, 3], (count // 10, 5))
    boxes = objects.repeat(10, 0) + rng.normal(0, [3, 3, 3, 2, 0.1], (count, 5))
    in_degrees = boxes * [1, 1, 1, 1, -180 / np.pi]
    return put(boxes.astype(np.float32)), put(in_degrees.astype(np.float32))


def cluster_nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    """Greedy NMS as a fixed point of the IoU matrix, since torchvision 0.26 has no rotated NMS."""
    order = scores.argsort(descending=True)
    ranked = boxes[order]
    suppresses = (their_iou(ranked, ranked) > threshold).triu_(1).half()
    kept = suppresses.sum(0) == 0
    while not torch.equal(kept, after := kept.half() @ suppresses == 0):
        kept = after
    return order[kept]


def rows() -> Iterator[Row]:
    # torchvision gets a few in a million overlapping pairs wrong, so only the first row compares.
    for name, extent, tolerance in (("1% overlap", 1200, 1e-4), ("nearly all overlap", 20, 1)):
        (a, their_a), (b, their_b) = scene(1000, extent), scene(1000, extent, seed=1)
        ours, theirs = partial(fv.rotated.iou, a, b), partial(their_iou, their_a, their_b)
        title = f"rotated.iou, 1,000 x 1,000, {name}"
        yield Row(title, ours, "torchvision", theirs, moved_bytes=4_000_000, tolerance=tolerance)
    for count in (2000, 10000):
        boxes, their_boxes = scene(count, 30 * count**0.5)
        scores = put(np.random.default_rng(0).permutation(count).astype(np.float32))
        ours = partial(fv.rotated.nms, boxes, scores, 0.1)
        theirs = partial(cluster_nms, their_boxes, scores, 0.1)
        title = f"rotated.nms, {count:,} boxes"
        yield Row(title, ours, "torch on torchvision's IoU", theirs, tolerance=0)

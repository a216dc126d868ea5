from collections.abc import Iterator
from functools import partial
from math import log
from typing import Any

import torch
import torchvision
from torchvision.models.detection._utils import BoxCoder

import foveal as fv
from gpu_rows.row import Row


def random_boxes(count: int) -> Any:
    corners, sides = 800 * torch.rand(count, 2).cuda(), 8 + 200 * torch.rand(count, 2).cuda()
    return torch.cat([corners, corners + sides], 1)


def rows() -> Iterator[Row]:
    boxes, priors = random_boxes(10**6), random_boxes(10**6)
    low, high = boxes.new_zeros(4), boxes.new_full((4,), 799)
    ours, theirs = partial(fv.box_clip, boxes, (800, 800)), partial(torch.clamp, boxes, low, high)
    yield Row("box_clip, 1M boxes", ours, "torch.clamp", theirs, 2 * boxes.nbytes)

    ours, theirs = (
        partial(of.box_convert, boxes, "xyxy", "cxcywh") for of in (fv, torchvision.ops)
    )
    yield Row("box_convert, 1M boxes", ours, "torchvision", theirs, 2 * boxes.nbytes)

    coder, variances = BoxCoder((10, 10, 5, 5)), (0.1, 0.1, 0.2, 0.2)
    ours = partial(fv.box_encode, boxes, priors, variances=variances)
    theirs = partial(coder.encode_single, boxes, priors)
    yield Row("box_encode, 1M boxes", ours, "torchvision", theirs, 3 * boxes.nbytes)
    deltas = theirs()
    ours = partial(fv.box_decode, deltas, priors, variances=variances, max_log_scale=log(1000 / 16))
    theirs = partial(coder.decode_single, deltas, priors)
    yield Row("box_decode, 1M boxes", ours, "torchvision", theirs, 3 * boxes.nbytes)

    for count, others in ((4000, 4000), (50, 250_000), (250_000, 50)):
        pair = boxes[:count], priors[:others]
        ours, theirs = partial(fv.box_iou, *pair), partial(torchvision.ops.box_iou, *pair)
        moved = 4 * count * others + 16 * (count + others)
        yield Row(f"box_iou, {count:,} x {others:,}", ours, "torchvision", theirs, moved)

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from torch.nn import functional

import foveal as fv
from gpu_rows.row import Row, put
from inputs import has_data
from workloads import yolo, yolo_decode


def decode_rows() -> Iterator[Row]:
    logits, grid, stride, anchors = map(put, yolo_decode.head())
    x = logits.repeat(16, 1, 1)
    decode = yolo_decode.torch_call(x, grid, stride, anchors)
    ours = partial(fv.yolo_decode, x, grid, stride, anchors, offset=0.5, logits=True)
    yield Row("yolo_decode, 16 x 25200 x 85 logits", ours, "torch", decode, 2 * x.nbytes)


def box_row() -> Row:
    """About one row in seven passes the threshold."""
    images, side, stride, threshold = 16, 80, 8, 0.5
    logits = torch.randn(images, 3, 85, side, side, device="cuda")
    logits[:, :, 4] -= 1
    anchors, size = [[10, 13], [16, 30], [33, 23]], side * stride
    half_anchors = logits.new_tensor(anchors).view(3, 1, 1, 2) / 2
    cells = put(np.indices((side, side), np.float32).T)

    def with_torch() -> Any:
        t = logits.permute(0, 1, 3, 4, 2)
        confidence = t[..., 4:5].sigmoid()
        kept = confidence >= threshold
        center, reach = (t[..., :2].sigmoid() + cells) * stride, t[..., 2:4].exp() * half_anchors
        boxes = (
            torch.cat([(center - reach).clamp_(min=0), (center + reach).clamp_(max=size - 1)], -1)
            * kept
        )
        return boxes.flatten(1, 3), t[..., 5:].sigmoid().mul_(confidence * kept).flatten(1, 3)

    sizes = np.full((images, 2), size)
    ours = partial(fv.yolo_box, logits.flatten(1, 2), sizes, anchors, 80, threshold, stride)
    # Most memory sectors hold a kept cell, so the floor reads them all.
    return Row("yolo_box, 16 x 255 x 80 x 80", ours, "torch", with_torch, 2 * logits.nbytes)


def made_up_export() -> Any:
    """YOLOv8's [1, 84, 8400], in which ten cells see each of ten objects."""
    rng = np.random.default_rng(0)
    export = rng.uniform(0, 0.01, (84, 8400)).astype(np.float32)
    cells = rng.choice(8400, (10, 10), replace=False)
    export[:4, cells] = rng.uniform(60, 400, (4, 10, 1)) + rng.normal(0, 3, (4, 10, 10))
    export[rng.integers(4, 84, (10, 1)), cells] = rng.uniform(0.3, 0.9, (10, 10))
    return export[None]


def postprocess_row(images: int) -> Row:
    is_real = has_data(yolo.V8_HEADS)
    export = put(yolo.v8_export() if is_real else made_up_export()).repeat(images, 1, 1)
    preset = fv.yolo.preset("yolov8", iou_threshold=yolo.IOU)

    def with_torch() -> Any:
        scores, classes = export[:, 4:].max(1)
        image, cell = torch.nonzero(scores > yolo.SCORE, as_tuple=True)
        boxes = torchvision.ops.box_convert(export[image, :4, cell], "cxcywh", "xyxy")
        groups = image * 80 + classes[image, cell]
        kept = torchvision.ops.batched_nms(boxes, scores[image, cell], groups, yolo.IOU)
        return boxes[kept[image[kept] == 0]]

    def ours() -> Any:
        return fv.yolo.postprocess(export, preset)[0].boxes

    name = f"yolo.postprocess, {'YOLOv8' if is_real else 'made-up heads'} x {images}"
    return Row(name, ours, "torch", with_torch, export.nbytes)


def preprocess_row() -> Row:
    photos = torch.randint(256, (8, 1080, 1920, 3), dtype=torch.uint8, device="cuda")
    preset = fv.yolo.preset("yolov8")

    def with_torch() -> Any:
        planes = photos.permute(0, 3, 1, 2)
        small = functional.interpolate(planes.float(), (360, 640), None, "bilinear")
        return functional.pad(small, (0, 0, 140, 140), value=114).div_(255).contiguous()

    def ours() -> Any:
        return fv.yolo.preprocess(photos, preset)[0]

    moved = photos.nbytes // 3 + with_torch().nbytes
    return Row("yolo.preprocess, 8 x 1080p", ours, "torch", with_torch, moved, tolerance=1 / 255)


def rows() -> Iterator[Row]:
    yield from decode_rows()
    yield box_row()
    yield preprocess_row()
    yield from map(postprocess_row, (1, 16))

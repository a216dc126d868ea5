from collections.abc import Iterator
from functools import partial
from typing import Any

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


def postprocess_row(images: int) -> Row:
    export = put(yolo.v8_export()).repeat(images, 1, 1)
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

    return Row(f"yolo.postprocess, YOLOv8 x {images}", ours, "torch", with_torch, export.nbytes)


def preprocess_row() -> Row:
    photos = torch.randint(256, (8, 1080, 1920, 3), dtype=torch.uint8, device="cuda")
    preset, frames = fv.yolo.preset("yolov8"), list(photos)

    def with_torch() -> Any:
        planes = photos.permute(0, 3, 1, 2)
        small = functional.interpolate(planes.float(), (360, 640), None, "bilinear")
        return functional.pad(small, (0, 0, 140, 140), value=114).div_(255).contiguous()

    def ours() -> Any:
        return fv.yolo.preprocess(frames, preset)[0]

    moved = photos.nbytes // 3 + with_torch().nbytes
    return Row("yolo.preprocess, 8 x 1080p", ours, "torch", with_torch, moved, tolerance=1 / 255)


def rows() -> Iterator[Row]:
    yield from decode_rows()
    yield preprocess_row()
    if has_data(yolo.V8_HEADS):
        yield from map(postprocess_row, (1, 16))

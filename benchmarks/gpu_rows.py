"""The workloads of the CPU benchmarks on a GPU, each beside torchvision or the best torch idiom."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from torch.nn import functional

import foveal as fv
from inputs import has_data, noise
from workload import Call
from workloads import im2sequence, nms, roi_align, sparse, yolo, yolo_decode

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


@dataclass(frozen=True)
class Row:
    name: str
    ours: Call
    peer: str
    theirs: Call
    moved_bytes: int = 0
    flops: int = 0
    #: The largest difference from the peer's result, as a share of its largest magnitude.
    tolerance: float = 1e-4


def put(array: Any) -> Any:
    return torch.from_numpy(np.ascontiguousarray(array)).cuda()


def roi_align_rows() -> Iterator[Row]:
    for name, case in roi_align.CASES.items():
        x, grad, boxes = put(noise(*case.shape)), put(noise(*case.pooled)), put(case.boxes())
        forward = partial(torchvision.ops.roi_align, x, boxes, case.bins, **case.options())
        backward = partial(
            torch.ops.torchvision._roi_align_backward,
            *(grad, boxes, case.scale, case.bins, case.bins, *case.shape, case.ratio, True),
        )
        for layout, order in LAYOUTS.items():
            features, gradient = (array.contiguous(memory_format=order) for array in (x, grad))
            ours = partial(fv.roi_align, features, boxes, case.bins, **case.options())
            moved = case.touched_bytes() + grad.nbytes
            yield Row(f"roi_align {name}, {layout}", ours, "torchvision", forward, moved)
            ours = partial(fv.roi_align_backward, gradient, boxes, case.shape, **case.options())
            moved = x.nbytes + grad.nbytes
            yield Row(f"roi_align_backward {name}, {layout}", ours, "torchvision", backward, moved)


def nms_rows() -> Iterator[Row]:
    for count in (1000, 5000, 30000):
        scene = (*map(put, nms.clustered(count)), 0.5)
        ours, theirs = partial(fv.nms, *scene), partial(torchvision.ops.nms, *scene)
        yield Row(f"nms, {count:,} boxes", ours, "torchvision", theirs, tolerance=0)


def box_clip_rows() -> Iterator[Row]:
    boxes, low, high = put(900 * noise(10**6, 4)), put(np.zeros(4, "f")), put(np.full(4, 799, "f"))
    ours, theirs = partial(fv.box_clip, boxes, (800, 800)), partial(torch.clamp, boxes, low, high)
    yield Row("box_clip, 1M boxes", ours, "torch.clamp", theirs, 2 * boxes.nbytes)


def im2sequence_rows_of(name: str, case: im2sequence.Case) -> Iterator[Row]:
    x, grad = put(case.x()), put(case.grad())
    cut = im2sequence.by_views(case, x)
    columns = grad.view(case.shape[0], -1, case.sequences[1]).transpose(1, 2)
    fold = partial(functional.fold, columns, case.shape[2:], **case.options())
    forward = partial(fv.im2sequence, x, **case.options())
    backward = partial(fv.im2sequence_backward, grad, case.shape, **case.options())
    moved = x.nbytes + grad.nbytes
    yield Row(f"im2sequence, {name}", lambda: forward().values, "Tensor.unfold", cut, moved)
    yield Row(f"im2sequence_backward, {name}", backward, "torch fold", fold, moved)


def im2sequence_rows() -> Iterator[Row]:
    for name, case in im2sequence.CASES.items():
        yield from im2sequence_rows_of(name, case)


def yolo_decode_rows() -> Iterator[Row]:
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


def yolo_rows() -> Iterator[Row]:
    yield preprocess_row()
    if has_data(yolo.V8_HEADS):
        yield from map(postprocess_row, (1, 16))


def conv_rows(sites: Any, channels: int) -> Iterator[Row]:
    x = sites.with_values(put(noise(sites.nnz, channels)))
    weight, grad = put(sparse.weight(channels)), put(noise(sites.nnz, channels, seed=2))
    book = fv.sparse.rulebook(x, 3, padding=1, submanifold=True)
    rows_by_tap = (rows.long().split(book.counts.tolist()) for rows in book.pairs[1:])
    taps = list(zip(weight.flatten(0, 2), *rows_by_tap, strict=True))

    def forward() -> Any:
        out = torch.zeros_like(grad)
        for matrix, inputs, outputs in taps:
            out.index_add_(0, outputs, x.values[inputs] @ matrix)
        return out

    def backward() -> Any:
        dx, dweight = torch.zeros_like(grad), []
        for matrix, inputs, outputs in taps:
            rows = grad[outputs]
            dx.index_add_(0, inputs, rows @ matrix.T)
            dweight.append(x.values[inputs].T @ rows)
        return dx, torch.stack(dweight).view_as(weight)

    name, flops = f"sparse conv, {channels} channels", 2 * book.pairs.shape[1] * channels**2
    conv = partial(fv.sparse.conv, x, book, weight)
    gradients = partial(fv.sparse.conv_backward, grad, x, book, weight)
    yield Row(name, lambda: conv().values, "torch", forward, 2 * grad.nbytes, flops)
    yield Row(f"{name}, backward", lambda: gradients()[:2], "torch", backward, 0, 2 * flops)


def sparse_rows() -> Iterator[Row]:
    if not has_data(sparse.SWEEP):
        return
    points = put(sparse.sweep())
    sites = fv.sparse.voxelize(points, *sparse.GRID).tensor
    size, origin = (put(np.array(numbers[:3], np.float32)) for numbers in sparse.GRID)
    extents = put(np.array(sites.shape[:0:-1]))
    pitches = put(np.cumprod([1, *sites.shape[:1:-1]]))

    def voxelize() -> Any:
        cells = ((points[:, :3] - origin) / size).floor().long()
        inside = ((cells >= 0) & (cells < extents)).all(1)
        _, rows, counts = (cells[inside] * pitches).sum(1).unique(True, True, True)
        sums = points.new_zeros(len(counts), 4).index_add_(0, rows, points[inside])
        return sums / counts[:, None]

    def ours() -> Any:
        return fv.sparse.voxelize(points, *sparse.GRID).tensor.values

    yield Row("sparse voxelize", ours, "torch", voxelize, points.nbytes)
    steps = put(np.indices((3, 3, 3)).reshape(3, -1).T[:, None, ::-1] - 1)

    def neighbours() -> Any:
        cells = sites.coords[:, 1:].flip(1)
        keys, near = (cells * pitches).sum(1), cells + steps
        wanted = (near * pitches).sum(2)
        found = keys[torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)] == wanted
        return (found & ((near >= 0) & (near < extents)).all(2)).sum(1).int()

    build = partial(fv.sparse.rulebook, sites, 3, padding=1)
    name = "sparse rulebook, submanifold"
    yield Row(name, lambda: build(submanifold=True).counts, "torch", neighbours, tolerance=0)
    x, book = sites.with_values(put(noise(sites.nnz, 64))), build(stride=2)
    inputs, outputs = book.pairs[1:].long()

    def pool() -> Any:
        out = x.values.new_full((book.num_outputs, 64), -torch.inf)
        return out.scatter_reduce_(0, outputs[:, None].expand(-1, 64), x.values[inputs], "amax")

    moved = x.values.nbytes + pool().nbytes
    name, max_pool = "sparse max_pool", partial(fv.sparse.max_pool, x)
    yield Row(name, lambda: max_pool(book).values, "torch", pool, moved)
    name, peer = f"{name}, with its rulebook", "torch, given the pairs"
    yield Row(name, lambda: max_pool(build(stride=2)).values, peer, pool, moved)
    for channels in (16, 64, 128):
        yield from conv_rows(sites, channels)


FAMILIES = {
    "roi_align": roi_align_rows,
    "nms": nms_rows,
    "box_clip": box_clip_rows,
    "im2sequence": im2sequence_rows,
    "yolo_decode": yolo_decode_rows,
    "yolo": yolo_rows,
    "sparse": sparse_rows,
}

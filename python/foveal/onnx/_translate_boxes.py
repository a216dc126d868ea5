"""The nodes of foveal.torch's operators on boxes and feature maps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnxscript import opset18 as op

from foveal.onnx._recording import (
    INT64,
    TRANSLATIONS,
    Value,
    result,
    results,
    translates,
    vector,
)
from foveal.torch._deform_conv import window_options

Sizes = Sequence[int]


@translates("box_convert")
def _box_convert(boxes: Value, in_fmt: str, out_fmt: str) -> Value:
    return result("box_convert", boxes=boxes, in_fmt=in_fmt, out_fmt=out_fmt)


@translates("clip_boxes")
def _clip_boxes(boxes: Value, height: int, width: int) -> Value:
    options = {"im_info": vector([height, width]), "inclusive": False}
    if boxes.rank > 1:
        return result("box_clip", boxes=boxes, **options)
    first = vector([0])
    clipped = result("box_clip", boxes.dtype, boxes=op.Unsqueeze(boxes, first), **options)
    return op.Squeeze(clipped, first)


def _all_pairs(operator: str, boxes: dict[str, Value], **options: Any) -> Value:
    """A node takes no batch, so [B, M, F] and [B, K, F] become B * M * K pairs."""
    first, second = boxes.values()
    if first.rank == 2:
        return result(operator, **boxes, **options)
    pairs = op.Concat(op.Shape(first, end=2), op.Shape(second, start=1, end=2), axis=0)
    shape, rows = op.Concat(pairs, vector([1]), axis=0), vector([-1, first.shape[2]])
    flat = {
        name: op.Reshape(op.Expand(op.Unsqueeze(each, vector([axis])), shape), rows)
        for (name, each), axis in zip(boxes.items(), (2, 1), strict=True)
    }
    overlaps = result(operator, first.dtype, **flat, **(options | {"paired": True}))
    return op.Reshape(overlaps, pairs, allowzero=True)


@translates("box_iou")
def _box_iou(boxes1: Value, boxes2: Value) -> Value:
    return _all_pairs("box_iou", {"boxes1": boxes1, "boxes2": boxes2})


@translates("rotated_iou")
def _rotated_iou(a: Value, b: Value, overlap: str, paired: bool) -> Value:
    return _all_pairs("rotated.iou", {"a": a, "b": b}, overlap=overlap, paired=paired)


@translates("boxes3d_iou")
def _boxes3d_iou(a: Value, b: Value, bev: bool, paired: bool) -> Value:
    return result("boxes3d.iou", a=a, b=b, bev=bev, paired=paired)


def _kept(
    operator: str,
    boxes: Value,
    scores: Value,
    classes: Value | None,
    threshold: float,
    bev: bool | None = None,
) -> Value:
    candidates = {"boxes": boxes, "scores": scores, "classes": classes}
    return result(operator, **candidates, iou_threshold=threshold, bev=bev)


@translates("nms")
def _nms(boxes: Value, scores: Value, classes: Value | None, threshold: float) -> Value:
    if threshold < 0:  # As in the torch operator, all finite boxes become the same.
        unit = op.CastLike(vector([0, 0, 1, 1]), boxes)
        boxes = op.Add(op.Sub(boxes, boxes), unit)
    return _kept("nms", boxes, scores, classes, min(max(threshold, 0.0), 1.0))


def _pooled(
    operator: str,
    x: Value,
    rois: Value,
    bins: Sizes,
    scale: float,
    ratio: int | None = None,
    aligned: bool | None = None,
) -> Any:
    sampling = {"spatial_scale": scale, "sampling_ratio": ratio, "aligned": aligned}
    types = [None, None] if operator.endswith("argmax") else [None]
    outputs = results(operator, types, x=x, boxes=rois, output_size=bins, **sampling)
    return outputs if len(outputs) > 1 else outputs[0]


_POOLINGS = ["roi_align", "ps_roi_align", "roi_pool", "roi_pool_with_argmax", "ps_roi_pool"]
TRANSLATIONS.update(
    {name: partial(_pooled, name) for name in _POOLINGS},
    rotated_roi_align=partial(_pooled, "rotated.roi_align"),
    rotated_nms=partial(_kept, "rotated.nms"),
    boxes3d_nms=partial(_kept, "boxes3d.nms"),
)


@translates("multi_scale_roi_align")
def _multi_scale_roi_align(
    maps: Sequence[Value],
    rois: Value,
    bins: Sizes,
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Value:
    return result(
        "multi_scale_roi_align",
        features=maps,
        boxes=rois,
        output_size=bins,
        spatial_scales=scales,
        sampling_ratio=ratio,
        aligned=False,
        canonical_scale=canonical_scale,
        canonical_level=canonical_level,
    )


@translates("deform_conv2d")
def _deform_conv2d(
    x: Value, offset: Value, weight: Value, bias: Value | None, mask: Value | None, window: Sizes
) -> Value:
    inputs = {"x": x, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
    return result("deform_conv2d", **inputs, **window_options(window))


@translates("deformable_attention")
def _deformable_attention(
    value: Value,
    locations: Value,
    weights: Value,
    shapes: Value | None,
    sides: Sizes,
    points: Sizes,
    discrete: bool,
) -> Value:
    return result(
        "deformable_attention",
        value=value,
        shapes=op.Reshape(vector(sides), vector([-1, 2])) if sides else shapes,
        locations=locations,
        weights=weights,
        points=vector(points) if points else None,
        discrete=discrete,
    )


@translates("im2sequence")
def _im2sequence(x: Value, sizes: Value | None, window: Sizes) -> tuple[Value, ...]:
    names = ("kernel_size", "stride", "dilation", "out_stride")
    pairs = {name: window[2 * i : 2 * i + 2] for i, name in enumerate(names)}
    return results("im2sequence", [None, INT64], x=x, sizes=sizes, padding=window[8:], **pairs)

"""Calls of the operators for which mmcv has a CPU kernel.

Run by an interpreter with a compiled mmcv, it saves their results without and with the patch.
"""

import sys
from functools import partial
from itertools import product

import torch

import mmcv_calls_3d

NAN, INF = float("nan"), float("inf")


def boxes_and_scores(count=300):
    """Whole numbers, so that many IoUs equal a threshold such as 0.5. No two scores are equal."""
    corners = torch.randint(0, 12, (count, 2)).float()
    boxes = torch.cat([corners, corners + torch.randint(1, 7, (count, 2))], 1)
    return boxes, (torch.randperm(count) + torch.rand(count) / 2) / count


def rois(count=12):
    """For two images of 40 x 48. Some reach outside them."""
    corners = torch.rand(count, 2) * 50 - 8
    images = torch.arange(count)[:, None] % 2
    return torch.cat([images, corners, corners + 1 + torch.rand(count, 2) * 30], 1)


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = function(*inputs)
    weights = torch.arange(result.numel(), dtype=result.dtype).sin().view(result.shape)
    return [result.detach(), *torch.autograd.grad(result, inputs, weights)]


def nms(ops, threshold, **options):
    return ops.nms(*boxes_and_scores(), threshold, **options)


def nms_of_odd_boxes(ops):
    boxes, scores = boxes_and_scores(40)
    boxes[0, 0], boxes[1, 2], boxes[2], scores[3], scores[4] = NAN, INF, boxes[2].flip(0), NAN, -INF
    return ops.nms(boxes, scores, 0.2)


def batched_nms(ops, **config):
    return ops.batched_nms(*boxes_and_scores(), torch.arange(300) % 3, config)


def soft_nms(ops, count=100, **options):
    return ops.soft_nms(*boxes_and_scores(count), **options)


def soft_nms_at_min_score(ops):
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]])
    return ops.soft_nms(boxes, torch.tensor([1, 0.5, 0.125]), 0.5, min_score=0.25)


def nms_match(ops, threshold):
    boxes, scores = boxes_and_scores(600)
    return ops.nms_match(torch.cat([boxes, scores[:, None]], 1), threshold)


def bbox_overlaps(ops, **options):
    return [ops.bbox_overlaps(boxes_and_scores(9)[0], boxes_and_scores(9)[0], **options)]


def roi_align(ops, **options):
    boxes = rois()
    pool = ops.RoIAlign((3, 2), 0.25, **options)
    return with_gradients(lambda x: pool(x, boxes), torch.randn(2, 5, 10, 12))


def roi_align_function(ops, mode):
    boxes, function = rois(), sys.modules["mmcv.ops.roi_align"].RoIAlignFunction
    x = torch.randn(2, 5, 10, 12)
    return with_gradients(lambda x: function.apply(x, boxes, 3, 0.25, 0, mode), x)


def roi_align_of_a_map_that_changes(ops):
    boxes = rois()

    def pool(x):
        x = x.clone()
        pooled = ops.roi_align(x, boxes, 3, 0.25, 2, "max")
        x.neg_()
        return pooled

    return with_gradients(pool, torch.randn(2, 5, 10, 12))


def deform_conv(ops, spread, modulated, bias=False, offset_size=(5, 7)):
    """With a `spread` of 0, as in a new model, samples in the padding lie at exactly -1."""
    options = ((2, 1), (1, 2), (1, 2), 2, 2)  # Stride, padding, dilation and the two groups.
    x, weight = torch.randn(2, 4, 9, 5), torch.randn(6, 2, 3, 2)
    offset, mask = torch.randn(2, 24, *offset_size) * spread, torch.rand(2, 12, *offset_size)
    if not modulated:
        return with_gradients(lambda *each: ops.deform_conv2d(*each, *options), x, offset, weight)
    inputs = (x, offset, mask, weight, *[torch.randn(6)] * bias)
    options = options if bias else (None, *options)
    return with_gradients(lambda *each: ops.modulated_deform_conv2d(*each, *options), *inputs)


def _calls():
    for threshold, offset in product((-1, 0, 0.2, 1 / 3, 0.5, 1.5), (0, 1)):
        yield partial(nms, threshold=threshold, offset=offset)
    yield partial(nms, threshold=0.5, score_threshold=0.6, max_num=20)
    yield partial(nms, threshold=0.5, score_threshold=2)
    yield partial(nms_of_odd_boxes)
    for kind, split in product(("nms", "soft_nms"), (10, 10000)):
        yield partial(batched_nms, type=kind, iou_threshold=0.5, split_thr=split)
    for method, offset in product(("naive", "linear", "gaussian"), (0, 1)):
        yield partial(soft_nms, method=method, offset=offset, iou_threshold=0.5, min_score=0.05)
    yield partial(soft_nms, iou_threshold=0)
    yield partial(soft_nms, min_score=2)
    yield partial(soft_nms, count=0)
    yield partial(soft_nms_at_min_score)
    for threshold in (0, 0.2, 0.5):
        yield partial(nms_match, threshold=threshold)
    for mode, aligned, offset in product(("iou", "iof"), (False, True), (0, 1)):
        yield partial(bbox_overlaps, mode=mode, aligned=aligned, offset=offset)
    for ratio, mode, aligned in product((0, 2), ("avg", "max"), (False, True)):
        yield partial(roi_align, sampling_ratio=ratio, pool_mode=mode, aligned=aligned)
    for mode in ("avg", "max"):
        yield partial(roi_align_function, mode=mode)
    yield partial(roi_align_of_a_map_that_changes)
    for spread, modulated in product((0, 2), (False, True)):
        yield partial(deform_conv, spread=spread, modulated=modulated)
    yield partial(deform_conv, spread=2, modulated=True, bias=True)
    yield partial(deform_conv, spread=2, modulated=True, offset_size=(9, 8))  # As in DyHead.


CALLS = {
    f"{call.func.__name__} {call.keywords}": call for call in (*_calls(), *mmcv_calls_3d.calls())
}


def result_of(name, ops):
    torch.manual_seed(0)
    return list(CALLS[name](ops))


def _routes(ops):
    """Who answers three calls: mmcv refuses float64 and meta tensors, and foveal lacks the last."""
    boxes, scores = boxes_and_scores(4)
    square = torch.tensor([[0.0, 0, 1, 0, 1, 1, 0, 1]])
    answers = []
    for call in (
        lambda: ops.nms(boxes.double(), scores.double(), 0.5),
        lambda: ops.nms(boxes.to("meta"), scores.to("meta"), 0.5),
        lambda: ops.box_iou_quadri(square, square),
    ):
        try:
            call()
            answers.append("runs")
        except RuntimeError as error:
            answers.append(str(error))
    return answers


if __name__ == "__main__":
    import mmcv.ops

    from foveal.torch import patch_mmcv

    def record():
        return {name: result_of(name, mmcv.ops) for name in CALLS} | {"routes": _routes(mmcv.ops)}

    saved = {"before": record()}
    with patch_mmcv():
        saved["patched"] = record()
    torch.save(saved | {"after": record()}, sys.argv[1])

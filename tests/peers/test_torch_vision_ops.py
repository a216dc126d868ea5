"""foveal.torch against torchvision.ops."""

import itertools
import math
import pickle

import pytest
import torch
import torchvision
from torch.nn import functional
from torch.testing import assert_close

import foveal.torch as ft
from public_names import signature_of
from torch_inputs import noise, random_boxes, with_gradients

NAMES = ["roi_align", "nms", "batched_nms", "clip_boxes_to_image", "box_iou", "box_convert"]
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def on_both(run, **tolerance):
    assert_close(run(ft), run(torchvision.ops), **tolerance)


@pytest.mark.parametrize("name", [*NAMES, "RoIAlign", "MultiScaleRoIAlign"])
def test_signatures_are_torchvisions(name):
    assert signature_of(getattr(ft, name)) == signature_of(getattr(torchvision.ops, name))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", [(), (0.5, 2, True), (0.25, 0, False)])
def test_roi_align(layout, options):
    x = noise(2, 5, 20, 24, dtype=torch.float64).to(memory_format=layout).requires_grad_()
    boxes = [random_boxes(6, dtype=x.dtype), random_boxes(3, seed=1, dtype=x.dtype)]
    on_both(lambda ops: with_gradients(ops.roi_align(x, boxes, (3, 2), *options), [x]))
    pooled = ft.RoIAlign(3, 0.5, 2)(x, boxes)
    assert_close(pooled, torchvision.ops.RoIAlign(3, 0.5, 2)(x, boxes))
    assert pooled.is_contiguous(memory_format=layout)
    assert torch.autograd.grad(pooled.sum(), x)[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_result_is_an_ordinary_tensor(layout):
    x = noise(1, 64, 16, 16).to(memory_format=layout).requires_grad_()
    boxes = [random_boxes(100, 8)]
    on_both(
        lambda ops: with_gradients(ops.roi_align(x, boxes, 7, 1, 1).mul_(2), [x]), atol=1e-4, rtol=0
    )
    pooled = ft.roi_align(x.detach(), boxes, 7)
    assert pooled.is_contiguous(memory_format=layout)
    assert torch.equal(pickle.loads(pickle.dumps(pooled)), pooled.clone().share_memory_())


def test_bfloat16_boxes_reach_a_high_image_index():
    x = torch.arange(300.0).view(300, 1, 1, 1)
    boxes = [torch.tensor([[0, 0, 1, 1]], dtype=torch.bfloat16)] * 300
    assert torch.equal(ft.roi_align(x, boxes, 1), x)


def pyramid(layout=torch.contiguous_format):
    maps = [noise(2, 3, 256 >> i, 192 >> i, seed=i, dtype=torch.float64) for i in range(2, 7)]
    return {str(i): x.to(memory_format=layout).requires_grad_() for i, x in enumerate(maps)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [["0", "1", "2", "3"], ["1"]])
def test_multi_scale_roi_align(layout, names):
    maps = pyramid(layout)
    on_the_edges = torch.tensor([[0, 0, side, side] for side in (0, 28, 56, 112)]).double()
    boxes = [random_boxes(60, 150, dtype=torch.float64), on_the_edges]

    def run(ops):
        pool = ops.MultiScaleRoIAlign(names, (3, 2), 2, canonical_scale=56)
        pooled = pool(maps, boxes, [(250, 180), (200, 192)])
        return with_gradients(pooled, [maps[name] for name in names])

    on_both(run)


def pooled_column(pool, image, canvas, strides, rounding=math.ceil):
    """Pools one small box from maps whose cells hold the x of their corner."""
    sizes = [[rounding(side / stride) for side in canvas] for stride in strides]
    maps = {
        str(i): (torch.arange(float(size[1])) * stride).expand(1, 1, *size)
        for i, (size, stride) in enumerate(zip(sizes, strides, strict=True))
    }
    return pool(maps, [torch.tensor([[4.0, 2, 12, 10]])], [image]).item()


def test_scales_are_those_of_the_network_whatever_the_padding():
    pool, strides = ft.MultiScaleRoIAlign(["0", "1", "2", "3"], 1, 2), [4, 8, 16, 32]
    for image in itertools.product([17, 20, 22, 33, 40, 45, 65, 100, 640, 1333], repeat=2):
        for canvas in ([math.ceil(side / 32) * 32 for side in image], image):
            assert pooled_column(pool, image, canvas, strides) == 8
            assert pool.scales[:3] == [1 / 4, 1 / 8, 1 / 16], (image, canvas)
    for image in [(63, 640), (255, 140)]:
        assert pooled_column(pool, image, image, strides, math.floor) == 8
        assert pool.scales == [1 / stride for stride in strides]
    assert pooled_column(pool, (64, 64), (64, 64), [0.5, 2]) == 8
    assert pool.scales == [2, 1 / 2]


@pytest.mark.parametrize(
    ("image", "canvas", "rounding"),
    [
        ((480, 640), (512, 1024), math.ceil),
        ((700, 600), (1024, 640), math.ceil),
        ((64, 90), (64, 128), math.ceil),
        ((129, 129), (192, 192), math.ceil),
        ((120, 160), (128, 256), math.ceil),
        ((33, 33), (33, 33), math.floor),
        ((299, 299), (288, 288), math.ceil),  # Convolutions without padding.
    ],
)
def test_scales_under_other_canvases(image, canvas, rounding):
    pool = ft.MultiScaleRoIAlign(["0", "1", "2"], 1, 2)
    assert pooled_column(pool, image, canvas, [4, 8, 16], rounding) == 8
    assert pool.scales == [1 / 4, 1 / 8, 1 / 16]


def test_a_thin_image_is_pooled_where_its_box_lies():
    maps = {"0": (torch.arange(160.0) * 4).expand(1, 1, 8, 160)}
    boxes = [torch.tensor([[100.0, 2, 140, 18]])]
    assert ft.MultiScaleRoIAlign(["0"], 1, 2)(maps, boxes, [(20, 640)]).item() == 120


def test_explicit_scales_are_kept():
    pool = ft.MultiScaleRoIAlign(["0"], 1, 2)
    pool.scales = [1 / 4]
    assert pooled_column(pickle.loads(pickle.dumps(pool)), (100, 100), (512, 512), [4]) == 8
    pool.scales = None
    assert pooled_column(pool, (64, 64), (64, 64), [2]) == 8


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.align, self.pool = ft.RoIAlign(2, 1.0, 2), ft.MultiScaleRoIAlign(["0"], 2, 2)

    def forward(self, x, boxes, sizes):
        boxes = ft.clip_boxes_to_image(boxes, size=sizes[0])
        boxes = boxes[ft.nms(boxes, ft.box_iou(boxes, boxes).sum(1), 0.5)]
        boxes = boxes[ft.batched_nms(boxes, boxes[:, 0], boxes[:, 1] > 5, 0.3)]
        return self.align(x, [boxes]), self.pool({"0": x}, [boxes], sizes), ft.im2sequence(x, 2)


def test_torch_fx_traces_every_function_and_module():
    head = Head()
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(head)))
    assert head.pool.scales is None
    for side in (20, 40):
        inputs = (noise(1, 2, 20, 20), random_boxes(side, 15), [(side, side)])
        assert_close(traced(*inputs), head(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("threshold", [-0.5, 1.5])
def test_nms_takes_any_threshold(threshold):
    boxes, scores = random_boxes(30), noise(30)
    on_both(lambda ops: ops.nms(boxes, scores, threshold))
    best = [int(scores.where(torch.arange(30) % 2 == i, -9).argmax()) for i in range(2)]
    kept = ft.batched_nms(boxes, scores, torch.arange(30) % 2, threshold)
    assert sorted(kept.tolist()) == sorted(best if threshold < 0 else range(30))


def test_batched_nms_of_nothing_reads_no_other_argument():
    on_both(lambda ops: ops.batched_nms(torch.empty(0, dtype=torch.int64), None, None, None))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float64])
def test_large_coordinates_keep_their_precision(dtype):
    boxes = (torch.tensor([[0, 0, 4, 4], [1, 1, 5, 5]]) + 2**26).to(dtype)
    assert ft.box_iou(boxes, boxes)[0, 1].item() == pytest.approx(9 / 23)
    on_both(lambda ops: ops.box_iou(boxes, boxes))
    on_both(lambda ops: ops.box_iou(boxes, random_boxes(3)))
    assert ft.nms(boxes, torch.ones(2), 0.39).tolist() == [0]
    assert ft.nms(boxes, torch.ones(2), 0.4).tolist() == [0, 1]


@pytest.mark.parametrize("count", [0, 300, 1500])
def test_nms(count):
    boxes, scores = random_boxes(count).requires_grad_(), noise(count)
    on_both(lambda ops: ops.nms(boxes, scores, 0.4))
    for classes in (torch.arange(count) % 3, torch.arange(count) % 3 / 4):
        on_both(lambda ops, classes=classes: ops.batched_nms(boxes, scores, classes * 4000, 0.4))


@pytest.mark.parametrize("shape", [(12, 4), (2, 6, 4), (4, 12), (24, 2)])
@pytest.mark.parametrize("size", [(30, 40), (30.5, 0), torch.tensor([30, 40])])
def test_clip_boxes_to_image(shape, size):
    boxes = (random_boxes(12) - 10).view(shape).requires_grad_()
    on_both(lambda ops: with_gradients(ops.clip_boxes_to_image(boxes, size), [boxes]))
    on_both(lambda ops: ops.clip_boxes_to_image(boxes.long(), (30, 40)))


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("shapes", [((6, 4), (12, 4)), ((2, 1, 3, 4), (3, 4, 4))])
def test_box_iou(fmt, shapes):
    second = random_boxes(12, dtype=torch.float64)
    first = torch.cat([second[:1], random_boxes(5, seed=1, dtype=torch.float64)])  # With a tie.
    pair = [each.view(s).requires_grad_() for each, s in zip((first, second), shapes, strict=True)]
    on_both(lambda ops: with_gradients(ops.box_iou(*pair, fmt), pair))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.bfloat16])
def test_box_iou_widens_its_inputs(dtype):
    boxes = (random_boxes(9).round() + torch.tensor([0, 0, 1, 1])).to(dtype)
    on_both(lambda ops: ops.box_iou(boxes, boxes[:4]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_im2sequence_is_unfold_of_each_cropped_image(layout):
    x = noise(2, 3, 9, 8).to(memory_format=layout).requires_grad_()
    sizes = [(9, 5), (4, 8)]
    rows, offsets = ft.im2sequence(x, (2, 3), stride=(2, 1), padding=(1, 0, 0, 2), sizes=sizes)
    crops = [functional.pad(x[i, :, :h, :w], (0, 2, 1, 0)) for i, (h, w) in enumerate(sizes)]
    expected = [functional.unfold(crop, (2, 3), stride=(2, 1)).T for crop in crops]
    assert offsets.tolist() == [0, 25, 41]
    assert_close(with_gradients(rows, [x]), with_gradients(torch.cat(expected), [x]))


X, ROIS = noise(1, 2, 4, 4), torch.tensor([[0.0, 1, 1, 3, 3]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ft.roi_align(X.numpy(), ROIS, 1), TypeError, "input must be a tensor"),
        (lambda: ft.roi_align(X[0], ROIS, 1), ValueError, "input must have 4 axes"),
        (lambda: ft.roi_align(X, ROIS, -1), ValueError, "output_size must be at least 1"),
        (lambda: ft.roi_align(X, ROIS, 1.5), TypeError, "output_size must be an integer"),
        (lambda: ft.roi_align(X.long(), ROIS, 1), TypeError, "input must hold floats"),
        (lambda: ft.roi_align(X, ROIS, 1, "1"), TypeError, "spatial_scale must be a number"),
        (lambda: ft.nms(ROIS[:, 1:], ROIS[:, 0], None), TypeError, "iou_threshold must be a"),
        (lambda: ft.batched_nms(ROIS[:, 1:], ROIS[:, 0], ROIS, 0.5), ValueError, "idxs must have"),
        (lambda: ft.roi_align(X, ROIS, 1 << 29), MemoryError, "too large"),
        (lambda: ft.roi_align(X, [ROIS], 1), ValueError, r"boxes\[0\] must be \[k, 4\]"),
        (lambda: ft.roi_align(X, ROIS + 1, 1), ValueError, "boxes must start with an image"),
        (lambda: ft.roi_align(X, [ROIS[:, 1:] / 0], 1), ValueError, "boxes must be finite"),
        (lambda: ft.nms(ROIS, ROIS[0], 0.5), ValueError, "boxes must have shape"),
        (lambda: ft.box_iou(ROIS, ROIS, "xyr"), ValueError, "fmt must be one of"),
        (lambda: ft.box_iou(ROIS, ROIS, "xyxyxyxy"), ValueError, r"boxes1 must be \[..., R, 8"),
        (lambda: ft.clip_boxes_to_image(ROIS, (1, 1)), ValueError, "boxes must be"),
        (lambda: ft.im2sequence(X, 5), ValueError, "kernel"),
        (lambda: ft.MultiScaleRoIAlign(["a"], 1, 1)({"b": X}, [], []), ValueError, "x must have"),
    ],
)
def test_refusals_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda ops: ops.roi_align(X, ROIS[:, 1:], 1),
        lambda ops: ops.roi_align(X, [ROIS], 1),
        lambda ops: ops.roi_align(X, ROIS, -1),
        lambda ops: ops.roi_align(X, ROIS, 1.5),
        lambda ops: ops.nms(ROIS, ROIS[:, 0], 0.5),
        lambda ops: ops.nms(ROIS[:, 1:], ROIS[0], 0.5),
        lambda ops: ops.nms(ROIS[:, 1:], ROIS[:, 0], None),
        lambda ops: ops.box_iou(ROIS, ROIS[:, 1:]),
        lambda ops: ops.box_iou(ROIS[:, 1:], ROIS[:, 1:], "corners"),
        lambda ops: ops.clip_boxes_to_image(ROIS, (1, 1)),
        lambda ops: ops.MultiScaleRoIAlign(["0"], 1, 1)({"0": X}, [ROIS[:, 1:]], []),
    ],
)
def test_code_that_catches_torchvisions_errors_catches_these(call):
    with pytest.raises((AssertionError, RuntimeError, ValueError)) as theirs:
        call(torchvision.ops)
    with pytest.raises(theirs.type):
        call(ft)

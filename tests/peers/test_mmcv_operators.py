"""`patch_mmcv` against a compiled mmcv, and the 2D operators that that lacks against a formula."""

import math
import os
import subprocess
import sys
from itertools import product

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import foveal.torch as ft
import mmcv_calls
from mmcv_calls import CALLS, result_of, rois, with_gradients
from transformers_copies import attention_run
from workload import MMCV

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def ops():
    with ft.patch_mmcv():
        import mmcv.ops

        yield mmcv.ops


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    if not MMCV.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {MMCV}")
    path = tmp_path_factory.mktemp("mmcv") / "results.pt"
    subprocess.run([MMCV, mmcv_calls.__file__, path], check=True, timeout=300)
    return torch.load(path)


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_those_of_a_compiled_mmcv(ops, compiled, name):
    expected = compiled["before"][name]
    for found in (result_of(name, ops), compiled["patched"][name], compiled["after"][name]):
        assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_a_compiled_mmcv_keeps_other_devices_and_what_foveal_lacks(compiled):
    wide, meta, lacking = compiled["before"]["routes"]
    assert "Double" in wide
    assert "nms_impl: implementation for device meta not found" in meta
    assert compiled["patched"]["routes"] == ["runs", meta, "runs"]
    assert compiled["after"]["routes"] == [wide, meta, lacking]


def agree(ours, formula, *inputs):
    inputs = [each.double() for each in inputs]
    assert_close(with_gradients(ours, *inputs), with_gradients(formula, *inputs))


def test_roi_pool_rounds_the_edges_of_each_bin_outwards(ops):
    boxes = torch.cat([rois(), torch.tensor([[0, 30, 4, 9, 20], [1, 0, 0, math.nan, 9]])]).double()

    def pixels(first, last, bins, cell, side):
        step = (last + 1 - first) / 4 / bins
        if not step > 0:
            return slice(0)
        low, high = first / 4 + cell * step, first / 4 + (cell + 1) * step
        return slice(max(math.floor(low), 0), max(min(math.ceil(high), side), 0))

    def formula(x):
        out = x.new_zeros(len(boxes), 3, 3, 2)
        for (r, box), i, j in product(enumerate(boxes.tolist()), range(3), range(2)):
            image, x1, y1, x2, y2 = box
            window = x[int(image), :, pixels(y1, y2, 3, i, 10), pixels(x1, x2, 2, j, 12)]
            if window.numel():
                out[r, :, i, j] = window.amax((1, 2))
        return out

    agree(lambda x: ops.roi_pool(x, boxes, (3, 2), 0.25), formula, torch.randn(2, 3, 10, 12))


@pytest.mark.parametrize("ratio", [0, 2])
def test_deformable_roi_pooling_is_roi_align_of_moved_bins(ops, ratio):
    boxes = rois().double()
    sizes = boxes[:, 3:] - boxes[:, 1:3]
    steps = sizes / torch.tensor([2, 3])

    def formula(x, offset):
        out = []
        for i, j in product(range(3), range(2)):
            start = boxes[:, 1:3] + steps * torch.tensor([j, i]) + 0.1 * sizes * offset[:, :, i, j]
            bins = zip(boxes[:, 0], start, steps, strict=True)
            out.append(torch.stack([mean(x, *each) for each in bins]))
        return torch.stack(out, 2).unflatten(2, (3, 2))

    def mean(x, image, start, step):
        across, down = (ratio or math.ceil(each / 4) for each in step)
        total = 0
        for u, v in product(range(across), range(down)):
            at = (
                start + step * torch.tensor([(u + 0.5) / across, (v + 0.5) / down], dtype=float)
            ) / 4
            if -0.5 <= at[0] <= 12.5 and -0.5 <= at[1] <= 10.5:
                grid = (2 * at / torch.tensor([12, 10]) - 1).view(1, 1, 1, 2)
                options = {"padding_mode": "border", "align_corners": False}
                total = (
                    total + functional.grid_sample(x[int(image), None], grid, **options).flatten()
                )
        return x.new_zeros(3) + total / (across * down)

    pool = ops.DeformRoIPool((3, 2), 0.25, ratio)
    x, offset = torch.randn(2, 3, 10, 12), torch.randn(12, 2, 3, 2)
    agree(lambda x, offset: pool(x, boxes, offset), formula, x, offset)
    agree(lambda x: pool(x, boxes), lambda x: formula(x, offset * 0), x)
    assert pool(x, boxes[:0], offset[:0]).shape == (0, 3, 3, 2)


@pytest.mark.parametrize(
    ("column", "value", "message"), [(0, 2, "index"), (1, math.nan, "finite"), (3, 1e9, "1024")]
)
def test_deformable_roi_pooling_refuses_bad_boxes(ops, column, value, message):
    boxes = rois().index_fill(1, torch.tensor(column), value)
    with pytest.raises(ValueError, match=message):
        ops.deform_roi_pool(torch.ones(2, 3, 10, 12), boxes, torch.ones(12, 2, 2, 2), 2, 0.25)


@pytest.mark.parametrize(("gamma", "weighted"), [(2, False), (0.5, True), (0, False)])
def test_focal_losses(ops, gamma, weighted):
    weight = torch.rand(5).double() if weighted else None
    x, target = torch.randn(8, 5) * 3, torch.arange(8) % 5

    def of_rows(losses, target):
        return losses if weight is None else (losses.movedim(0, -1) * weight[target]).movedim(-1, 0)

    def sigmoid(x, target):
        p, is_target = x.sigmoid(), functional.one_hot(target, 6)[:, :5].bool()
        positive, negative = -0.3 * (1 - p) ** gamma * p.log(), -0.7 * p**gamma * (1 - p).log()
        return of_rows(positive.where(is_target, negative), target)

    def softmax(x, target):
        p = x.softmax(1)[range(8), target]
        return of_rows(-0.3 * (1 - p) ** gamma * p.log() * (target >= 0), target).mean()

    labels = target if weighted else target + 1  # 5 is the background.
    loss = ops.SigmoidFocalLoss(gamma, 0.3, weight, "none")
    agree(lambda x: loss(x, labels), lambda x: sigmoid(x, labels), x)
    other = ops.SoftmaxFocalLoss(gamma, 0.3, weight, "mean")
    agree(lambda x: other(x, target - 1), lambda x: softmax(x, target - 1), x)  # -1 is ignored.
    for each in (loss, other):
        found = with_gradients(lambda x, each=each: each(x, target), x.double() * 1000)
        assert all(result.isfinite().all() for result in found)


@pytest.mark.parametrize("name", ["carafe", "carafe_naive"])
def test_carafe(ops, name):
    def formula(x, masks):
        windows = functional.unfold(x, 3, padding=1).view(2, 2, 3, 9, 4, 5)
        windows = windows.repeat_interleave(2, 4).repeat_interleave(2, 5)
        return (windows * masks.view(2, 2, 1, 9, 8, 10)).sum(3).flatten(1, 2)

    inputs = torch.randn(2, 6, 4, 5), torch.randn(2, 18, 8, 10)
    agree(lambda *each: getattr(ops, name)(*each, 3, 2, 2), formula, *inputs)


def test_masked_convolution(ops):
    layer = ops.MaskedConv2d(3, 4, (3, 5), padding=(1, 2))
    x, mask = torch.randn(1, 3, 6, 7), torch.rand(1, 6, 7) > 0.5
    assert_close(layer(x, mask), layer(x) * mask)


@pytest.mark.parametrize("through", ["the CPU's function", "the extension"])
def test_deformable_attention_is_mmcvs_own_grid_sample(ops, through):
    module = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    function = module.multi_scale_deformable_attn_pytorch
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    inputs = (
        torch.randn(2, 26, 2, 4),
        torch.rand(2, 7, 2, 2, 3, 2) * 1.4 - 0.2,
        torch.rand(2, 7, 2, 2, 3),
    )

    def ours(value, *samples):
        if through == "the extension":
            return module.MultiScaleDeformableAttnFunction.apply(value, shapes, starts, *samples, 2)
        return function(value, shapes, *samples)

    with attention_run() as ran:
        agree(ours, lambda value, *samples: function.__wrapped__(value, shapes, *samples), *inputs)
    assert ran == ["forward", "backward"]


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_no_boxes_give_a_gradient_of_zeros(ops, name):
    pooled, grad = with_gradients(
        lambda x: getattr(ops, name)(x, rois(0), 2), torch.ones(2, 3, 4, 4)
    )
    assert (pooled.shape, grad.count_nonzero()) == ((0, 3, 2, 2), 0)


def test_a_channels_last_model_gets_the_same_results(ops):
    layer = ops.ModulatedDeformConv2dPack(4, 4, 3, padding=1)
    torch.nn.init.normal_(layer.conv_offset.weight, std=0.1)
    x, boxes = torch.randn(2, 4, 10, 12), rois()

    def network(x):
        x = layer(x)
        pools = (ops.roi_align, ops.roi_pool)
        return sum(pool(x, boxes, 2, 0.25).view(12, -1) for pool in pools)

    expected = with_gradients(network, x)
    layer.to(memory_format=torch.channels_last)
    found = with_gradients(network, x.contiguous(memory_format=torch.channels_last))
    assert_close(found, expected)

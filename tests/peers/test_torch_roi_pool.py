"""RoI pooling and its position-sensitive forms, in foveal.torch and under the patch."""

from inspect import signature

import pytest
import torch
from torch.testing import assert_close
from torchvision import ops

import foveal.torch as ft
from torch_inputs import assert_unchanged, compiled, noise, random_boxes, with_gradients

LAYERS = {"roi_pool": "RoIPool", "ps_roi_pool": "PSRoIPool", "ps_roi_align": "PSRoIAlign"}
each_operator = pytest.mark.parametrize("name", LAYERS)


def layer_of(library, name, bins=(2, 4)):
    return getattr(library, LAYERS[name])(bins, 0.5, *[-1] * (name == "ps_roi_align"))


def maps(channels=24, height=45, width=47, dtype=torch.float32):
    return noise(2, channels, height, width, dtype=dtype).requires_grad_()


@each_operator
def test_it_stands_in_for_torchvision(name):
    """Floats divide exactly by these bins, and the boxes end before the last row and column."""
    for public in (name, LAYERS[name]):
        ours, theirs = (signature(getattr(each, public)).parameters.values() for each in (ft, ops))
        assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]
    assert repr(layer_of(ft, name)) == repr(layer_of(ops, name))
    x, boxes = maps(), [random_boxes(9) - 8, random_boxes(5, seed=1)]
    ours, theirs = (with_gradients(layer_of(each, name)(x, boxes), [x]) for each in (ft, ops))
    assert_close(ours, theirs)
    with torch.no_grad():
        assert_close(layer_of(ft, name)(x, boxes), theirs[0][0])


def test_where_torchvision_is_wrong_only_the_patch_follows_it():
    row, box = torch.arange(80.0).expand(1, 1, 2, 80), torch.tensor([[0.0, 0, 0, 56, 0]])
    whole = torch.tensor([[0.0, 0, 0, 80, 2]])
    assert ft.roi_pool(row, box, (1, 7)).max() == 56
    assert ft.ps_roi_pool(row, whole, 1).item() == pytest.approx(39.5)
    with ft.patch_torchvision():
        assert ops.roi_pool(row, box, (1, 7)).max() == 57
        assert ops.ps_roi_pool(row, whole, 1).item() == pytest.approx(39)


@each_operator
def test_compiling_tracing_and_autocast(name):
    x, boxes, layer = maps(), [random_boxes(3), random_boxes(2)], layer_of(ft, name)
    expected = with_gradients(layer(x, boxes), [x])
    for traced in (compiled(layer, fullgraph=True), torch.fx.symbolic_trace(layer)):
        assert_close(with_gradients(traced(x, boxes), [x]), expected, rtol=0, atol=0)
    with torch.autocast("cpu"):
        assert_close(layer(x.bfloat16(), boxes), layer(x.bfloat16().float(), boxes).bfloat16())


def both_results_and_gradient(name, x, rois, bins=(3, 7), ratio=0, scale=0.7):
    options = (scale, *bins, *[ratio] * (name == "ps_roi_align"))
    pooled, indices = getattr(torch.ops.torchvision, name)(x, rois, *options)
    return indices, with_gradients(pooled, [x])


@each_operator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_patch_changes_nothing(name, dtype, layout):
    """Also on boxes that leave the map, and on the many whose bins stray in floats."""
    x = maps(42, 40, 120, dtype).detach().round().to(memory_format=layout).requires_grad_()
    boxes = random_boxes(150, 130, dtype=dtype) - 20
    rois = torch.cat([torch.arange(150)[:, None] % 2, boxes], dim=1)
    ran = assert_unchanged(lambda: both_results_and_gradient(name, x, rois, ratio=2))
    assert ran == {name + "_with_argmax" * (name == "roi_pool"), f"{name}_backward"}


@each_operator
def test_the_patch_changes_nothing_on_odd_calls(name):
    x, rois = maps(21, 6, 9), torch.tensor([[0, 1, 1, 9, 6], [1, 2.5, 0, 30, 4]])
    empty_and_inverted = torch.tensor([[0.0, 2, 2, 2, 2], [1, 8, 5, 1, 1]])
    calls = [(x, rois[:0]), (x, empty_and_inverted), (x[:, 1:], rois), (x, rois.double())]
    calls += [(x.half(), rois.half()), (x[:, :, :1], rois), (x[..., ::2], rois)]
    for special in (torch.nan, torch.inf, -torch.inf):
        calls.append((x.masked_fill(x > -0.5, special), rois))
    for arguments in calls:
        for ratio in (0, 2):
            assert_unchanged(
                lambda a=arguments, r=ratio: both_results_and_gradient(name, *a, ratio=r)
            )


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantised_nms_under_the_patch():
    boxes = torch.quantize_per_tensor(random_boxes(300), 0.4, 9, torch.quint8)
    scores = torch.quantize_per_tensor(noise(300), 0.1, 128, torch.quint8)
    ran = assert_unchanged(lambda: ops.nms(boxes, scores, 0.5))
    assert ran == ({"nms"} if hasattr(torch.ops.torchvision, "qnms") else set())


def test_every_compiled_cpu_kernel_has_one_of_foveals():
    ft.patch_torchvision().undo()
    names = [name for name in torch._C._dispatch_get_all_op_names() if "torchvision::" in name]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    compiled_ones = {name for name in names if has_kernel(name, "CPU")}
    assert {"torchvision::nms", "torchvision::_ps_roi_pool_backward"} <= compiled_ones
    # It rounds float32 sums to 8 bits, so another order of summation changes results by a step.
    missing = {name for name in compiled_ones if not has_kernel(name, "BackendSelect")}
    assert missing <= {"torchvision::qroi_align"}

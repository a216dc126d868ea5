"""How a call in foveal.torch reaches its kernel, and what it takes along."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import foveal as fv
import foveal.torch as ft
from foveal.torch._roi_align import _roi_align
from torch_inputs import noise

ROIS = torch.tensor([[0.0, 1, 1, 3, 3]])


def test_plain_calls_skip_the_dispatcher():
    x = noise(1, 2, 4, 4).requires_grad_()
    expected = torch.ops.foveal.roi_align(x, ROIS, [2, 2], 1.0, -1, False)
    with mock.patch.object(_roi_align, "registered", None):
        got = ft.roi_align(x, ROIS, 2)
        assert torch.equal(ft.roi_align(x.detach(), ROIS, 2), expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (got, expected)))


@pytest.mark.parametrize("mode", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_operator(mode):
    seen = []

    def record(_self, function, _types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **kwargs or {})

    hook = "__torch_dispatch__" if mode is TorchDispatchMode else "__torch_function__"
    with type("Recorder", (mode,), {hook: record})():
        ft.roi_align(noise(1, 2, 4, 4), ROIS, 2)
    assert torch.ops.foveal.roi_align.default in seen


def test_the_profiler_sees_the_operator():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ft.roi_align(noise(1, 2, 4, 4), ROIS, 2)
    assert "foveal::roi_align" in [event.name for event in profile.events()]


def test_values_that_are_not_in_memory():
    x = noise(1, 2, 4, 4).requires_grad_()
    pooled = ft.roi_align(x, ROIS, 2)
    assert_close(ft.roi_align(torch._neg_view(x.detach()), ROIS, 2), -pooled)
    # The gradient of sgn is a zero that takes no memory.
    assert not torch.autograd.grad(pooled.sgn().sum(), x, retain_graph=True)[0].any()
    grads = noise(3, *pooled.shape)
    (batched,) = torch.autograd.grad(pooled, x, grads, retain_graph=True, is_grads_batched=True)
    assert_close(batched[2], torch.autograd.grad(pooled, x, grads[2])[0])


@pytest.mark.parametrize("pool", [_roi_align, _roi_align.registered])
def test_a_backward_on_another_thread_checks_as_the_forward_did(pool):
    """On CUDA, autograd runs it on a thread of its own."""
    x = noise(1, 2, 4, 4).requires_grad_()
    with fv.context(check_values=False):
        pooled = pool(x, ROIS + 7, [2, 2], 1.0, 2, False)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(pooled.sum().backward).result()
    assert not x.grad.any()


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="this torch has no such tag")
def test_operators_that_wait_stay_out_of_compiled_graphs():
    def is_unsafe(name):
        return torch.Tag.cudagraph_unsafe in getattr(torch.ops.foveal, name).default.tags

    assert all(map(is_unsafe, ["nms", "im2sequence", "sparse_sites", "sparse_conv"]))
    assert not any(map(is_unsafe, ["roi_align", "multi_scale_roi_align_backward", "box_iou"]))

"""Deformable convolution in foveal.torch and under the patch, against torchvision."""

import pickle
from functools import partial

import pytest
import torch
from torchvision import ops

import foveal.torch as ft
from public_names import signature_of
from torch_inputs import assert_unchanged, compiled, noise, with_gradients

WINDOW = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


def inputs_of(images=2, channels=6, groups=2, offset_groups=3, dtype=torch.float64, spread=1.5):
    """x, offset, weight, bias and mask."""
    tensors = (
        noise(images, channels, 9, 11),
        spread * noise(images, 12 * offset_groups, 5, 13, seed=1),
        noise(2 * groups, channels // groups, 3, 2, seed=2) / 4,
        noise(2 * groups, seed=3),
        noise(images, 6 * offset_groups, 5, 13, seed=4),
    )
    return [each.to(dtype).requires_grad_() for each in tensors]


def convolve(library, x, offset, weight, bias=None, mask=None):
    return library.deform_conv2d(x, offset, weight, bias, mask=mask, **WINDOW)


def step(library, inputs):
    return with_gradients(convolve(library, *inputs), [x for x in inputs if x.requires_grad])


@pytest.mark.parametrize("count", [3, 5])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"spread": 0},  # As training starts. Some taps lie exactly one pixel outside.
        {"images": 33, "channels": 2, "offset_groups": 1},
        {"channels": 70, "groups": 1, "offset_groups": 1},
        {"channels": 40, "groups": 40, "offset_groups": 2},
    ],
    ids=str,
)
def test_matches_torchvision(case, count):
    inputs = inputs_of(**case)[:count]
    expected = step(ops, inputs)
    torch.testing.assert_close(step(ft, inputs), expected, rtol=1e-12, atol=1e-12)
    narrow = inputs_of(**case, dtype=torch.float32)[:count]
    torch.testing.assert_close(step(ft, narrow), expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_gradients_match_finite_differences():
    assert torch.autograd.gradcheck(partial(convolve, ft), inputs_of(1), fast_mode=True)


@pytest.mark.parametrize("only", range(5))
def test_one_gradient_alone(only):
    inputs = inputs_of()
    alone = [x.detach().requires_grad_(i == only) for i, x in enumerate(inputs)]
    assert torch.equal(step(ft, alone)[1][0], step(ft, inputs)[1][only])


def test_channels_last():
    x, *rest = inputs_of()
    last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    (y,), grads = found = step(ft, [last, *rest])
    torch.testing.assert_close(found, step(ft, [x, *rest]), rtol=0, atol=0)
    assert y.stride(1) == grads[0].stride(1) == 1


def test_opcheck():
    x, offset, weight, bias, mask = inputs_of(1)
    window = [2, 1, 1, 2, 1, 2]
    torch.library.opcheck(torch.ops.foveal.deform_conv2d, (x, offset, weight, bias, mask, window))
    arguments = [each.detach() for each in (noise(1, 4, 5, 13).double(), x, offset, weight)]
    wanted = [True, False, True, True, False]
    torch.library.opcheck(
        torch.ops.foveal.deform_conv2d_backward, (*arguments, None, wanted, window)
    )


def test_the_module_interchanges_with_torchvisions():
    assert signature_of(ft.deform_conv2d) == signature_of(ops.deform_conv2d)
    assert signature_of(ft.DeformConv2d) == signature_of(ops.DeformConv2d)
    layers = []
    for library in (ft, ops):
        torch.manual_seed(0)
        layers.append(library.DeformConv2d(6, 4, (3, 2), groups=2, **WINDOW))
    ours, theirs = layers
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    x, offset, _, _, mask = inputs_of(dtype=torch.float32)
    expected = with_gradients(theirs(x, offset, mask), [x, offset, mask])
    forms = [compiled(ours, fullgraph=True), torch.fx.symbolic_trace(ours)]
    for form in (pickle.loads(pickle.dumps(ours)), *forms):
        found = with_gradients(form(x, offset, mask), [x, offset, mask])
        torch.testing.assert_close(found, expected)


def test_autocast_computes_in_float32():
    x, offset, weight, bias, mask = inputs_of(dtype=torch.float32)
    x, offset, mask = x.bfloat16(), offset.bfloat16(), mask.bfloat16()
    with torch.autocast("cpu"):
        found = convolve(ft, x, offset, weight, bias, mask)
    expected = convolve(ops, x.float(), offset.float(), weight, bias, mask.float()).bfloat16()
    torch.testing.assert_close(with_gradients(found, [weight]), with_gradients(expected, [weight]))


def test_a_bad_argument_is_named():
    x, offset, weight, bias, mask = inputs_of()
    with pytest.raises(RuntimeError, match=r"offset must have shape \[2, offset groups \* 12, 5,"):
        convolve(ft, x, offset[:, :10], weight)
    with pytest.raises(RuntimeError, match="mask must have shape"):
        convolve(ft, x, offset, weight, bias, mask[:, :6])
    with pytest.raises(ValueError, match="divisible by groups"):
        ft.DeformConv2d(6, 4, 3, groups=3)


@pytest.mark.parametrize("count", [3, 5])
def test_the_patch_runs_both_passes(count):
    inputs = inputs_of()[:count]
    ran = assert_unchanged(lambda: step(ops, inputs))
    assert ran == {"deform_conv2d", "deform_conv2d_backward"}


@pytest.mark.parametrize(
    ("index", "change"),
    [
        (0, lambda x: x / (x > 0)),
        (0, lambda x: x.float()),
        (1, lambda offset: offset / (offset > 0)),
        (1, lambda offset: offset[:, :, 1:]),
        (4, lambda mask: mask[:, 1:]),
    ],
)
def test_the_patch_leaves_other_calls_to_torchvision(index, change):
    inputs = inputs_of()
    inputs[index] = change(inputs[index].detach())
    assert assert_unchanged(lambda: convolve(ops, *inputs)) == set()


def test_the_patch_refuses_an_offset_that_torchvision_would_follow_off_the_map():
    x, offset, weight, *_ = inputs_of()
    with ft.patch_torchvision(), pytest.raises(ValueError, match="offset must not hold NaN"):
        convolve(ops, x, offset * torch.nan, weight)

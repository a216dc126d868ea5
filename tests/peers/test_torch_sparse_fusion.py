"""Fused inference against the same modules, called one by one."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import foveal as fv
import foveal.torch as ft
from torch_inputs import random_sparse


@pytest.fixture
def fused(monkeypatch):
    """For each convolution so far, the steps that its kernel was given."""
    calls, conv = [], fv.sparse.conv

    def spy(*arguments, **options):
        given = {name for name in ("scale", "residual") if options.get(name) is not None}
        calls.append(given | ({"relu"} if options.get("relu") else set()))
        return conv(*arguments, **options)

    monkeypatch.setattr(fv.sparse, "conv", spy)
    return calls


def block(conv=None, **options):
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(5, eps=0.1, **options)
    for numbers in (*norm.parameters(), *list(norm.buffers())[:2]):
        nn.init.uniform_(numbers, 0.1, 1)
    return ft.SparseSequential(conv or ft.SubMConv3d(5, 5, 3), norm, nn.ReLU()).eval()


def sites(shape=(2, 7, 8, 9)):
    x = random_sparse(40, 5, shape)
    return x.replace_feature(x.features.detach() * 9)


def in_turn(model, x):
    conv, norm, relu = model
    return relu(norm(conv(x).features))


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("affine", [True, False])
def test_a_block_is_one_call_that_keeps_nan(fused, dtype, affine):
    layers = {
        (2, 7, 8, 9): ft.SubMConv3d(5, 5, 3),
        (2, 11, 12): ft.SparseConvTranspose2d(5, 5, 2, 2, bias=False),
        (2, 50): ft.SparseConv1d(5, 5, 3, 2),
    }
    for shape, conv in layers.items():
        model, x = block(conv, affine=affine).to(dtype), sites(shape)
        x.features = x.features.to(dtype)
        x.features[0, 0] = torch.nan
        got = model(x).features
        assert fused[-1] == {"scale", "relu"}
        assert all(kind.any() for kind in (got.isnan(), got == 0, got > 0))
        assert_close(got, in_turn(model, x), equal_nan=True)


@torch.no_grad()
def test_silent_writes_to_weights_and_statistics_count():
    model, x = block(), sites()
    for tensor in (*model.parameters(), model[1].running_mean, model[1].running_var):
        before = model(x).features
        tensor.data.numpy()[...] *= 2
        assert not torch.allclose(model(x).features, before)
        assert_close(model(x).features, in_turn(model, x))


class Doubling(nn.Module):
    def forward(self, x):
        return x + x


def double_input(_module, inputs):
    return inputs[0] + inputs[0]


def double_output(_module, _inputs, output):
    return output + output if not isinstance(_module, ft.SparseSequential) else None


def override(module, name):
    def call(self, x):
        return getattr(base, name)(self, x + x)

    base = type(module)
    module.__class__ = type("Subclass", (base,), {name: call})


CHANGES = {
    "hook": lambda module: module.register_forward_hook(double_output),
    "pre-hook": lambda module: module.register_forward_pre_hook(double_input),
    "own forward": lambda module: override(module, "forward"),
    "own __call__": lambda module: override(module, "__call__"),
    "assigned forward": lambda module: setattr(module, "forward", Doubling().forward),
}


@torch.no_grad()
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_module_is_called(change):
    for position in range(3):
        model, x = block(), sites()
        before = model(x).features
        CHANGES[change](model[position])
        assert not torch.allclose(model(x).features, before)
        assert_close(model(x).features, in_turn(model, x))


SITUATIONS = {
    "gradient": lambda _: torch.enable_grad(),
    "autocast": lambda _: torch.autocast("cpu"),
    "global hook": lambda _: nn.modules.module.register_module_forward_hook(double_output),
    "global pre-hook": lambda _: nn.modules.module.register_module_forward_pre_hook(
        lambda *_: None
    ),
    "training": lambda model: contextlib.nullcontext(model[1].train()),
    "no statistics": lambda model: contextlib.nullcontext(
        model[1]._buffers.update(running_mean=None, running_var=None)
    ),
    "parametrization": lambda model: contextlib.nullcontext(
        parametrize.register_parametrization(model[0], "weight", Doubling())
    ),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_nothing_is_fused_where_it_would_show(fused, situation):
    model, x = block(), sites()
    with torch.no_grad(), SITUATIONS[situation](model):
        got, expected = model(x).features, in_turn(model, x)
    assert fused == [set(), set()]
    assert torch.equal(got, expected)
    assert (got.dtype, got.requires_grad) == (expected.dtype, expected.requires_grad)


@pytest.mark.parametrize("needs_grad", [False, True])
def test_a_residual_block(fused, needs_grad):
    (conv, norm, _), x = block().requires_grad_(False), sites()
    residual = x.features.clone().requires_grad_(needs_grad)
    got = ft.sparse_conv_bn_relu(x, conv, norm, residual=residual).features
    assert fused == [set() if needs_grad else {"scale", "residual", "relu"}]
    assert got.requires_grad == needs_grad
    assert_close(got, (norm(conv(x).features) + residual).relu())
    plain = ft.sparse_conv_bn_relu(x, conv, residual=x, relu=False)
    assert_close(plain.features, conv(x).features + x.features)
    with pytest.raises(ValueError, match="residual must have shape"):
        ft.sparse_conv_bn_relu(x, conv, norm, residual=residual[:1])

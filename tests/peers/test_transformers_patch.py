"""patch_transformers reaches every copy of the operator, and changes nothing but its speed."""

import importlib
import inspect
import math
import sys
from functools import partial

import onnxruntime
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import foveal.torch as ft
from detection_transformers import transformers
from torch_inputs import assert_same_outcome, compiled, noise, outcome, with_gradients
from transformers_copies import COPIES, SHAPES, Attention, attention_run

BOTH = ["forward", "backward"]


def copy_in(model, **options):
    (copy,) = (each for each in COPIES if each[0].endswith(f".modeling_{model}"))
    return Attention(*copy, **options)


@pytest.fixture(params=["deformable_detr", "mask2former", "d_fine"])
def each_form(request):
    return copy_in(request.param)


def assert_unchanged(run, **tolerances):
    """The same result or the same error. Returns the kernels that ran."""
    expected = outcome(run)
    with ft.patch_transformers(), attention_run() as ran:
        found = outcome(run)
    assert_same_outcome(found, expected, **tolerances or {"rtol": 1e-5, "atol": 1e-4})
    return ran


def assert_same_gradients(attention, inputs, **tolerances):
    return assert_unchanged(lambda: with_gradients(attention(*inputs), inputs), **tolerances)


def is_routed(attention):
    with attention_run() as ran:
        attention(*attention.inputs())
    return bool(ran)


@pytest.mark.filterwarnings("error:patch_transformers")
@pytest.mark.parametrize(("module", "name"), COPIES)
def test_every_copy_is_routed(module, name):
    attention = Attention(module, name)
    inputs = attention.inputs(torch.float64)
    assert assert_same_gradients(attention, inputs, rtol=0, atol=1e-12) == BOTH
    assert not is_routed(attention)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_at_the_centres_of_pixels(dtype):
    """They jump there, so the patch has to round as grid_sample does."""
    for side in (19, 38, 76, 100):
        attention = copy_in("mask2former", shapes=[(side, side + 3)])
        sides = torch.tensor([side + 3, side], dtype=dtype)
        centres = (torch.arange(side, dtype=dtype)[:, None, None] + 0.5) / sides
        locations = centres + torch.arange(-4, 5)[:, None] / sides
        value, weights = noise(1, side * (side + 3), 1, 4), noise(1, side, 1, 1, 9)
        arrays = (value, locations.view(1, side, 1, 1, 9, 2), weights)
        inputs = [each.to(dtype).requires_grad_() for each in arrays]
        assert assert_same_gradients(attention, inputs, rtol=0, atol=1e-3 * side) == BOTH


@pytest.mark.parametrize("model", ["d_fine", "rt_detr_v2"])
def test_discrete_sampling_of_levels_that_are_not_square(model):
    attention = copy_in(model, method="discrete")
    value, locations, weights = inputs = attention.inputs()
    with torch.no_grad():  # Halfway between two pixels of each level, too.
        locations[0] = (locations[0] * 630).round().div(35, rounding_mode="floor") / 18
        locations[1, :5] = (locations[1, :5] * 70).round() / 70

    def run():
        attended = attention(value, locations, weights)
        return attended, torch.autograd.grad(attended.sum(), inputs, allow_unused=True)

    assert assert_unchanged(run) == BOTH


@pytest.mark.parametrize("method", ["default", "discrete"])
@pytest.mark.parametrize("number", [math.nan, math.inf, 3e38])
@pytest.mark.parametrize("position", range(4))
def test_special_values_spread_as_they_did(method, number, position):
    attention = copy_in("d_fine", method=method)
    tensors = [*attention.inputs(), noise(2, 11, 24)]
    tensors[position].detach().view(-1)[:3] = number

    def run():
        attended = attention(*tensors[:3])
        return attended, torch.autograd.grad(attended, tensors[:3], tensors[3], allow_unused=True)

    assert assert_unchanged(run) == (["forward"] if position == 3 else [])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bits_stay_with_transformers(each_form, dtype):
    assert not assert_same_gradients(each_form, each_form.inputs(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(each_form, dtype):
    value, locations, weights = inputs = each_form.inputs()
    with torch.autocast("cpu"):

        def run():
            return each_form(value.bfloat16(), locations.to(dtype), weights.bfloat16())

        assert assert_unchanged(run) == ["forward"]
        # Gradients are rounded to their argument's type.
        assert (
            assert_unchanged(lambda: with_gradients(run(), inputs), rtol=2**-7, atol=1e-4) == BOTH
        )


def second_derivatives(attention, value, locations, weights):
    attended = attention(value, locations, weights * value.mean())  # One input depends on another.
    first = torch.autograd.grad(attended.square().sum(), (value, weights), create_graph=True)
    return first, torch.autograd.grad(first[1].square().sum(), weights)


def batched_gradients(attention, *inputs):
    grads = noise(2, 2, 11, 24).double()
    return torch.autograd.grad(attention(*inputs), inputs, grads, is_grads_batched=True)


def forward_mode(attention, value, locations, weights):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(weights, torch.ones_like(weights))
        return forward_ad.unpack_dual(attention(value, locations, dual)).tangent


def under(context, attention, *inputs):
    with context():
        return attention(*inputs)


def checkpointed(attention, *inputs):
    return with_gradients(checkpoint(attention, *inputs, use_reentrant=False), inputs)


#: Each with the kernels that it runs.
USES = {
    "second derivatives": (second_derivatives, {"forward", "backward"}),
    "batched gradients": (batched_gradients, {"forward"}),
    "checkpoint": (checkpointed, {"forward", "backward"}),
    "inference mode": (partial(under, torch.inference_mode), {"forward"}),
    "another default device": (partial(under, lambda: torch.device("meta")), {"forward"}),
    "forward mode": (forward_mode, set()),
    "func.grad": (lambda f, *x: torch.func.grad(lambda *x: f(*x).sum(), (0, 1, 2))(*x), set()),
    "vmap": (lambda f, x, *rest: torch.vmap(lambda x: f(x, *rest))(x[None]), set()),
    "functionalize": (lambda f, *x: torch.func.functionalize(f)(*x), set()),
    "meta": (lambda f, *x: f(*(each.to("meta") for each in x)), set()),
}


@pytest.mark.parametrize("name", USES)
def test_other_uses_of_autograd_and_dispatch(name):
    attention, (use, kernels) = copy_in("deformable_detr"), USES[name]
    run = partial(use, attention, *attention.inputs(torch.float64))
    run()  # Else the same error would pass.
    assert set(assert_unchanged(run, rtol=1e-9, atol=1e-9)) == kernels


def test_bad_and_empty_calls_are_answered_by_transformers():
    attention = copy_in("d_fine")
    value, locations, weights = inputs = attention.inputs()
    for run in [
        partial(attention, value[:, 1:], locations, weights),
        partial(attention, value, locations.double(), weights),
        partial(attention, value, locations[:, :0], weights[:, :0]),
        partial(attention, value, None, weights),
        partial(copy_in("d_fine", method="cubic"), *inputs),
        partial(copy_in("d_fine", shapes=[(5, 9), (0, 3), (1, 23)]), *inputs),
    ]:
        assert not assert_unchanged(run)


def test_d_fines_gradient_for_the_values_keeps_its_layout():
    attention = copy_in("d_fine")
    inputs = attention.inputs()

    def strides():
        return torch.autograd.grad(attention(*inputs).sum(), inputs[0])[0].stride()

    assert assert_unchanged(strides) == BOTH


def test_shapes_may_be_a_tensor():
    attention = copy_in("mask2former", shapes=torch.tensor(SHAPES))
    assert assert_same_gradients(attention, attention.inputs()) == BOTH


def test_compiled_graphs_are_those_of_transformers(each_form):
    inputs, graphs = each_form.inputs(), []

    def backend(graph, _inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    assert not assert_same_gradients(compiled(each_form, backend, fullgraph=True), inputs)
    if len(graphs) == 1:  # Dynamo has not noticed the patch.
        with ft.patch_transformers():
            compiled(each_form, backend, fullgraph=True)(*inputs)
    unpatched, patched = graphs
    assert patched == unpatched


GRAPHS = {
    "export": lambda model, inputs: torch.export.export(model, inputs).graph_module.code,
    "make_fx": lambda model, inputs: make_fx(model)(*inputs).code,
    "trace": lambda model, inputs: [
        node.kind()
        for node in torch.jit.trace(model, inputs, check_trace=False).inlined_graph.nodes()
    ],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", GRAPHS)
def test_traced_graphs_are_those_of_transformers(name):
    attention = copy_in("deformable_detr")
    expected = GRAPHS[name](attention, attention.inputs())
    with ft.patch_transformers():
        assert GRAPHS[name](attention, attention.inputs()) == expected
    assert "grid_sampler" in str(expected)


@pytest.mark.filterwarnings("ignore")
def test_onnx_export(tmp_path):
    """The newer exporter starts from the graph of `torch.export`, which is tested above."""
    attention, names = copy_in("deformable_detr").eval(), ["value", "locations", "weights"]
    inputs = tuple(each.detach() for each in attention.inputs())
    with ft.patch_transformers():
        torch.onnx.export(attention, inputs, tmp_path / "a.onnx", input_names=names, dynamo=False)
    feed = {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, feed)
    assert_close(torch.from_numpy(found), attention(*inputs))


def test_patches_overlap_and_have_their_own_devices(each_form):
    first, second = ft.patch_transformers(), ft.patch_transformers()
    with ft.patch_transformers(devices=["cuda"]), ft.patch_torchvision():
        first.undo()
        first.undo()
        assert is_routed(each_form)
        second.undo()
        assert not is_routed(each_form)
    with pytest.raises(ValueError, match="patch_transformers: devices"):
        ft.patch_transformers(devices=["tpu"])


def test_a_backward_pass_may_follow_the_patch(each_form):
    inputs = each_form.inputs()
    with ft.patch_transformers():
        attended = each_form(*inputs)
    expected = with_gradients(each_form(*inputs), inputs)
    assert_close(with_gradients(attended, inputs), expected, rtol=1e-5, atol=1e-4)


@pytest.fixture
def new_model(tmp_path, monkeypatch):
    """Writes a model's file for transformers, with an edit of Mask2Former's copy."""
    name = "transformers.models.novel.modeling_novel"
    monkeypatch.setattr(
        transformers.models, "__path__", [*transformers.models.__path__, str(tmp_path)]
    )

    def write(old="", new=""):
        source = inspect.getsource(copy_in("mask2former").copy).replace(old, new, 1)
        (tmp_path / "novel").mkdir()
        header = "from __future__ import annotations\nimport torch\nfrom torch import nn\n"
        header += "MultiScaleDeformableAttention = None\n"  # As in transformers 4.
        (tmp_path / "novel/modeling_novel.py").write_text(header + source)
        importlib.invalidate_caches()
        return name

    yield write
    del sys.modules[name], sys.modules["transformers.models.novel"]


@pytest.mark.filterwarnings("error:patch_transformers")
def test_a_model_may_be_imported_under_the_patch(new_model):
    name, before = new_model(), set(sys.modules)
    with ft.patch_transformers():
        assert set(sys.modules) == before
        attention = Attention(name, "multi_scale_deformable_attention")
        assert is_routed(attention)
    assert not is_routed(attention)
    assert attention.copy.__code__.co_filename == sys.modules[name].__loader__.path


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("attention_weights: Tensor", "attention_weights, method=None"),
        ("attention(", "attention_v3("),
        ("def ", "@torch.enable_grad()\ndef "),
    ],
)
def test_an_unknown_copy_is_left_alone_with_a_warning(new_model, old, new):
    module, message = new_model(old, new), r"modeling_novel.multi_scale_\w+ .* left alone"
    name = "multi_scale_deformable_attention" + "_v3" * ("v3" in new)
    for _when_it_is_imported_and_afterwards in range(2):
        with pytest.warns(UserWarning, match=message), ft.patch_transformers():  # noqa: PT031
            assert not is_routed(Attention(module, name))
            assert is_routed(copy_in("mask2former"))

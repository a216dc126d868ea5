"""foveal.torch under torch's transforms: torch.func, the compiler, autocast and pickling."""

import copy
import os
import pickle
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import foveal.torch as ft
from torch_detector import EXACTLY, Detector, sample, step
from torch_inputs import compiled, noise, random_boxes, random_sparse


def test_torch_func_gives_autograds_gradients():
    model, (image, boxes, *sparse) = Detector().eval(), sample()

    def loss_at(parameters, corners):
        outputs = torch.func.functional_call(model, parameters, (image, corners, *sparse))
        clipped = ft.clip_boxes_to_image(corners, (16, 16))
        return sum(y.square().sum() for y in (*outputs, ft.box_iou(clipped, corners)))

    parameters = dict(model.named_parameters())
    found, for_boxes = torch.func.grad(loss_at, argnums=(0, 1))(parameters, boxes)
    wanted = [*parameters.values(), boxes.requires_grad_()]
    expected = torch.autograd.grad(loss_at(parameters, boxes), wanted)
    assert_close([*found.values(), for_boxes], expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_maps_over_a_batch():
    x, boxes = noise(3, 1, 2, 6, 6), [random_boxes(3, 3)]

    def pool(image):
        return ft.roi_align(image, boxes, 2)

    assert_close(torch.vmap(pool)(x), torch.stack([pool(image) for image in x]))
    assert_close(torch.func.jacrev(pool)(x[0]), torch.autograd.functional.jacobian(pool, x[0]))


def test_torch_func_takes_second_derivatives_where_there_are_any():
    x, boxes = noise(1, 2, 6, 6), [random_boxes(3, 3)]

    def curvature(pool):
        slope = torch.func.grad(lambda x: pool(x).square().sum() / 2)
        return slope(x), torch.func.grad(lambda other: (slope(other) * x).sum())(x + 1)

    # Both are the same symmetric matrix times x.
    assert_close(*curvature(lambda x: ft.roi_align(x, boxes, 2)))
    with pytest.raises(RuntimeError, match="multi_scale_roi_align_backward has no derivative"):
        curvature(lambda x: ft.MultiScaleRoIAlign(["0"], 2, 2)({"0": x}, boxes, [(6, 6)]))


@pytest.mark.parametrize("training", [True, False])
def test_the_whole_graph_compiles(training):
    model = Detector().train(training)
    graph = compiled(model, fullgraph=True)
    for inputs in (sample(), sample(14, 45, seed=1)):
        assert_close(step(graph, inputs), step(model, inputs), rtol=1e-4, atol=1e-4)


def test_scales_are_inferred_under_dynamic_shapes():
    pool, boxes = ft.MultiScaleRoIAlign(["0", "1"], 2, 2), [random_boxes(9, 10)]
    graph = compiled(pool, "eager", fullgraph=True, dynamic=True)
    for image, side in [((20, 20), 8), ((100, 120), 32), ((250, 250), 32)]:
        maps = {"0": noise(1, 3, side, side), "1": noise(1, 3, side // 2, side // 2)}
        assert_close(graph(maps, boxes, [image]), pool(maps, boxes, [image]), **EXACTLY)


def test_inductor_compiles_it(monkeypatch):
    # Compiled C++ is kept between runs. Graphs are not, since their keys miss changes to foveal.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveal/inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(cache))
    monkeypatch.setattr("torch._functorch.config.enable_autograd_cache", False)
    model = Detector().eval()
    graph = compiled(model, "inductor", fullgraph=True, options={"fx_graph_cache": False})
    assert_close(step(graph, sample()), step(model, sample()), rtol=1e-4, atol=1e-4)


def test_autocast_narrows_features_but_not_boxes():
    stripes = (torch.arange(4096) % 2).expand(1, 1, 2, 4096).bfloat16()
    layer, x = ft.SubMConv3d(3, 4, 3), random_sparse(60, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert ft.roi_align(stripes, torch.tensor([[0.0, 3001, 0, 3002, 1]]), 1, 1, 1, True) == 1
        assert ft.rotated_roi_align(stripes, [torch.tensor([[3001.5, 1, 1, 1, 2]])], 1) == 1
        narrow = layer(x).features
        outputs, grads = step(Detector(), sample())
    assert_close(narrow, layer(x).features.bfloat16(), rtol=0, atol=2**-6)
    assert {y.dtype for y in outputs} == {torch.bfloat16}
    assert all(grad.dtype == torch.float32 and grad.isfinite().all() for grad in grads)


def test_modules_and_tensors_pickle_under_their_public_names(tmp_path):
    model = Detector()
    expected = model(*sample())
    saved = pickle.dumps(model)
    assert b"foveal.torch._" not in saved
    for twin in (pickle.loads(saved), copy.deepcopy(model)):
        assert_close(twin(*sample()), expected, **EXACTLY)

    up = ft.SparseInverseConv3d(3, 2, 2, "down")
    with torch.no_grad():
        x = ft.SparseMaxPool3d(2, indice_key="down")(random_sparse(50, 3))
    torch.save(x, tmp_path / "x.pt")
    with torch.serialization.safe_globals([ft.SparseConvTensor]):
        loaded = torch.load(tmp_path / "x.pt", weights_only=True)
    assert torch.equal(up(loaded).dense(), up(x).dense())
    assert loaded.indice_dict["down"].ksize == [2, 2, 2]


def test_a_tangent_is_refused_rather_than_dropped():
    x, boxes = noise(1, 2, 8, 8), [random_boxes(3, side=4)]
    with torch.autograd.forward_ad.dual_level():
        assert ft.roi_align(x, boxes, 2).shape == (3, 2, 2, 2)
        with pytest.raises(NotImplementedError, match="roi_align has no forward-mode derivative"):
            ft.roi_align(torch.autograd.forward_ad.make_dual(x, x), boxes, 2)

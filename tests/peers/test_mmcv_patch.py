"""What `patch_mmcv` does to mmcv-lite's modules, and `foveal run` to all four libraries."""

import importlib.util
import pickle
import runpy
import sys
from functools import partial
from types import ModuleType

import pytest
import torch
from torch.testing import assert_close

import foveal.torch as ft
from environment import run_python
from mmcv_calls import boxes_and_scores, rois, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def ops():
    """Imported, with no patch left open."""
    with ft.patch_mmcv():
        import mmcv.ops
    return mmcv.ops


def test_patches_overlap_and_leave_nothing_behind(ops):
    from mmengine.utils.dl_utils import mmcv_full_available

    first, second = ft.patch_mmcv(), ft.patch_mmcv()
    first.undo()
    assert len(ops.nms(*boxes_and_scores(1), 0.5)[1]) == 1
    assert mmcv_full_available()
    second.undo()
    assert importlib.util.find_spec("mmcv._ext") is None
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.nms: patch_mmcv was undone"):
        ops.nms(*boxes_and_scores(1), 0.5)


@pytest.mark.parametrize("library", ["mmdet", "mmdet3d"])
def test_only_mmdet_takes_mmcv_2_2_for_2_1(library, monkeypatch):
    import mmcv

    check = partial(runpy.run_module, f"{library}.__init__", run_name=library)
    with ft.patch_mmcv():
        monkeypatch.setattr(mmcv, "__version__", "2.2.0")
        assert check()["mmcv_version"][:2] == (2, 1)
        assert mmcv.__version__ == "2.2.0"
    with pytest.raises(AssertionError, match="incompatible"):
        check()
    monkeypatch.setattr(mmcv, "__version__", "2.3.0")
    with ft.patch_mmcv(), pytest.raises(AssertionError, match="incompatible"):
        check()


@pytest.mark.filterwarnings("ignore")
def test_the_maxima_of_roi_align_have_a_gradient_when_compiled_or_traced(ops):
    layer, x, boxes = ops.RoIAlign(2, 0.25, 2, "max"), torch.randn(2, 3, 10, 12), rois()
    with ft.patch_mmcv():
        expected = with_gradients(partial(layer, rois=boxes), x)
        for other in (torch.compile(layer, backend="eager"), torch.jit.trace(layer, (x, boxes))):
            assert_close(with_gradients(partial(other, rois=boxes), x), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_of_deform_roi_pool_takes_other_rois(ops):
    layer, x = ops.DeformRoIPool(2), torch.randn(2, 3, 10, 12)
    examples, inputs = (
        (x, torch.tensor([box]), torch.randn(1, 2, 2, 2))
        for box in ([0.0, 1, 1, 3, 3], [1.0, 0, 0, 11, 9])
    )
    with ft.patch_mmcv():
        assert_close(torch.jit.trace(layer, examples)(*inputs), layer(*inputs))


def test_what_cannot_run_says_so_by_name(ops):
    with ft.patch_mmcv():
        with pytest.raises(NotImplementedError, match="min_area_polygons: foveal does not have"):
            ops.min_area_polygons(torch.zeros(1, 18))
        with pytest.raises(NotImplementedError, match=r"nms: .* on the CPU, not on meta"):
            ops.nms(*(each.to("meta") for each in boxes_and_scores()), 0.5)
        with pytest.raises(RuntimeError, match="roi_align"):
            ops.roi_align(torch.ones(1, 1, 4, 4), rois(), 2)  # There is no second image.


def test_a_wrapper_that_was_imported_by_name_follows_the_patch(ops, monkeypatch):
    user = ModuleType("user")
    user.pool = original = ops.roi_align
    monkeypatch.setitem(sys.modules, "user", user)
    with ft.patch_mmcv():
        assert user.pool is ops.roi_align is not original
        assert pickle.loads(pickle.dumps(user.pool)) is user.pool
    assert user.pool is ops.roi_align is original


def test_a_backward_pass_may_follow_the_end_of_the_patch(ops):
    x = torch.ones(1, 1, 8, 8, requires_grad=True)
    with ft.patch_mmcv():
        pooled = ops.roi_align(x, torch.tensor([[0.0, 1, 1, 5, 5]]), 2)
    pooled.sum().backward()
    assert x.grad.sum() == pytest.approx(4)


@pytest.mark.filterwarnings("ignore")
def test_a_model_can_be_compiled_traced_and_exported(ops, tmp_path):
    import onnxruntime

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = ops.RoIAlign(2, 0.25, 2, aligned=False)

        def forward(self, x, boxes):
            return self.pool(x * 2, boxes) + 1

    examples, inputs = ((torch.randn(2, 3, 10, 12), rois()) for _ in range(2))
    network, path = Network(), tmp_path / "network.onnx"
    with ft.patch_mmcv():
        expected = network(*inputs)
        assert_close(torch.compile(network, backend="eager")(*inputs), expected)
        assert_close(torch.jit.trace(network, examples)(*inputs), expected)
        options = {"input_names": ["x", "boxes"], "opset_version": 11, "dynamo": False}
        torch.onnx.export(network, examples, path, **options)
    feeds = {"x": inputs[0].numpy(), "boxes": inputs[1].numpy()}
    (found,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_close(torch.from_numpy(found), expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_attention_still_compiles_to_one_graph(ops):
    module = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    inputs = (
        torch.randn(1, 6, 2, 4),
        [(2, 3)],
        torch.rand(1, 5, 2, 1, 3, 2),
        torch.rand(1, 5, 2, 1, 3),
    )
    expected = module.multi_scale_deformable_attn_pytorch(*inputs)
    with ft.patch_mmcv():
        function = module.multi_scale_deformable_attn_pytorch
        assert_close(torch.compile(function, backend="eager", fullgraph=True)(*inputs), expected)


PROGRAM = """
import importlib.util, sys

def torchvision_is_patched():
    import foveal.torch  # It is in the middle of this import that torchvision arrives.
    import foveal, torch, torchvision
    from unittest import mock

    with mock.patch.object(foveal, "nms", wraps=foveal.nms) as spy:
        torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    return spy.called

def transformers_is_patched():
    from transformers.models.deformable_detr import modeling_deformable_detr as module

    return "foveal" in module.MultiScaleDeformableAttention.forward.__code__.co_filename

def spconv_is_patched():
    assert importlib.util.find_spec("spconv.pytorch")
    import spconv.pytorch as spconv

    return spconv.SubMConv3d.__module__ == "foveal.torch"

def mmcv_is_patched():
    import torch
    from mmcv.ops import nms

    return nms(torch.tensor([[0.0, 0, 2, 2]] * 2), torch.tensor([1.0, 2]), 0.5)[1].tolist() == [1]

def check(libraries):
    return [globals()[f"{library}_is_patched"]() for library in libraries]

if __name__ == "__main__":
    assert all(map(importlib.util.find_spec, ["torchvision", "transformers", "spconv", "mmcv"]))
    assert "torch" not in sys.modules
    from torch.utils.data import DataLoader

    for method, libraries in [
        ("spawn", ["transformers", "spconv"]), ("forkserver", ["torchvision", "mmcv"])
    ]:
        options = dict(num_workers=1, multiprocessing_context=method, collate_fn=check)
        print(*DataLoader(libraries, batch_size=2, **options))
"""


def test_foveal_run_patches_each_library_in_a_loaders_workers(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    printed = run_python("-m", "foveal", "run", tmp_path / "main.py")
    assert printed.splitlines() == ["[True, True]"] * 2

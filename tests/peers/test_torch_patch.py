"""`patch_torchvision` changes speed and nothing else: each test runs with it and without."""

import io
import itertools
import math
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision import ops

import foveal.torch as ft
from environment import python_process
from foveal.torch import _bridge
from torch_inputs import (
    assert_unchanged,
    compiled,
    kernels_run,
    noise,
    random_boxes,
    with_gradients,
)

NAN, INF = math.nan, math.inf


def changed(tensor, index, value):
    copy = tensor.clone()
    copy[index] = value
    return copy


BOXES, SCORES = random_boxes(60), noise(60)
NMS_ON_FOVEAL = {
    "plain": (BOXES, SCORES, 0.3),
    "strided": (BOXES.T.contiguous().T[::2], SCORES[::2], 0.3),
    "ties": (BOXES.round(), SCORES.round(), 0.25),  # Also between 0 and -0.
    "infinite scores": (BOXES, (SCORES * 1e38).mul(5), 0.3),
    "inverted": (BOXES[:, [0, 3, 2, 1]].where(SCORES[:, None] > 0, BOXES), SCORES, 0.0),
    "empty boxes": (BOXES.div(20).floor(), SCORES, 0.0),
    "threshold 1": (BOXES.div(20).ceil(), SCORES, 1.0),
    "float64": (BOXES.double() / 100 + 9e6, SCORES.double(), 0.3),
    "areas that underflow": (BOXES * 1e-24, SCORES, 0.3),
}
NMS_ON_TORCHVISION = {
    "NaN score": (BOXES, changed(SCORES, 7, NAN), 0.3),
    **{f"{bad} corner": (changed(BOXES, (7, 2), bad), SCORES, 0.3) for bad in (NAN, INF, -INF)},
    "areas that overflow": (BOXES * 1e18, SCORES, 0.3),
    **{f"threshold {t}": (BOXES, SCORES, t) for t in (-0.1, 1.5, NAN)},
    **{str(t): (BOXES.to(t), SCORES.to(t), 0.3) for t in (torch.half, torch.bfloat16, torch.long)},
    "mixed types": (BOXES, SCORES.double(), 0.3),
    "no boxes": (BOXES[:0], SCORES[:0], 0.3),
    "flat and empty": (torch.tensor([]), torch.tensor([]), 0.3),
    "five columns": (noise(60, 5), SCORES, 0.3),
    "too few scores": (BOXES, SCORES[1:], 0.3),
    "a column of scores": (BOXES, SCORES[:, None], 0.3),
    "too many axes": (BOXES[(None,) * 9], SCORES, 0.3),
}


@pytest.mark.parametrize("case", NMS_ON_FOVEAL | NMS_ON_TORCHVISION)
def test_nms(case):
    boxes, scores, threshold = (NMS_ON_FOVEAL | NMS_ON_TORCHVISION)[case]
    ran = assert_unchanged(lambda: ops.nms(boxes, scores, threshold))
    assert ran == ({"nms"} if case in NMS_ON_FOVEAL else set())
    classes = torch.arange(len(scores)) % 3
    assert_unchanged(lambda: ops.batched_nms(boxes, scores, classes, threshold))


X = noise(2, 3, 12, 14)
ROIS = torch.cat([(torch.arange(40) % 2)[:, None], random_boxes(40, 12) - 3], dim=1)
WHOLE = torch.tensor([[0.0, -3, -2, 14 + i, 12 + j] for i in range(9) for j in range(9)])
INVERTED = ROIS[:, [0, 3, 2, 1, 4]]
POOLING_ON_FOVEAL = {
    "plain": (X, ROIS, 3),
    "float64": (X.double(), ROIS.double(), (2, 5), 0.5, 2, True),
    "channels-last": (X.to(memory_format=torch.channels_last), ROIS, 3),
    "samples on the edge": (X, WHOLE, 7, 1.0, 3),
    "inverted": (X, INVERTED, 3),
    "mirrored": (X, INVERTED, 3, 1.0, 2, True),
    "empty boxes": (X, ROIS[:, [0, 1, 2, 1, 2]], 3, 1.0, 0, True),
}
POOLING_ON_TORCHVISION = {
    "inverted and adaptive": (X, INVERTED, 3, 1.0, 0, True),
    "NaN box": (X, changed(ROIS, (3, slice(1, 5)), NAN), 3),
    "box beyond infinity": (X, changed(ROIS, (3, 3), -INF), 3, 1.0, 2),
    "fractional image": (X, changed(ROIS, (3, 0), -0.5), 3),
    "many samples": (X[:, :1], ROIS[:1], 1, 1.0, 1025),
    **{f"scale {scale}": (X, ROIS, 3, scale, 2) for scale in (0.0, -1.0)},
    **{f"size {size}": (X, ROIS, size) for size in (0, -1)},
    **{str(t): (X.to(t), ROIS.to(t), 3) for t in (torch.half, torch.bfloat16)},
    "a bad type and image": (X.bfloat16(), ROIS.bfloat16() + 9, 3),
    "mixed types": (X, ROIS.double(), 3),
    "no boxes": (X, ROIS[:0], 3),
    "no channels": (X[:, :0], ROIS, 3),
    "three axes": (X[0], ROIS, 3),
    "four columns": (X, ROIS[:, 1:], 3),
}


@pytest.mark.parametrize("case", POOLING_ON_FOVEAL | POOLING_ON_TORCHVISION)
def test_roi_align(case):
    x, *rest = (POOLING_ON_FOVEAL | POOLING_ON_TORCHVISION)[case]
    x = x.detach().requires_grad_()
    ran = assert_unchanged(lambda: with_gradients(ops.roi_align(x, *rest) / 16, [x]))
    assert ran == ({"roi_align", "roi_align_backward"} if case in POOLING_ON_FOVEAL else set())


@pytest.mark.parametrize("value", [NAN, INF])
def test_a_weight_of_zero_spreads_what_is_not_finite(value):
    x = changed(X, (0, 0, 3, 3), value).requires_grad_()
    between_pixels = torch.tensor([[0.0, 2, 2, 3, 3]])

    def run():
        pooled = ops.roi_align(x, between_pixels, 1, 1.0, 1, True)
        return pooled, torch.autograd.grad(pooled, x, torch.full_like(pooled, value))

    assert run()[0].isnan().any()
    assert_unchanged(run)


@pytest.mark.parametrize(
    ("x", "rois", "message"),
    [
        *[(X, changed(ROIS, (3, 0), index), "image index") for index in (2, -1, 1e9, NAN)],
        (X.half(), changed(ROIS, (3, 0), 1e4).half(), "image index"),
        (X * NAN, changed(ROIS, (3, 0), 1e9), "image index"),
        *[(X, changed(ROIS, (3, 3), corner), "finite") for corner in (NAN, INF)],
        (X[:, :, :0], ROIS, "pixels"),
    ],
)
def test_what_would_crash_torchvision_is_refused(x, rois, message):
    with ft.patch_torchvision(), pytest.raises(ValueError, match=message):
        ops.roi_align(x, rois, 3, 1.0, 2)


def test_a_padding_row_without_samples_may_have_a_bad_image_index():
    x, rois = noise(2, 1, 8, 8), torch.tensor([[0, 1, 1, 5, 5.0], [-1] * 5])
    assert_unchanged(lambda: ops.roi_align(x, rois, 1, aligned=True))


def test_the_python_dispatcher():
    boxes, scores = random_boxes(30), noise(30)
    with torch._dispatch.python.enable_python_dispatcher():
        assert assert_unchanged(lambda: ops.nms(boxes, scores, 0.3)) == {"nms"}


def test_a_subclass_sees_only_torchvisions_calls():
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    x, rois = noise(1, 2, 8, 8).as_subclass(Watched), torch.tensor([[0, 1, 1, 5, 5.0]])
    scripted = torch.jit.script(ops.roi_align)
    with ft.patch_torchvision():
        assert type(scripted(x, rois, [2, 2])) is torch.Tensor
    assert not calls


def test_a_forked_child_runs_no_operator_that_could_start_openmp(monkeypatch):
    x = noise(1, 64, 70, 70)
    rois = torch.cat([torch.zeros(20_000, 1), random_boxes(20_000)], 1)
    monkeypatch.setattr(_bridge, "_openmp_entry", lambda _process: 0)
    with ft.patch_torchvision(), torch.profiler.profile() as profile:
        torch.ops.torchvision.roi_align(x, rois, 1.0, 1, 1, -1, True)
    names = {event.name for event in profile.events()} - {"aten::empty", "aten::new_empty"}
    assert names == {"torchvision::roi_align", "foveal::roi_align"}


def test_one_small_box_on_a_large_map_stays_with_torchvision():
    x, rois = noise(1, 8, 300, 300), torch.tensor([[0.0, 5, 5, 9, 9], [0, 0, 0, 290, 290]])
    assert assert_unchanged(lambda: ops.roi_align(x, rois[:1], 2)) == set()
    assert assert_unchanged(lambda: ops.roi_align(x, rois, 70)) == {"roi_align"}


def test_inputs_and_results_stay_resizable():
    x, boxes = noise(1, 64, 70, 70).requires_grad_(), random_boxes(200)
    with ft.patch_torchvision(), kernels_run() as ran:
        pooled = ops.roi_align(x, [boxes], 7)
        results = [pooled, *torch.autograd.grad(pooled.sum(), x), ops.nms(boxes, boxes[:, 0], 0.5)]
    assert len(ran) == 3
    assert all(each.untyped_storage().resizable() for each in (x, boxes, *results))


def test_the_python_functions_keep_torchvisions_bugs():
    columns = {"0": torch.arange(160.0).expand(1, 1, 8, 160)}
    thin = (columns, [torch.tensor([[100.0, 2, 140, 18]])], [(20, 640)])
    assert assert_unchanged(lambda: ops.MultiScaleRoIAlign(["0"], 1, 2)(*thin)) == {"roi_align"}
    assert_unchanged(lambda: ops.box_iou(torch.zeros(1, 4), torch.zeros(1, 4)))
    assert_unchanged(lambda: ops.box_iou(noise(2, 5).abs(), noise(2, 5).abs(), "cxcywhr"))


@pytest.mark.filterwarnings("ignore:.*quantiz.*")
def test_quantised_tensors():
    def quantised(*tensors):
        return [torch.quantize_per_tensor(each, 0.5, 20, torch.quint8) for each in tensors]

    assert_unchanged(lambda: ops.nms(*quantised(BOXES, SCORES), 0.3))
    assert_unchanged(lambda: ops.roi_align(*quantised(X[:1], ROIS[::2]), 3).dequantize())


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.align = ops.RoIAlign(2, 0.25, 2)

    def forward(self, x, boxes, scores):
        kept = boxes[ops.nms(boxes, scores, 0.3)]
        return self.align(x, torch.cat([torch.zeros_like(kept[:, :1]), kept], dim=1))


INPUTS = (X, BOXES, SCORES)


@contextmanager
def default_device(device):
    """`torch.device` is no decorator."""
    with torch.device(device):
        yield


def reloaded(scripted):
    return torch.jit.load(io.BytesIO(scripted.save_to_buffer()))


def through_fx(model):
    wrapped = {"autowrap_modules": (ops, sys.modules[ops.RoIAlign.__module__])}
    return torch.fx.GraphModule(model, torch.fx.Tracer(**wrapped).trace(model))


TRANSFORMS = {
    "compile": lambda model: compiled(model, fullgraph=True),
    "compile, with graph breaks": compiled,
    "export": lambda model: torch.export.export(model, INPUTS).module(),
    "script": lambda model: reloaded(torch.jit.script(model)),
    "trace": lambda model: reloaded(torch.jit.trace(model, INPUTS)),
    "fx": through_fx,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "autocast": torch.autocast("cpu", torch.bfloat16),
    "inference mode": torch.inference_mode(),
    "another default device": default_device("meta"),
    "functionalize": torch.func.functionalize,
    "vmap": lambda model: lambda x, *rest: torch.vmap(lambda x: model(x, *rest))(x[None])[0],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformed_model_follows_the_patch(name):
    expected = Head()(*INPUTS)
    with ft.patch_torchvision():
        model = TRANSFORMS[name](Head())
        with kernels_run() as ran:
            assert_close(model(*INPUTS), expected)
        assert set(ran) == {"nms", "roi_align"}
    with kernels_run() as ran:
        assert torch.equal(model(*INPUTS), expected)
        assert torch.equal(TRANSFORMS[name](Head())(*INPUTS), expected)
    assert not ran


def test_graphs_hold_only_torchvisions_operators():
    def graphs():
        return str(torch.export.export(Head(), INPUTS).graph), pickle.dumps(Head())

    expected = graphs()
    with ft.patch_torchvision():
        assert graphs() == expected
    assert "torchvision.roi_align" in expected[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export(dynamo, tmp_path):
    path, names = tmp_path / "head.onnx", ["x", "boxes", "scores"]
    with ft.patch_torchvision():
        torch.onnx.export(Head().eval(), INPUTS, path, input_names=names, dynamo=dynamo)
    feed = {name: each.clone().numpy() for name, each in zip(names, INPUTS, strict=True)}
    (found,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert_close(torch.from_numpy(found), Head()(*INPUTS))


def test_gradients_under_torchs_transforms():
    def loss(x):
        return ops.roi_align(x, ROIS, 2).square().mean()

    x = X.clone().requires_grad_()
    ran = assert_unchanged(lambda: torch.autograd.grad(compiled(loss, fullgraph=True)(x), x))
    assert "roi_align_backward" in ran
    assert_unchanged(lambda: torch.func.grad(loss)(X))
    assert_unchanged(lambda: torch.autograd.functional.hessian(loss, X))


def test_tensors_without_data():
    def shape_on(convert):
        return torch.tensor(ops.roi_align(convert(X), convert(ROIS), (2, 5)).shape)

    assert not assert_unchanged(lambda: shape_on(lambda each: each.to("meta")))
    assert not assert_unchanged(lambda: shape_on(torch._subclasses.FakeTensorMode().from_tensor))


def is_patched():
    with kernels_run() as ran:
        ops.nms(BOXES, SCORES, 0.3)
    return bool(ran)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_patches_end_in_any_order(order):
    patches = [ft.patch_torchvision(devices=kinds) for kinds in (["cpu"], ["cpu"], ["cuda"])]
    for done, index in enumerate(order, start=1):
        patches[index].undo()
        patches[index].undo()
        assert is_patched() == bool({0, 1} & set(order[done:]))


def test_an_exception_ends_a_patch():
    with pytest.raises(KeyError), ft.patch_torchvision():
        raise KeyError
    assert not is_patched()


def test_threads_patch_and_undo_while_others_call():
    expected, done = Head()(*INPUTS), threading.Event()

    def toggle():
        while not done.is_set():
            with ft.patch_torchvision():
                Head()(*INPUTS)

    with ThreadPoolExecutor(2) as pool:
        togglers = [pool.submit(toggle) for _ in range(2)]
        try:
            for _ in range(200):
                assert_close(Head()(*INPUTS), expected)
        finally:
            done.set()
    assert [each.exception() for each in togglers] == [None, None]
    assert not is_patched()


@pytest.mark.parametrize(
    ("devices", "error"),
    [("cpu", TypeError), (None, TypeError), (["gpu"], ValueError), (["cpu", "cuda:0"], ValueError)],
)
def test_bad_devices_are_refused(devices, error):
    with pytest.raises(error, match="devices must be"):
        ft.patch_torchvision(devices=devices)
    assert not is_patched()


def test_the_first_patch_queries_no_driver_and_does_not_warn():
    script = """
import warnings, torch, torchvision, foveal._core, foveal.torch
foveal._core.describe_backends = None
torch.version.cuda = "12.0"
warnings.simplefilter("error")
with foveal.torch.patch_torchvision(devices=("cpu", torch.device("cuda"))):
    torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
"""
    run = python_process("-c", script)
    assert (run.returncode, run.stderr) == (0, "")

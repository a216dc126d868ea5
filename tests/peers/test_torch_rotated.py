"""torchvision's rotated formats, in `foveal.torch.box_iou` and under the patch."""

import io
import math
import pickle

import pytest
import torch
from torch.testing import assert_close
from torchvision import ops

import foveal.torch as ft
from torch_inputs import assert_unchanged, compiled, kernels_run, rotated_boxes

FORMATS = ["cxcywhr", "xywhr", "xyxyxyxy"]
A, B = rotated_boxes(30), rotated_boxes(17, seed=1)


def in_format(fmt, *arrays):
    return [ops.box_convert(boxes, "cxcywhr", fmt) for boxes in arrays]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_results_are_torchvisions(fmt, dtype):
    a, b = in_format(fmt, A.to(dtype), B.to(dtype))
    assert_close(ft.box_iou(a, b, fmt), ops.box_iou(a, b, fmt))
    assert_close(ft.box_iou(a[:0], b, fmt), ops.box_iou(a[:0], b, fmt))
    assert assert_unchanged(lambda: ops.box_iou(a, b, fmt)) == {"iou"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((116, 596, 198, 44, -6), (116.0001, 596, 198, 44, -6), 0.999999),
        ((487, 555, 340, 62, 80), (487, 555, 356, 62, 80), 340 / 356),
        ((0.155, 0.331, 0.022, 0.002, 39), (0.155, 0.331, 0.022, 0.002, 69), 0.1),
        ((0, 0, 1000, 1, 30), (0, 0, 1000, 1, 30 + 36000), 1),
    ],
)
def test_hard_pairs_are_right(first, second, expected):
    pair = torch.tensor([first, second], dtype=torch.float32)
    table = torch.tensor([[1.0, expected], [expected, 1]])
    assert_close(ft.box_iou(pair, pair, "cxcywhr"), table)
    with ft.patch_torchvision():
        assert_close(ops.box_iou(pair, pair, "cxcywhr"), table)


@pytest.mark.parametrize("fmt", FORMATS)
def test_batch_axes_broadcast(fmt):
    a, b = in_format(fmt, A, B)
    expected = ops.box_iou(a, b, fmt).view(2, 3, 5, 17)
    assert_close(ft.box_iou(a.view(2, 3, 5, -1), b[None], fmt), expected)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_other_and_mixed_types_are_widened(dtype):
    a = A.to(dtype)
    assert_close(ft.box_iou(a, B, "xywhr"), ops.box_iou(a.double(), B.double(), "xywhr"))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("bad", [A[:, :4], A[0], torch.tensor([])])
def test_what_catches_torchvisions_errors_catches_these(fmt, bad):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        ops.box_iou(bad, bad, fmt)
    with pytest.raises(theirs.type, match="boxes1 must be"):
        ft.box_iou(bad, bad, fmt)


class Matcher(torch.nn.Module):
    def __init__(self, fmt: str):
        super().__init__()
        self.fmt = fmt

    def forward(self, a, b):
        return ops.box_iou(a, b, self.fmt).amax(1)


@pytest.mark.parametrize("fmt", FORMATS)
def test_foveals_function_compiles_and_exports(fmt):
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return ft.box_iou(a, b, fmt).amax(1)

    a, b = in_format(fmt, A, B)
    expected = Matcher(fmt)(a, b)
    assert_close(torch.export.export(Model(), (a, b)).module()(a, b), expected)
    assert_close(torch.fx.symbolic_trace(Model())(a, b), expected)
    assert_close(compiled(Model(), fullgraph=True, dynamic=True)(a.requires_grad_(), b), expected)


def test_the_patch_runs_in_scripted_pickled_and_compiled_models():
    model, file = Matcher("xywhr"), io.BytesIO()
    expected = model(A, B)
    with ft.patch_torchvision():
        torch.jit.save(torch.jit.script(model), file)
        scripted = torch.jit.load(io.BytesIO(file.getvalue()))
        for each in (scripted, pickle.loads(pickle.dumps(model)), compiled(model)):
            with kernels_run() as ran:
                assert_close(each(A, B), expected)
            assert "iou" in ran
    assert "foveal::" not in str(scripted.inlined_graph)


def with_field(column, value):
    return A.index_fill(1, torch.tensor(column), value)


ON_FOVEAL = {
    "strided": (A.T.contiguous().T[::2], B),
    "no width": (with_field([2], 0), B),
    "requires grad": (A.clone().requires_grad_(), B),
}
ON_TORCHVISION = {
    "NaN centre": (with_field([0], math.nan), B),
    "infinite angle": (B, with_field([4], math.inf)),
    "negative sides": (with_field([2, 3], -9), B),
    "float16": (A.half(), B.half()),
    "mixed types": (A, B.double()),
    "no boxes": (A, B[:0]),
    "a batch": (A[None], B[None]),
    "four columns": (A, B[:, :4]),
    "meta": (A.to("meta"), B.to("meta")),
}


@pytest.mark.parametrize("case", ON_FOVEAL | ON_TORCHVISION)
def test_the_patch_changes_nothing(case):
    a, b = (ON_FOVEAL | ON_TORCHVISION)[case]
    before = a.clone()
    ran = assert_unchanged(lambda: ops.box_iou(a, b, "cxcywhr"))
    assert ran == ({"iou"} if case in ON_FOVEAL else set())
    assert_close(a, before, rtol=0, atol=0, equal_nan=True)

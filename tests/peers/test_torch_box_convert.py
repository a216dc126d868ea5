"""foveal.torch.box_convert against torchvision's."""

from itertools import product

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_convert

import foveal.torch as ft
from torch_inputs import compiled, random_boxes, rotated_boxes, with_gradients

UPRIGHT, ROTATED = ("xyxy", "xywh", "cxcywh"), ("cxcywhr", "xywhr", "xyxyxyxy")
PAIRS = [*product(UPRIGHT, repeat=2), *product(ROTATED, repeat=2)]


def boxes_in(fmt):
    """float64 [3, 20, F]."""
    make, known = (random_boxes, "xyxy") if fmt in UPRIGHT else (rotated_boxes, "cxcywhr")
    return box_convert(make(60, dtype=torch.float64), known, fmt).view(3, 20, -1)


@pytest.mark.parametrize("formats", PAIRS, ids="-".join)
def test_values_types_and_gradients_are_torchvisions(formats):
    boxes = boxes_in(formats[0])
    for given in (boxes.float(), boxes[0, 0], boxes[:, :0], boxes.transpose(0, 1), boxes.int()):
        result = ft.box_convert(given, *formats)
        assert result is not given
        tolerance = {"atol": 1e-4, "rtol": 1e-6} if given.dtype == torch.float32 else {}
        assert_close(result, box_convert(given, *formats), **tolerance)
    for dtype in (torch.float16, torch.bfloat16):
        narrow = boxes.to(dtype)
        assert_close(
            ft.box_convert(narrow, *formats), box_convert(narrow.double(), *formats).to(dtype)
        )
    boxes.requires_grad_()
    ours, theirs = (convert(boxes, *formats) for convert in (ft.box_convert, box_convert))
    assert_close(with_gradients(ours, [boxes]), with_gradients(theirs, [boxes]))


def test_it_compiles_to_one_graph():
    def model(ops, upright, rotated):
        return ops(upright, "cxcywh", "xyxy"), ops(rotated, "cxcywhr", "xyxyxyxy")

    inputs = [boxes_in(fmt).requires_grad_() for fmt in ("cxcywh", "cxcywhr")]
    ours = compiled(lambda *boxes: model(ft.box_convert, *boxes), fullgraph=True)(*inputs)
    assert_close(with_gradients(ours, inputs), with_gradients(model(box_convert, *inputs), inputs))


@pytest.mark.parametrize(
    ("columns", "formats", "error", "message"),
    [
        (4, ("yxyx", "xyxy"), ValueError, "in_fmt must be one of"),
        (4, ("xyxy", None), ValueError, "out_fmt must be one of"),
        (4, ("xyxy", "xywhr"), NotImplementedError, "both be rotated"),
        (8, ("xyxyxyxy", "xyxy"), NotImplementedError, "both be rotated"),
        (5, ("xyxy", "xywh"), ValueError, r"boxes must be \[\.\.\., 4\]"),
        (4, ("xywhr", "cxcywhr"), ValueError, r"boxes must be \[\.\.\., 5\]"),
    ],
)
def test_errors_have_torchvisions_types(columns, formats, error, message):
    with pytest.raises(error):
        box_convert(torch.ones(2, columns), *formats)
    with pytest.raises(error, match=message):
        ft.box_convert(torch.ones(2, columns), *formats)

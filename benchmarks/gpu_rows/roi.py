"""RoIAlign through foveal.torch with its defaults. torchvision gets NCHW, its best layout."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision

import foveal.torch as ft
from gpu_rows.row import Row, put
from workloads.roi_align import CASES, Case

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def arrays_of(case: Case) -> tuple[Any, Any, Any]:
    """The map, the pooled gradient and the boxes."""
    x, grad = (torch.randn(shape, device="cuda") for shape in (case.shape, case.pooled))
    return x, grad, put(case.boxes())


def single_level_rows(name: str, case: Case) -> Iterator[Row]:
    x, grad, boxes = arrays_of(case)
    forward = partial(torchvision.ops.roi_align, x, boxes, case.bins, **case.options())
    backward = partial(
        torch.ops.torchvision._roi_align_backward,
        *(grad, boxes, case.scale, case.bins, case.bins, *case.shape, case.ratio, True),
    )
    for layout, order in LAYOUTS.items():
        features, gradient = (array.contiguous(memory_format=order) for array in (x, grad))
        ours = partial(ft.roi_align, features, boxes, case.bins, **case.options())
        moved = case.touched_bytes() + grad.nbytes
        yield Row(f"roi_align {name}, {layout}", ours, "torchvision", forward, moved)
        ours = partial(
            torch.ops.foveal.roi_align_backward,
            *(gradient, boxes, case.shape, layout != "NCHW", case.scale, case.ratio, True),
        )
        moved = x.nbytes + grad.nbytes
        yield Row(f"roi_align_backward {name}, {layout}", ours, "torchvision", backward, moved)


def pyramid_rows() -> Iterator[Row]:
    """The box head of a Faster R-CNN with an FPN, on two images of 800 x 1088."""
    maps = {
        str(stride): torch.randn(2, 256, 800 // stride, 1088 // stride, device="cuda")
        for stride in (4, 8, 16, 32)
    }
    levels = [level.requires_grad_() for level in maps.values()]
    case = Case((2, 256, 200, 272), 1024, (16, 640), 1 / 4, 7, 2)
    _, grad, boxes = arrays_of(case)
    arguments = (maps, list(boxes[:, 1:].chunk(2)), [(800, 1088)] * 2)
    ours, theirs = (ops.MultiScaleRoIAlign(list(maps), 7, 2) for ops in (ft, torchvision.ops))

    def infer(pool: Any) -> Any:
        with torch.no_grad():
            return pool(*arguments)

    def train(pool: Any) -> Any:
        return torch.autograd.grad(pool(*arguments), levels, grad)

    for name, step in (("MultiScaleRoIAlign", infer), ("MultiScaleRoIAlign and backward", train)):
        yield Row(name, partial(step, ours), "torchvision", partial(step, theirs))


def rows() -> Iterator[Row]:
    for name, case in CASES.items():
        yield from single_level_rows(name, case)
    yield from pyramid_rows()

"""torchvision's operators under `patch_torchvision`, beside their own CUDA kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import foveal.torch as ft
from gpu_rows.roi import arrays_of
from gpu_rows.row import Row, put
from workloads.nms import clustered
from workloads.roi_align import CASES


def row_of(name: str, operator: Any, *arguments: Any, tolerance: float = 1e-4) -> Row:
    below_the_patch = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    theirs = partial(operator.default.redispatch, below_the_patch, *arguments)
    ours = partial(operator, *arguments)
    return Row(f"patched {name}", ours, "torchvision", theirs, tolerance=tolerance)


def rows() -> Iterator[Row]:
    ops = torch.ops.torchvision
    with ft.patch_torchvision(devices=["cuda"]):
        for name, case in {**CASES, "A with 200 boxes": replace(CASES["A"], count=200)}.items():
            x, grad, boxes = arrays_of(case)
            head, tail = (boxes, case.scale, case.bins, case.bins), (case.ratio, True)
            yield row_of(f"roi_align {name}", ops.roi_align, x, *head, *tail)
            backward = (ops._roi_align_backward, grad, *head, *case.shape, *tail)
            yield row_of(f"roi_align_backward {name}", *backward)
        for count in (1000, 5000, 30000):
            scene = (*map(put, clustered(count)), 0.5)
            yield row_of(f"nms, {count:,} boxes", ops.nms, *scene, tolerance=0)

from collections.abc import Iterator
from functools import partial

import torch
import torchvision

import foveal as fv
from gpu_rows.row import Row, put
from inputs import noise
from workloads import roi_align

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def rows() -> Iterator[Row]:
    for name, case in roi_align.CASES.items():
        x, grad, boxes = put(noise(*case.shape)), put(noise(*case.pooled)), put(case.boxes())
        forward = partial(torchvision.ops.roi_align, x, boxes, case.bins, **case.options())
        backward = partial(
            torch.ops.torchvision._roi_align_backward,
            *(grad, boxes, case.scale, case.bins, case.bins, *case.shape, case.ratio, True),
        )
        for layout, order in LAYOUTS.items():
            features, gradient = (array.contiguous(memory_format=order) for array in (x, grad))
            ours = partial(fv.roi_align, features, boxes, case.bins, **case.options())
            moved = case.touched_bytes() + grad.nbytes
            yield Row(f"roi_align {name}, {layout}", ours, "torchvision", forward, moved)
            ours = partial(fv.roi_align_backward, gradient, boxes, case.shape, **case.options())
            moved = x.nbytes + grad.nbytes
            yield Row(f"roi_align_backward {name}, {layout}", ours, "torchvision", backward, moved)

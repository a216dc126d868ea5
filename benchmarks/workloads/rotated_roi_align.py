import sys
from functools import partial
from math import prod

import numpy as np

import foveal as fv
from forms import CHANNELS_LAST, PLAIN, Form
from inputs import Floats, noise
from workload import MMCV, Call, Peer, Row
from workloads.roi_align import CASES, Case, check, some_channels


def turned_boxes(case: Case) -> Floats:
    """[R, 6]: the case's boxes, each turned about its centre by a random angle."""
    boxes = case.boxes()
    low, high = boxes[:, 1:3], boxes[:, 3:]
    angles = np.random.default_rng(2).uniform(-np.pi, np.pi, case.count)
    return np.column_stack([boxes[:, 0], (low + high) / 2, high - low, angles]).astype(np.float32)


def with_foveal(case: Case, form: Form, backward: bool) -> Call:
    boxes, options = turned_boxes(case), case.options()
    if not backward:
        return partial(fv.rotated.roi_align, form(noise(*case.shape)), boxes, case.bins, **options)
    grad = form(noise(*case.pooled))
    return partial(fv.rotated.roi_align_backward, grad, boxes, case.shape, **options)


def with_mmcv(case: Case, backward: bool) -> Call:
    """It takes only NCHW."""
    import torch
    from mmcv.ops import RoIAlignRotated

    x = torch.from_numpy(noise(*case.shape)).requires_grad_(backward)
    layer = RoIAlignRotated(case.bins, clockwise=True, **case.options())
    forward = partial(layer, x, torch.from_numpy(turned_boxes(case)))
    if not backward:
        return forward
    out, grad = forward(), torch.from_numpy(noise(*case.pooled))
    return lambda: torch.autograd.grad(out, x, grad, retain_graph=True)[0]


def both_layouts(name: str, case: Case, backward: bool) -> list[Row]:
    operator = "rotated.roi_align_backward" if backward else "rotated.roi_align"
    peers = [Peer("mmcv", partial(with_mmcv, case, backward), some_channels, helper=MMCV)]
    return [
        Row(
            f"{operator}, {name}, {layout}",
            partial(with_foveal, case, form, backward),
            peers,
            written_bytes=lambda: 4 * prod(case.shape if backward else case.pooled),
            check=partial(check, form),
        )
        for layout, form in (("NCHW", PLAIN), ("channels-last", CHANNELS_LAST))
    ]


def rows() -> list[Row]:
    if not MMCV.exists():
        print(f"Leaving out the rows against mmcv: there is no {MMCV}", file=sys.stderr)
        return []
    return [row for backward in (False, True) for row in both_layouts("A", CASES["A"], backward)]

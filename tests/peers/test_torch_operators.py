"""The operators in torch.ops.foveal, under opcheck and gradcheck."""

import pytest
import torch

from foveal.torch import _sparse_ops
from torch_inputs import noise, random_boxes, random_sparse


def operator_calls():
    """Small float64 arguments. The backward operators are checked through their forwards."""

    def floats(*shape):
        return noise(*shape, dtype=torch.float64).requires_grad_()

    x = floats(2, 3, 5, 6)
    x_last = x.detach().to(memory_format=torch.channels_last).requires_grad_()
    boxes = random_boxes(4, 4, dtype=torch.float64)
    rois = torch.cat([torch.tensor([[0], [1], [1], [0]]), boxes], dim=1)
    turned = torch.cat([rois, torch.tensor([[0.3], [-2], [0], [5]])], dim=1)
    pair = [each[None].clone().requires_grad_() for each in (boxes, boxes + 0.3)]
    window = [2, 3, 2, 1, 1, 1, 1, 1, 1, 0, 0, 2]
    shape = [2, 3, 4, 5]
    sparse = random_sparse(12, 2, shape, dtype=torch.float64)
    features, inputs = sparse.features, sparse.indices
    geometry = (shape, [3] * 3 + [2] * 3 + [1] * 6)
    outputs = _sparse_ops.output_sites(inputs, *geometry, "regular")
    sites = (inputs, outputs, *geometry)
    weights = (floats(2, 3, 3, 3, 2), floats(2))
    return {
        "roi_align": (x, rois, [2, 3], 1.0, 2, False),
        "roi_align, channels-last": (x_last, rois, [2, 3], 1.0, 0, True),
        "roi_align, no boxes": (x, rois[:0], [2, 3], 1.0, 0, True),
        "rotated_roi_align": (x, turned, [2, 3], 1.0, 2, False),
        "rotated_roi_align, channels-last": (x_last, turned, [2, 3], 1.0, 0, True),
        "roi_pool": (x, rois, [2, 3], 1.0),
        "roi_pool_with_argmax": (x_last, rois, [2, 3], 1.0),
        "ps_roi_pool": (x, rois, [1, 3], 1.0),
        "ps_roi_align": (x_last, rois, [3, 1], 1.0, 2, True),
        "multi_scale_roi_align": ([x, floats(2, 3, 3, 3)], rois, [2, 2], [1, 0.5], 2, 1.5, 1),
        "nms": (boxes, noise(4), torch.tensor([0, 1, 0, 0]), 0.1),
        "box_convert": (pair[0], "xyxy", "cxcywh"),
        "clip_boxes": (pair[0], 3, 4),
        "box_iou": tuple(pair),
        "rotated_iou": (rois[None], rois[None, :3] + 0.3, "iou", False),
        "rotated_nms": (rois, noise(len(rois)), None, 0.1),
        "boxes3d_iou": (noise(4, 7).abs(), noise(4, 7, seed=1).abs(), False, True),
        "boxes3d_nms": (noise(4, 7).abs(), noise(4), torch.tensor([0, 1, 0, 0]), 0.1, True),
        "sparse_voxelize": (noise(50, 4), [1, 1, 1], [-2, -2, -2, 2, 2, 2], 3, 20),
        "im2sequence": (x_last, None, window),
        "im2sequence, sizes": (x, torch.tensor([[5, 3], [2, 6]]), window),
        "sparse_sites": (inputs, *geometry, "regular"),
        "sparse_conv": (features, *weights, inputs, *sites, "regular"),
        "sparse_conv, inverse": (floats(len(outputs), 2), *weights, outputs, *sites, "inverse"),
        "sparse_avg_pool": (features, *sites),
        "sparse_max_pool": (features, *sites),
        "sparse_to_dense": (features, inputs, shape, True),
        "sparse_to_dense, channels-last": (features, inputs, shape, False),
    }


CALLS = operator_calls()
NOT_DIFFERENTIABLE = ("nms", "sparse_sites", "sparse_voxelize")
NOT_DIFFERENTIABLE += ("rotated_iou", "rotated_nms", "boxes3d_iou", "boxes3d_nms")


def operator_of(case):
    return getattr(torch.ops.foveal, case.partition(",")[0]).default


@pytest.mark.parametrize("case", CALLS)
def test_opcheck(case):
    assert set(torch.library.opcheck(operator_of(case), CALLS[case]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("case", [case for case in CALLS if case not in NOT_DIFFERENTIABLE])
def test_gradcheck(case):
    operator, arguments = operator_of(case), CALLS[case]
    if case == "multi_scale_roi_align":
        assert torch.autograd.gradcheck(lambda *maps: operator(maps, *arguments[1:]), arguments[0])
    else:
        assert torch.autograd.gradcheck(operator, arguments)
    if case in ("roi_align", "rotated_roi_align", "im2sequence") or case.startswith(
        "sparse_to_dense"
    ):
        assert torch.autograd.gradgradcheck(operator, arguments, fast_mode=True)

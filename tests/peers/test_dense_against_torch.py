import numpy as np
import pytest
import torch
import torchvision

import foveal as fv
from random_boxes import crowded_boxes, random_rois
from torch_inputs import noise

SHAPE = (2, 19, 23, 37)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("ratio", [-1, 0, 1, 3])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_and_its_gradient(dtype, tolerance, ratio, aligned, backend):
    torch.manual_seed(0)
    x = torch.randn(SHAPE, dtype=dtype, requires_grad=True)
    boxes = torch.tensor(random_rois(40, SHAPE, 0.3), dtype=dtype)
    if ratio > 0:
        boxes[::5, 1:] = boxes[::5, [3, 4, 1, 2]]
    options = {"spatial_scale": 0.3, "sampling_ratio": ratio, "aligned": aligned}
    expected = torchvision.ops.roi_align(x, boxes, (3, 5), **options)
    grad = torch.randn_like(expected)
    expected.backward(grad)

    pooled = fv.roi_align(x.detach(), boxes, (3, 5), backend=backend, **options)
    dx = fv.roi_align_backward(grad, boxes, SHAPE, backend=backend, **options)
    torch.testing.assert_close(pooled, expected, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(dx, x.grad, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_tensors_come_back_as_they_went_in(dtype, backend):
    x = noise(*SHAPE).to(dtype=dtype, memory_format=torch.channels_last)
    boxes = torch.tensor(random_rois(9, SHAPE, 1), dtype=torch.float32)
    listed = [boxes[boxes[:, 0] == image, 1:] for image in range(2)]
    pooled = fv.roi_align(x, listed, 4, backend=backend)
    assert pooled.is_contiguous(memory_format=torch.channels_last)
    expected = torchvision.ops.roi_align(x.float(), boxes, 4, aligned=True)
    torch.testing.assert_close(pooled, expected.to(dtype))


def test_a_tensor_that_needs_a_gradient_is_refused():
    with pytest.raises(ValueError, match=r"box_clip: boxes: .*detach"):
        fv.box_clip(torch.zeros(1, 4, requires_grad=True), (4, 4))


def test_a_negated_view_is_not_misread():
    boxes = torch.complex(torch.zeros(1, 4), -torch.ones(1, 4)).conj().imag
    assert boxes.is_neg()
    assert fv.box_clip(boxes, (4, 4)).tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 0.5, 0.7, 1])
def test_nms(threshold, backend):
    boxes, scores = map(torch.from_numpy, crowded_boxes(3000))
    expected = torchvision.ops.nms(boxes, scores, threshold)
    assert torch.equal(fv.nms(boxes, scores, threshold, backend=backend), expected)
    classes = torch.arange(3000) % 7
    expected = torchvision.ops.batched_nms(boxes, scores, classes, threshold)
    assert torch.equal(fv.nms(boxes, scores, threshold, classes=classes, backend=backend), expected)


def test_box_clip(backend):
    boxes = torch.from_numpy(crowded_boxes(99)[0])
    expected = torchvision.ops.clip_boxes_to_image(boxes, (150, 200))
    assert torch.equal(fv.box_clip(boxes, (150, 200), inclusive=False, backend=backend), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": (23, 1)},
        {"kernel_size": 8, "stride": 8},
        {"kernel_size": (2, 3), "stride": (3, 2), "padding": (2, 1), "dilation": (2, 3)},
    ],
)
def test_im2sequence_is_unfold_transposed(options, backend):
    x = noise(*SHAPE)
    columns = torch.nn.functional.unfold(x, **options)
    sequences = fv.im2sequence(x, backend=backend, **options)
    assert torch.equal(torch.stack(list(sequences)), columns.transpose(1, 2))
    assert np.array_equal(sequences.lengths, [columns.shape[2]] * 2)
    dx = fv.im2sequence_backward(sequences, SHAPE, backend=backend, **options)
    torch.testing.assert_close(dx, torch.nn.functional.fold(columns, SHAPE[2:], **options))

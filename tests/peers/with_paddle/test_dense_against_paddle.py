import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.vision import ops

import foveal as fv
from random_boxes import crowded_boxes, random_boxes, random_rois

ANCHORS = [10, 13, 16, 30, 33, 23]
TOLERANCES = {np.float32: {"rtol": 1e-5, "atol": 1e-4}, np.float64: {"rtol": 1e-6, "atol": 1e-5}}
SHAPE = (2, 5, 12, 17)
X = np.random.default_rng(0).standard_normal(SHAPE, np.float32)


def with_gradient(function):
    """Paddle's result on X, the gradient that was sent back through it, and the one for X."""
    tensor = paddle.to_tensor(X, stop_gradient=False)
    out = function(tensor)
    grad = np.random.default_rng(1).standard_normal(list(out.shape), np.float32)
    return out.numpy(), grad, paddle.grad(out, tensor, paddle.to_tensor(grad))[0].numpy()


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_and_its_gradient(ratio, aligned, backend):
    # For aligned boxes under a pixel, Paddle's backward is not the adjoint of its forward.
    rois = random_rois(20, SHAPE, 0.5, smallest=1.01).astype(np.float32)
    boxes = fv.Ragged.from_lengths(rois[:, 1:].copy(), np.bincount(rois[:, 0].astype(int)))
    options = {"spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned}
    tensors = paddle.to_tensor(boxes.values), paddle.to_tensor(np.int32(boxes.lengths))
    pooled, grad, dx = with_gradient(lambda x: ops.roi_align(x, *tensors, (3, 2), **options))
    options["backend"] = backend
    assert_allclose(fv.roi_align(X, boxes, (3, 2), **options), pooled, atol=2e-5)
    assert_allclose(fv.roi_align_backward(grad, boxes, SHAPE, **options), dx, atol=2e-5)


def test_paddle_tensors_come_back_as_paddle_tensors():
    clipped = fv.box_clip(paddle.to_tensor([[-1.0, 2, 30, 40]]), paddle.to_tensor([10, 20]))
    assert isinstance(clipped, paddle.Tensor)
    assert clipped.tolist() == [[0, 2, 19, 9]]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [([3, 3], [1, 1], [1, 1, 1, 1]), ([12, 1], [1, 1], [0] * 4), ([2, 4], [2, 3], [1, 0, 2, 3])],
)
def test_im2sequence_and_its_gradient(kernel, stride, padding, backend):
    values, grad, dx = with_gradient(
        lambda x: paddle._C_ops.im2sequence(x, None, kernel, stride, padding, [1, 1])
    )
    options = {"stride": stride, "padding": padding, "backend": backend}
    assert np.array_equal(fv.im2sequence(X, kernel, **options).values, values)
    assert_allclose(fv.im2sequence_backward(grad, SHAPE, kernel, **options), dx, atol=1e-5)


def test_im2sequence_with_real_sizes(backend):
    sizes = np.float32([[23.9, 34], [7, 11]])
    tensors = paddle.to_tensor(X), paddle.to_tensor(sizes)
    expected = paddle._C_ops.im2sequence(*tensors, [2, 3], [1, 2], [1, 1, 0, 0], [2, 2])
    window = {"stride": (1, 2), "padding": (1, 1, 0, 0), "out_stride": 2}
    sequences = fv.im2sequence(X, (2, 3), sizes=sizes, backend=backend, **window)
    assert np.array_equal(sequences.values, expected.numpy())


def test_box_clip(backend):
    boxes = fv.Ragged.from_lengths(crowded_boxes(30)[0].reshape(10, 3, 4), [4, 6])
    info = np.float32([[401, 601, 2], [333, 290, 1.7]])
    tensor = paddle.to_tensor(boxes.values)
    tensor.value().get_tensor().set_lod([boxes.offsets.tolist()])
    expected = paddle._C_ops.box_clip(tensor, paddle.to_tensor(info))
    assert np.array_equal(fv.box_clip(boxes, info, backend=backend).values, expected.numpy())


def test_nms(backend):
    boxes, scores = crowded_boxes(500)
    expected = ops.nms(paddle.to_tensor(boxes), 0.4, paddle.to_tensor(scores))
    assert fv.nms(boxes, scores, 0.4, backend=backend).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "options",
    [{}, {"clip_bbox": False, "scale_x_y": 1.05}, {"iou_aware": True, "iou_aware_factor": 0.4}],
)
def test_yolo_box(options, dtype, backend):
    channels = 3 * (5 + 7 + options.get("iou_aware", 0))
    x = np.random.default_rng(0).normal(size=(2, channels, 11, 19)).astype(dtype)
    sizes, head = np.int32([[480, 640], [333, 100]]), (ANCHORS, 7, 0.4, 16)
    expected = ops.yolo_box(paddle.to_tensor(x), paddle.to_tensor(sizes), *head, **options)
    got = fv.yolo_box(x, sizes, *head, backend=backend, **options)
    assert 0.2 < (got[1] == 0).mean() < 0.8
    for ours, theirs in zip(got, expected, strict=True):
        assert_allclose(ours, theirs.numpy(), **TOLERANCES[dtype])


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("per_prior", [False, True])
def test_box_coder(per_prior, inclusive, backend):
    boxes, priors = random_boxes(9, 0), random_boxes(9, 1)
    spread = np.random.default_rng(2).uniform(0.1, 1, (9, 4)).astype(np.float32)
    variances = spread if per_prior else [0.1, 0.1, 0.2, 0.2]
    options = {"variances": variances, "inclusive": inclusive, "backend": backend}

    def box_coder(target, code_type, axis=0):
        theirs = paddle.to_tensor(spread) if per_prior else variances
        tensors = paddle.to_tensor(priors), theirs, paddle.to_tensor(target)
        return ops.box_coder(*tensors, code_type, not inclusive, axis).numpy()

    deltas = box_coder(boxes, "encode_center_size")
    encoded = fv.box_encode(boxes[:, None], priors, **options)
    assert_allclose(encoded, deltas, **TOLERANCES[np.float32])
    decoded = fv.box_decode(deltas, priors, **options)
    expected = box_coder(deltas, "decode_center_size")
    assert_allclose(decoded, expected, **TOLERANCES[np.float32])

    options["variances"] = spread[:, None] if per_prior else variances
    decoded = fv.box_decode(deltas / 8, priors[:, None], **options)
    expected = box_coder(deltas / 8, "decode_center_size", axis=1)
    assert_allclose(decoded, expected, **TOLERANCES[np.float32])


def test_autograd_notices_a_write_to_out():
    boxes, weight = paddle.full([1, 4], 9.0), paddle.to_tensor(1.0, stop_gradient=False)
    loss = (weight * boxes).sum()
    assert fv.box_clip(boxes, (4, 4), out=boxes).tolist() == [[3] * 4]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

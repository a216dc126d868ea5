import numpy as np
import pytest

import foveal as fv

HEAD = np.zeros((1, 6, 2, 2), np.float32)


def test_yolo_decode_returns_its_maximum(backend):
    x = np.float32([0.5, 0.75, 0.5, 0.25, 0.9, 0.6])
    options = {"offset": 0.5, "return_max": True, "backend": backend}
    out, largest = fv.yolo_decode(x, (3, 2), 8, (10, 13), **options)
    assert out.tolist() == np.float32([28, 24, 10, 3.25, 0.9, 0.6]).tolist()
    assert (largest.shape, largest.dtype, largest) == ((), np.float32, 28)


def test_sigmoid_is_accurate_relative_to_its_result(backend):
    logits = np.linspace(-86, 86, 100_004, dtype=np.float32)
    scores = fv.yolo_decode(logits, 0, 1, 1, logits=True, backend=backend)[4:]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits[4:].astype(float))), rtol=1e-5)


def test_yolo_box_takes_nested_anchors_and_out():
    out = np.empty((1, 4, 4), np.float32), np.empty((1, 4, 1), np.float32)
    boxes, scores = fv.yolo_box(HEAD, [[32, 32]], np.int32([[4, 2]]), 1, 0.1, 8, out=out)
    assert boxes is out[0]
    assert boxes[0, 3].tolist() == [20, 22, 28, 26]
    assert scores.ravel().tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[8, 8]], [1, 2], 2, 0.1, 8), "x must have 7 channels"),
        (([[8, 8]], [1, 2, 3], 1, 0.1, 8), "anchors must be pairs"),
        (([8, 8], [1, 2], 1, 0.1, 8), "img_size must have shape"),
        (([[8, 0]], [1, 2], 1, 0.1, 8), "img_size must be positive"),
        (([[8, 8]], [1, 2], 1, 0.1, 0), "downsample_ratio"),
    ],
)
def test_yolo_box_refuses_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        fv.yolo_box(HEAD, *arguments)


@pytest.mark.parametrize("factor", [0, 0.4, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_iou_aware_confidence_is_a_product_of_powers(factor, dtype, tolerance, backend):
    logits = np.array([-np.inf, -50, -3, 0, 0.5, 20, np.inf, np.nan])
    x = np.full((1, 7, 8, 8), np.inf, dtype)
    x[0, 0], x[0, 5] = logits[:, None], logits
    options = {"iou_aware": True, "iou_aware_factor": factor, "backend": backend}
    _, scores = fv.yolo_box(x, [[64, 64]], [4, 4], 1, 0, 8, **options)
    probabilities = 1 / (1 + np.exp(-logits))
    expected = np.outer(probabilities**factor, probabilities ** (1 - factor))
    np.testing.assert_allclose(scores.reshape(8, 8), expected, rtol=tolerance)

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.vision import ops

import foveal.paddle as fp
from random_boxes import crowded_boxes


def assert_as_in_paddle(boxes, scores, *limits, **options):
    arguments = paddle.to_tensor(boxes), paddle.to_tensor(scores), *limits
    ours, theirs = fp.matrix_nms(*arguments, **options), ops.matrix_nms(*arguments, **options)
    assert (ours[0].shape, ours[0].dtype) == (theirs[0].shape, theirs[0].dtype)
    assert_allclose(ours[0].numpy(), theirs[0].numpy(), rtol=1e-6)
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        assert (mine is None) == (other is None)
        if other is not None:
            assert_array_equal(mine.numpy(), other.numpy(), strict=True)
    return ours[0].numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(("nms_top_k", "keep_top_k"), [(-1, -1), (100, 150)])
def test_a_batch(dtype, gaussian, normalized, nms_top_k, keep_top_k):
    # On half pixels, some boxes touch, and some are apart by less than the 1 that may be added.
    boxes = (crowded_boxes(600)[0].reshape(2, 300, 4) / 2).round().astype(dtype) / 2
    scores = np.random.default_rng(0).random((2, 4, 300)).astype(dtype)
    options = {"use_gaussian": gaussian, "normalized": normalized, "return_index": True}
    assert len(assert_as_in_paddle(boxes, scores, 0.25, 0.125, nms_top_k, keep_top_k, **options))


@pytest.mark.parametrize("gaussian", [False, True])
def test_a_duplicate_lowers_no_other_score(gaussian):
    boxes = np.float32([[[0, 0, 10, 10]] * 3 + [[0, 0, 10, 5]]])
    scores = np.float32([[[0.9, 0.8, 0.7, 0.6]]])
    options = {"use_gaussian": gaussian, "background_label": -1}
    out = assert_as_in_paddle(boxes, scores, 0.0, 0.0, -1, -1, **options)
    expected = [0.9, 0.6 * np.exp(-0.5), 0.8 * np.exp(-2), 0.7 * np.exp(-2)]
    assert_allclose(out[:, 1], expected if gaussian else [0.9, 0.3], rtol=1e-6)


@pytest.mark.parametrize("wanted", [False, True])
def test_no_detections(wanted):
    boxes, scores = np.ones((2, 3, 4), np.float32), np.zeros((2, 2, 3), np.float32)
    options = {"return_index": wanted, "return_rois_num": wanted}
    assert assert_as_in_paddle(boxes, scores, 0.5, 0.5, 5, 5, **options).shape == (0, 6)

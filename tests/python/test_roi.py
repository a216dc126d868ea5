import numpy as np
import pytest

import foveal as fv

X = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
BOX = np.float32([[1, 1, 3, 3]])

SCALES = (1 / 4, 1 / 8)
MAPS = [np.full((1, 2, 64, 64), 10, np.float32), np.full((1, 2, 32, 32), 20, np.float32)]
SHAPES = [x.shape for x in MAPS]
BOXES = np.float32([[0, 0, 0, 200, 200], [0, 8, 8, 40, 40], [0, 0, 0, 112, 112]])


def is_channels_last(array):
    return array.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("boxes", [[BOX], fv.Ragged(BOX, [0, 1]), np.float32([[0, 1, 1, 3, 3]])])
def test_roi_align_takes_each_form_of_boxes(boxes, backend):
    assert fv.roi_align(X, boxes, 1, backend=backend).item() == 7.5
    assert fv.roi_align(X, boxes, (1, 1), aligned=False, backend=backend).item() == 10
    dx = fv.roi_align_backward(np.ones((1, 1, 1, 1)), boxes, X.shape, backend=backend)
    assert dx[0, 0].tolist() == np.pad(np.full((2, 2), 0.25), 1).tolist()


def test_roi_align_without_boxes(backend):
    for x, boxes in [(X, np.zeros((0, 5))), (X, [[]]), (X[:0], [])]:
        pooled = fv.roi_align(x, boxes, 2, backend=backend)
        assert pooled.shape == (0, 1, 2, 2)
        out = np.full(x.shape, np.nan, np.float32)
        assert fv.roi_align_backward(pooled, boxes, x.shape, out=out, backend=backend) is out
        assert not out.any()


def test_roi_align_keeps_channels_last(backend):
    x = np.ones((1, 4, 4, 8), np.float32).transpose(0, 3, 1, 2)
    pooled = fv.roi_align(x, [BOX], 2, backend=backend)
    assert is_channels_last(pooled)
    assert is_channels_last(fv.roi_align_backward(pooled, [BOX], x.shape))
    assert fv.roi_align_backward(pooled, [BOX], x.shape, channels_last=False).flags.c_contiguous
    forced = fv.roi_align_backward(pooled.copy(), [BOX], x.shape, channels_last=True)
    assert is_channels_last(forced)


def test_roi_align_names_a_bad_list_of_boxes():
    with pytest.raises(ValueError, match=r"roi_align: boxes: .* \[1, 4\] and \[1, 3\]"):
        fv.roi_align(X, [BOX, BOX[:, :3]], 1)


@pytest.mark.parametrize("boxes", [BOXES, [BOXES[:, 1:]], fv.Ragged(BOXES[:, 1:], [0, 3])])
def test_each_box_reads_its_level(boxes, backend):
    pooled = fv.multi_scale_roi_align(MAPS, boxes, 1, spatial_scales=SCALES, backend=backend)
    np.testing.assert_allclose(pooled[:, 0, 0, 0], [20, 10, 20], rtol=1e-6)


def test_each_gradient_goes_to_its_level(backend):
    grad = np.float32([1, 10, 100]).reshape(3, 1, 1, 1).repeat(2, axis=1)
    options = {"spatial_scales": np.array(SCALES), "backend": backend}
    grads = fv.multi_scale_roi_align_backward(grad, BOXES, SHAPES, channels_last=True, **options)
    np.testing.assert_allclose([each[0, 0].sum() for each in grads], [10, 101], rtol=1e-5)
    assert [each.strides[1] for each in grads] == [4, 4]

    out = [np.full_like(x, np.nan) for x in MAPS]
    written = fv.multi_scale_roi_align_backward(grad, BOXES, SHAPES, out=out, **options)
    for returned, target, expected in zip(written, out, grads, strict=True):
        assert returned is target
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"features": []}, ValueError, "number of features"),
        ({"features": MAPS[0]}, TypeError, "features must be a list"),
        ({"features": [MAPS[0], MAPS[1][:, :1]]}, ValueError, r"features\[1\] must have the N and"),
        ({"features": [MAPS[0], np.float64(MAPS[1])]}, TypeError, r"features\[1\] must be float32"),
        ({"spatial_scales": 0.25}, TypeError, "spatial_scales must be a list"),
        ({"spatial_scales": [0.25]}, ValueError, "spatial_scales must have a number for each"),
        ({"spatial_scales": [0.25, 0]}, ValueError, "spatial_scales must be positive"),
        ({"spatial_scales": SCALES[::-1]}, ValueError, "finest map to the coarsest"),
        ({"canonical_scale": np.nan}, ValueError, "canonical_scale"),
        ({"boxes": BOXES * np.nan}, ValueError, "boxes must"),
        ({"boxes": [BOXES, BOXES[:, 1:]]}, ValueError, "boxes: arrays must differ only"),
        ({"out": MAPS[1].reshape(-1)[:6].reshape(3, 2, 1, 1)}, ValueError, "share memory"),
    ],
)
def test_refusals_name_the_argument(change, error, message):
    arguments = {"features": MAPS, "boxes": BOXES, "output_size": 1, "spatial_scales": SCALES}
    with pytest.raises(error, match=f"^multi_scale_roi_align: .*{message}"):
        fv.multi_scale_roi_align(**arguments | change)

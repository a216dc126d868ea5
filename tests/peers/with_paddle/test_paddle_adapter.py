"""foveal.paddle against Paddle's own operators."""

import ctypes
import re

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.sparse.nn import functional as sparse_functional
from paddle.vision import ops

import foveal.paddle as fp
from doc_examples import ROOT, for_each_that_needs
from public_names import check_released, names_in, signature_of


def noise(*shape, seed=0, requires_grad=False):
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return paddle.to_tensor(values, stop_gradient=not requires_grad)


def random_boxes(count):
    numbers = np.random.default_rng(1).random((count, 4), np.float32) * 20
    return paddle.to_tensor(np.hstack([numbers[:, :2], numbers[:, :2] + 4 + numbers[:, 2:]]))


def gradient(y, x):
    x.clear_gradient(False)
    (y * noise(*y.shape, seed=9)).sum().backward()
    return x.grad.numpy()


def assert_same_with_gradient(ours, theirs, x):
    assert isinstance(ours, paddle.Tensor)
    assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)
    assert_allclose(gradient(ours, x), gradient(theirs, x), atol=1e-5)


SHARED = sorted(set(ops.__all__) & set(fp.__all__))


@pytest.mark.parametrize("name", [*SHARED, "max_pool3d"])
def test_signatures_are_paddles(name):
    ours, theirs = getattr(fp, name), getattr(ops if name in SHARED else sparse_functional, name)
    assert signature_of(ours) == signature_of(theirs)
    if isinstance(theirs, type):
        assert signature_of(ours.forward) == signature_of(theirs.forward)


def test_the_docs_say_which_of_paddles_names_foveal_has():
    rows = re.findall(
        r"^\| (.*?) \| (Yes|No) \|", (ROOT / "docs/paddle.md").read_text(), re.MULTILINE
    )
    listed = [(name, has == "Yes") for names, has in rows for name in re.findall(r"\w+", names)]
    assert sorted(listed) == [(name, name in SHARED) for name in sorted(ops.__all__)]


def test_released_names_and_signatures():
    check_released("paddle.txt", names_in(fp))


@for_each_that_needs("paddle")
def test_an_example_does_what_it_says(example, in_tmp_path):
    example.run()


@pytest.mark.parametrize("options", [(), (0.5, 2, False)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_roi_align(options, channels_last):
    x = noise(3, 12, 12, 12, requires_grad=True)
    maps = (lambda: x.transpose([0, 3, 1, 2])) if channels_last else (lambda: x)
    arguments = (random_boxes(7), paddle.to_tensor([4, 0, 3], "int32"), (3, 2), *options)
    ours, theirs = (kind.roi_align(maps(), *arguments) for kind in (fp, ops))
    assert_same_with_gradient(ours, theirs, x)


@pytest.mark.parametrize("aligned", [False, True])
def test_the_roi_align_layer(aligned):
    x = noise(2, 3, 12, 12, requires_grad=True)
    arguments = (x, random_boxes(7), paddle.to_tensor([4, 3], "int32"), aligned)
    ours, theirs = (kind.RoIAlign((3, 2), 0.5)(*arguments) for kind in (fp, ops))
    assert_same_with_gradient(ours, theirs, x)


def test_no_boxes_give_a_zero_gradient():
    x = noise(1, 2, 4, 4, requires_grad=True)
    pooled = fp.roi_align(x, paddle.zeros([0, 4]), paddle.to_tensor([0]), 2)
    assert pooled.shape == [0, 2, 2, 2]
    assert_array_equal(gradient(pooled, x), np.zeros(x.shape))


@pytest.mark.parametrize("iou_aware", [False, True])
def test_yolo_box(iou_aware):
    x = noise(2, 2 * (8 + iou_aware), 5, 5, requires_grad=True)
    sizes = paddle.to_tensor([[160, 200], [90, 120]], "int32")
    arguments = (x, sizes, [10, 13, 30, 61], 3, 0.3, 32, True, None, 1.05, iou_aware, 0.4)
    for ours, theirs in zip(fp.yolo_box(*arguments), ops.yolo_box(*arguments), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-4)
        assert ours.stop_gradient == theirs.stop_gradient


def test_nms():
    boxes, scores, classes = random_boxes(200), noise(200), paddle.arange(200) % 3
    by_class = (0.4, scores, classes)
    for arguments in [(), (0.5, scores), (*by_class, [0, 1, 2]), (*by_class, [2, 0], 12)]:
        assert_array_equal(fp.nms(boxes, *arguments), ops.nms(boxes, *arguments), strict=True)


def test_box_clip():
    boxes = random_boxes(9) - 5
    boxes.stop_gradient = False
    im_info = paddle.to_tensor([[41.0, 61, 2], [12, 15, 1]])
    limits = paddle.to_tensor([[30.0, 20] * 2] * 4 + [[14.0, 11] * 2] * 5)
    expected = paddle.minimum(boxes.clip(min=0), limits)
    clipped = fp.box_clip(boxes, im_info, paddle.to_tensor([4, 5]))
    assert_same_with_gradient(clipped, expected, boxes)
    assert_array_equal(fp.box_clip(boxes[:4].detach(), im_info[0]), expected[:4].numpy())


def test_im2sequence():
    x = noise(2, 3, 7, 8, requires_grad=True)
    rows, offsets = fp.im2sequence(x, (2, 3), stride=(2, 1), padding=(1, 0, 0, 2))
    expected = paddle._C_ops.im2sequence(x, None, [2, 3], [2, 1], [1, 0, 0, 2], [1, 1])
    assert offsets.tolist() == [0, 32, 64]
    assert_same_with_gradient(rows, expected, x)

    rows, offsets = fp.im2sequence(x, 2, stride=2, sizes=paddle.to_tensor([[2, 4], [1, 8]]))
    assert offsets.tolist() == [0, 2, 2]
    assert np.count_nonzero(gradient(rows, x)) == 3 * 2 * 4


@pytest.mark.parametrize(
    "window", [(2,), (3, 2, 1), ([3, 1, 2], 1, [1, 1, 0, 0, 1, 1]), (2, 1, "VALID")]
)
def test_sparse_max_pool3d(window):
    cells = np.sort(np.random.default_rng(0).permutation(2 * 6 * 7 * 8)[:90])
    indices = paddle.to_tensor(np.stack(np.unravel_index(cells, (2, 6, 7, 8))))
    values = paddle.to_tensor(noise(90, 3).numpy().round(), stop_gradient=False)  # With ties.

    def pooled_by(max_pool3d):
        x = paddle.sparse.sparse_coo_tensor(indices, values, [2, 6, 7, 8, 3], stop_gradient=False)
        return max_pool3d(x, *window)

    ours, theirs = pooled_by(fp.max_pool3d), pooled_by(sparse_functional.max_pool3d)
    assert ours.shape == theirs.shape
    assert_array_equal(ours.indices().numpy(), theirs.indices().numpy(), strict=True)
    assert_same_with_gradient(ours.values(), theirs.values(), values)


def test_later_changes_to_arguments_leave_gradients_alone():
    x, sizes = noise(1, 1, 4, 4, requires_grad=True), np.array([[2, 4]])
    rows, _ = fp.im2sequence(x, 2, stride=2, sizes=sizes)
    sizes[0] = (4, 2)
    assert gradient(rows, x)[0, 0].any(axis=1).tolist() == [True, True, False, False]

    values = paddle.to_tensor([[1.0], [2.0]], stop_gradient=False)
    indices = [[0, 0], [0, 0], [0, 0], [0, 1]]
    sparse = paddle.sparse.sparse_coo_tensor(indices, values, [1, 2, 2, 2, 1], stop_gradient=False)
    pooled = fp.max_pool3d(sparse, 2).values()
    ctypes.c_float.from_address(sparse.values().data_ptr()).value = 3
    assert sparse.values().numpy().tolist() == [[3], [2]]
    assert (gradient(pooled, values) != 0).tolist() == [[False], [True]]


X, BOXES = noise(1, 2, 4, 4), random_boxes(2)
SPARSE = noise(1, 2, 2, 2, 3).to_sparse_coo(4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fp.roi_align(X.numpy(), BOXES, [2], 1), TypeError, "x must be a dense Paddle"),
        (lambda: fp.roi_align(X, BOXES, [3], 1), ValueError, "boxes_num: .* add up"),
        (lambda: fp.roi_align(X, BOXES, [1, 1], 1), ValueError, "boxes_num must have a count"),
        (lambda: fp.psroi_pool(X, BOXES, [1, 1], 1), ValueError, "psroi_pool: boxes_num must"),
        (lambda: fp.prior_box(X, X, 1, offset=None), TypeError, "offset must be numbers"),
        (lambda: fp.prior_box(X, X, 1, offset=[0, 0]), ValueError, "offset must be one"),
        (lambda: fp.box_coder(BOXES, [None] * 4, BOXES), TypeError, "box_coder: prior_box_var"),
        (lambda: fp.roi_align(X, BOXES / 0, [2], 1), ValueError, "boxes must be finite"),
        (lambda: fp.nms(BOXES, 0.5, noise(3)), ValueError, "scores must have shape"),
        (lambda: fp.max_pool3d(X, 2), TypeError, "x must be a sparse COO"),
        (lambda: fp.max_pool3d(SPARSE, 2, ceil_mode=True), ValueError, "ceil_mode"),
        (lambda: fp.max_pool3d(SPARSE, 2, 1, [1, 0] * 3), ValueError, "padding must be equal"),
    ],
)
def test_refusals_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()

"""The priors, coding and proposals of foveal.paddle against Paddle's, on random options."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.vision import ops

import foveal.paddle as fp

FLOATS = (np.float32, np.float64)


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def tensor(values, dtype=np.float32):
    """It requires a gradient, so that a result shows whether it passes one on."""
    return paddle.to_tensor(np.asarray(values, dtype), stop_gradient=dtype not in FLOATS)


def boxes_of(rng, count, largest):
    corners = rng.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + largest * rng.uniform(0.05, 1, (count, 2)) ** 2])


def assert_same(ours, theirs, tolerance=0):
    if isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, tolerance)
        return
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert ours.stop_gradient == theirs.stop_gradient
    assert_allclose(ours.numpy(), theirs.numpy(), rtol=tolerance, atol=10 * tolerance)


def on_both(name, *arguments, tolerance=0, **options):
    ours, theirs = (getattr(kind, name)(*arguments, **options) for kind in (fp, ops))
    assert_same(ours, theirs, tolerance)
    return ours


def test_prior_box():
    rng = np.random.default_rng(0)
    for _ in range(200):
        dtype = one_of(rng, *FLOATS)
        maps, images = (tensor(np.zeros((1, 1, *rng.integers(1, n, 2))), dtype) for n in (9, 99))
        sizes = rng.uniform(1, 40, rng.integers(1, 4))
        on_both(
            "prior_box",
            maps,
            images,
            sizes.tolist(),
            one_of(rng, None, [], (sizes * 1.7).tolist()),
            one_of(rng, 2, [], [1.0], [2, 0.5, 3, 2], (1 / 3, 3, 1.0000001, 1.25)),
            rng.random(4).tolist(),
            flip=one_of(rng, False, True),
            clip=one_of(rng, False, True),
            steps=one_of(rng, [0, 0], [8, 0], (8, 5.3)),
            offset=one_of(rng, 0.5, 0, 0.3),
            min_max_aspect_ratios_order=one_of(rng, False, True),
            tolerance=1e-7,
        )


def test_changing_priors_changes_no_later_ones():
    maps = paddle.zeros([1, 1, 1, 1])
    for result in fp.prior_box(maps, maps, 3):
        result.scale_(2)
    on_both("prior_box", maps, maps, 3)


def test_box_coder():
    rng = np.random.default_rng(0)
    for _ in range(200):
        dtype, axis = one_of(rng, *FLOATS), one_of(rng, 0, 1)
        count, others = one_of(rng, 1, 7, 150, 0), one_of(rng, 1, 7, 20, 0)
        priors = tensor(boxes_of(rng, count, 300), dtype)
        variances = tensor(rng.uniform(0.1, 1, (count, 4)), dtype)
        if dtype == np.float32:  # Paddle decodes float64 with the bits of a list's float32.
            variances = one_of(rng, variances, [0.1, 0.2, 0.3, 0.4], (1, 1, 2, 2))
        shape = (count, others, 4) if axis else (others, count, 4)
        targets = {
            "encode_center_size": boxes_of(rng, others, one_of(rng, 300, -300)),
            "decode_center_size": rng.normal(size=shape),
        }
        for code_type, values in targets.items():
            arguments = (tensor(values, dtype), code_type, one_of(rng, False, True), axis)
            tolerance = 1e-5 if dtype == np.float32 else 1e-12
            on_both("box_coder", priors, variances, *arguments, tolerance=tolerance)
            ones = fp.box_coder(priors, [1, 1, 1, 1], *arguments)
            assert_same(fp.box_coder(priors, None, *arguments), ones)


def proposal_inputs(rng, scores, dtype):
    images, per_cell, height, width = scores.shape
    shape = one_of(rng, (-1, 4), (height, width, per_cell, 4))
    spread = one_of(rng, 0.2, 6)
    # Boxes of about a pixel can lie less than `pixel_offset` apart, and then do not overlap.
    anchors = boxes_of(rng, scores[0].size, one_of(rng, 60, 10)) * one_of(rng, 1, 1, 0.05)
    arrays = (
        scores,
        rng.normal(0, spread, (images, 4 * per_cell, height, width)),
        [one_of(rng, (80, 50), (30.5, 200), (3, 3), (0, 0)) for _ in range(images)],
        anchors.reshape(shape),
        rng.uniform(0.5, 1, anchors.shape).reshape(shape),
    )
    return [tensor(array, dtype) for array in arrays]


def test_generate_proposals():
    rng = np.random.default_rng(0)
    empty_images = 0
    for _ in range(300):
        shape = (rng.integers(1, 4), one_of(rng, 1, 3), *rng.integers(1, 25, 2))
        scores = rng.permutation(np.prod(shape)).reshape(shape) / 64 - 3
        threshold = one_of(rng, 0.7, 0.9, 0.5, 0.2, 1.5, 0)
        _, probabilities, counts = on_both(
            "generate_proposals",
            *proposal_inputs(rng, scores, one_of(rng, *FLOATS)),
            # Without NMS, Paddle leaves the best anchors in no order.
            one_of(rng, 6000, 200, 10, 0) if threshold else -1,
            one_of(rng, 1000, 15, -1),
            threshold,
            min_size=one_of(rng, 0.1, 0, 8),
            eta=one_of(rng, 1, 1, 0.99, 0.8, 2),
            pixel_offset=one_of(rng, False, True),
            return_rois_num=True,
            tolerance=1e-5,
        )
        empty_images += counts.tolist()[0] == 1 and probabilities.numpy()[0, 0] == 0
    assert empty_images > 10


def test_generate_proposals_with_ties():
    """Of up to 16 anchors: Paddle's sort of more is not stable."""
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores = rng.choice([0.2, 0.7, -np.inf], (2, 2, 2, 4))
        inputs = proposal_inputs(rng, scores, np.float32)
        options = {"nms_thresh": one_of(rng, 0.1, 0.7, 0), "return_rois_num": True}
        on_both("generate_proposals", *inputs, **options, tolerance=1e-5)


def test_distribute_fpn_proposals():
    rng = np.random.default_rng(0)
    for _ in range(100):
        # With a single box in all, Paddle writes it once for each image.
        dtype, counts = one_of(rng, *FLOATS), rng.choice([0, 2, 40], rng.integers(1, 4))
        rois = boxes_of(rng, counts.sum(), 900)
        rois[::7] = rois[::7, ::-1]
        levels = (*one_of(rng, (2, 5), (1, 2), (3, 9)), one_of(rng, 4, 2), one_of(rng, 224, 56))
        options = (one_of(rng, False, True), tensor(counts, one_of(rng, np.int32, np.int64)))
        on_both("distribute_fpn_proposals", tensor(rois, dtype), *levels, *options)


def test_boxes_within_rounding_of_a_level():
    sides = np.outer([112, 224, 448], 1 + np.arange(-60, 20) * 2.0**-24).reshape(-1, 1)
    rois, count = tensor(sides * [0, 0, 1, 1]), tensor([len(sides)], np.int32)
    on_both("distribute_fpn_proposals", rois, 2, 5, 4, 224, rois_num=count)


def test_counts_are_optional():
    inputs = proposal_inputs(np.random.default_rng(0), np.ones((1, 1, 1, 1)), np.float32)
    assert fp.generate_proposals(*inputs)[2] is None
    rois = tensor([[0, 0, 300, 300], [0, 0, 9, 9], [0, 0, np.nan, 900], [0, 0, np.inf, 1]])
    levels, restore_index, counts = fp.distribute_fpn_proposals(rois, 3, 5, 4, 224)
    assert ([len(level) for level in levels], counts) == ([2, 1, 1], None)
    assert_array_equal(paddle.concat(levels).numpy()[restore_index.numpy()[:, 0]], rois.numpy())


MAPS, BOXES = paddle.ones([1, 1, 2, 2]), paddle.ones([4, 4])
RPN = MAPS, paddle.ones([1, 4, 2, 2]), paddle.ones([1, 2])
DECODE = "decode_center_size"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.prior_box(BOXES, MAPS, 1), "input must be"),
        (lambda: fp.prior_box(MAPS, MAPS, []), "min_sizes must not be empty"),
        (lambda: fp.prior_box(MAPS, MAPS, [2], [2]), "max_sizes must have a larger"),
        (lambda: fp.prior_box(MAPS, MAPS, 1, aspect_ratios=0), "aspect_ratios must be positive"),
        (lambda: fp.prior_box(MAPS, MAPS, [1] * 5000), "at most 4096"),
        (lambda: fp.prior_box(MAPS, MAPS, 1, variance=[1, 1]), "variance must be four"),
        (lambda: fp.prior_box(MAPS, MAPS, 1, steps=8), "steps must be"),
        (lambda: fp.box_coder(BOXES, [1, 1], BOXES), "prior_box_var must be four"),
        (lambda: fp.box_coder(BOXES, BOXES[:1], BOXES), "prior_box_var must have the shape"),
        (lambda: fp.box_coder(BOXES, None, BOXES, "corners"), "code_type must be"),
        (lambda: fp.box_coder(BOXES, None, BOXES[:, None], DECODE), r"must be \[T, 4, 4\]"),
        (lambda: fp.box_coder(BOXES, None, BOXES[None], DECODE, axis=2), "axis must be"),
        (lambda: fp.generate_proposals(*RPN, BOXES[:3], BOXES), "anchors must have shape"),
        (lambda: fp.generate_proposals(*RPN, BOXES, BOXES, eta=0), "eta must be"),
        (lambda: fp.distribute_fpn_proposals(BOXES, 3, 2, 4, 224), "max_level must be"),
        (lambda: fp.distribute_fpn_proposals(BOXES, 2, 5, 4, 224, rois_num=[3]), "must add up"),
    ],
)
def test_refusals_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()

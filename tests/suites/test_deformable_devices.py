"""Known values and refusals of deformable attention, on the host and on each GPU backend."""

from functools import partial

import numpy as np
import pytest

import foveal as fv
from cases.call import fetched
from cases.draw import Inputs

# A level of 2 x 3 pixels and one of 1 x 1, with one head and channel.
SHAPES = [[2, 3], [1, 1]]
VALUE = np.float32([1, 2, 4, 8, 16, 32, 100]).reshape(1, 7, 1, 1)


def sampled(device, x, y, **options):
    """One sample of the first level with weight 2, and its three gradients."""
    arrays = np.ones((1, 1, 1)), VALUE, [[[[[x, y]]]]], [[[[2]]]]
    grad, value, *samples = (fv.to(np.float32(array), device) for array in arrays)
    options |= {"points": [1, 0]}
    result = fv.deformable_attention(value, SHAPES, *samples, **options)
    grads = fv.deformable_attention_backward(grad, value, SHAPES, *samples, **options)
    return [array.ravel().tolist() for array in fetched([result, grads])]


def test_a_sample_between_four_pixels(device):
    # At (0.25, 0.5) in pixels, the rows give 1.25 and 10.
    assert sampled(device, 0.25, 0.5) == [
        [11.25],
        [0.75, 0.25, 0, 0.75, 0.25, 0, 0],
        [2 * 3 * 4.5, 2 * 2 * 8.75],
        [5.625],
    ]


def test_a_sample_at_a_corner_reads_neither_the_next_row_nor_the_next_level(device):
    assert sampled(device, 1, 1) == [[16], [0, 0, 0, 0, 0, 0.5, 0], [-96, -64], [8]]


@pytest.mark.parametrize("x", [1.2, -0.2, 3e38, -3e38, np.inf, -np.inf, np.nan])
def test_a_sample_outside_is_zero(device, x):
    assert sampled(device, x, 0.5) == [[0], [0] * 7, [0, 0], [0]]


@pytest.mark.parametrize(
    ("x", "y", "pixel"), [(0.1, 0.2, 0), (0.2, 0.2, 1), (0.5, 0.25, 5), (np.inf, -3e38, 2)]
)
def test_a_discrete_sample_is_one_pixel(device, x, y, pixel):
    found, hit = VALUE.flat[pixel], 2 * np.eye(7)[pixel]
    assert sampled(device, x, y, discrete=True) == [[2 * found], hit.tolist(), [0, 0], [found]]


def arguments(dtype=np.float32):
    a = Inputs(dtype)
    return {
        "value": a.floats(2, 7, 2, 3),
        "shapes": SHAPES,
        "locations": a.floats(2, 3, 2, 2, 2, 2, low=-0.3, high=1.3),
        "weights": a.floats(2, 3, 2, 2, 2),
    }


def test_gradients_match_finite_differences(backend):
    given, grad = arguments(np.float64), Inputs(np.float64).floats(2, 3, 6)
    grads = fv.deformable_attention_backward(grad, **given, backend=backend)

    def loss(name, step):
        changed = given | {name: given[name] + step.reshape(given[name].shape)}
        return np.vdot(grad, fv.deformable_attention(**changed, backend=backend))

    for name, got in zip(("value", "locations", "weights"), grads, strict=True):
        slopes = [(loss(name, step) - loss(name, -step)) / 2e-6 for step in 1e-6 * np.eye(got.size)]
        np.testing.assert_allclose(got.ravel(), slopes, atol=1e-8)


def test_a_crowd_on_one_pixel_is_counted_exactly(device):
    ones = np.ones((1, 5001, 1, 1, 7), np.float32)
    arrays = ones[:, :, :, 0, 0], VALUE[:, :3], np.stack([ones / 2] * 2, -1), ones
    grad, value, *samples = (fv.to(array, device) for array in arrays)
    grads = fv.deformable_attention_backward(grad, value, [[1, 3]], *samples)
    assert fetched(grads)[0].ravel().tolist() == [0, 35007, 0]


@pytest.mark.parametrize(("x", "share"), [(1, 0.25), (2, 0)])
def test_a_corner_off_the_map_takes_nothing_from_an_infinite_pixel(device, x, share):
    value = np.where(VALUE == 32, VALUE, np.inf)
    arrays = np.ones((1, 1, 1)), value, [[[[[x, 1]]]]], [[[[1]]]]
    grad, value, *samples = (fv.to(np.float32(array), device) for array in arrays)
    result = fv.deformable_attention(value, SHAPES, *samples, points=[1, 0])
    grads = fv.deformable_attention_backward(grad, value, SHAPES, *samples, points=[1, 0])
    assert [array.item() for array in fetched([result, grads[2]])] == [32 * share] * 2


@pytest.mark.parametrize(("images", "heads", "side"), [(65, 2, 3), (2, 5, 24)])
def test_each_image_and_head_is_as_it_would_be_alone(images, heads, side):
    """The larger maps do not all fit in one wave of the cpu backend."""
    a, samples = Inputs(np.float32), (images, side**2, heads, 1, 4)
    grad, value = a.floats(2, images, side**2, heads, 40)
    locations, weights = a.floats(*samples, 2, low=-0.2, high=1.2), a.floats(*samples)

    def results(grad, value, *samples):
        given = value, [[side, side]], *samples
        grads = fv.deformable_attention_backward(grad.reshape(*grad.shape[:2], -1), *given)
        return fv.deformable_attention(*given).reshape(grad.shape), *grads

    together = results(grad, value, locations, weights)
    for image, head in np.ndindex(images, heads):
        one = np.s_[image : image + 1, :, head : head + 1]
        alone = results(grad[one], value[one], locations[one], weights[one])
        for whole, part in zip(together, alone, strict=True):
            assert np.array_equal(whole[one], part)


BAD_SHAPES = [
    ([[2, 3], [1, 2]], "shapes must add up to the 7 pixels of value, got 8"),
    ([[1, 3], [1, 1]], "shapes must add up to the 7 pixels of value, got 4"),
    ([[-2, -3], [1, 1]], "each side in shapes must be at least 1, got -2"),
    ([[7, 1], [0, 1]], "each side in shapes must be at least 1, got 0"),
    ([[2**32, 2**32], [1, 7]], "each side in shapes must be at most 16777216"),
]


@pytest.mark.parametrize(("shapes", "message"), BAD_SHAPES)
def test_bad_shapes_are_refused(device, shapes, message):
    given = arguments() | {"shapes": shapes, "out": np.full((2, 3, 6), 7, np.float32)}
    given = {name: fv.to(np.array(array), device) for name, array in given.items()}
    with pytest.raises(ValueError, match=f"^deformable_attention: {message}"):
        fv.deformable_attention(**given)
    assert (fv.to(given["out"], "cpu") == 7).all()


@pytest.mark.parametrize("shapes", [shapes for shapes, _ in BAD_SHAPES])
def test_bad_shapes_on_a_gpu_give_zeros_until_they_are_reported(gpu, shapes):
    given, grad = arguments() | {"shapes": shapes}, fv.to(np.ones((2, 3, 6), np.float32), gpu)
    given = {name: fv.to(np.array(array), gpu) for name, array in given.items()}
    for call in (fv.deformable_attention, partial(fv.deformable_attention_backward, grad)):
        with fv.context(check_values="deferred"):
            results = call(**given)
        with pytest.raises(
            ValueError, match=r"earlier call of deformable_attention\w*, shapes must"
        ):
            fv.synchronize(gpu)
        assert not any(array.any() for array in fetched(results))


@pytest.mark.parametrize("name", ["locations", "weights"])
def test_float64_samples_need_float64_values(name):
    with pytest.raises(TypeError, match=f"^deformable_attention: {name} must be .*, got float64"):
        fv.deformable_attention(**arguments() | {name: arguments(np.float64)[name]})


FLAT = {"locations": np.zeros((2, 3, 2, 4, 2), "f4"), "weights": np.zeros((2, 3, 2, 4), "f4")}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"value": VALUE[0]}, r"value must have shape \[N, S, heads, C\]"),
        ({"shapes": [7, 1]}, r"shapes must have shape \[L, 2\]"),
        ({"shapes": [[7, 1]]}, r"locations must have shape \[2, Q, 2, 1, P, 2\]"),
        ({"points": [2, 2]}, r"locations must have shape \[2, Q, 2, K, 2\] beside points"),
        ({"weights": FLAT["weights"]}, r"weights must have shape \[N, Q, heads, L, P\]"),
        (FLAT | {"points": [4]}, r"points must have shape \[L\]"),
        (FLAT | {"points": [1, 2]}, "points must add up to the 4 of locations, got 3"),
        (FLAT | {"points": [5, -1]}, "points must be at least 0, got -1"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(ValueError, match=f"^deformable_attention: {message}"):
        fv.deformable_attention(**arguments() | changes)

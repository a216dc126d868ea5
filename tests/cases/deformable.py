import numpy as np

import foveal as fv
from cases.call import Args, cast, finite_abs
from cases.case import case, example, limit
from cases.draw import FLOATS, NOT_FINITE, TINY, vast

# Products of large values would overflow in one order of summation, and not in another.
FEATURE_SPECIALS = [*NOT_FINITE, *TINY]


def pyramid_example(a):
    shapes = a.put(np.int64([[9, 11], [5, 6], [3, 3]]))
    locations = a.floats(2, 50, 3, 3, 4, 2, low=-0.2, high=1.2)
    return a.floats(2, 138, 3, 32), shapes, locations, a.floats(2, 50, 3, 3, 4)


def one_point(pixels, shapes):
    return vast(1, pixels, 1, 1), shapes, vast(1, 1, 1, 1, 1, 2), vast(1, 1, 1, 1, 1)


@limit("each side in shapes must be at most 16777216", *one_point(2**25, [[1, 2**25]]))
@limit("value must have axes of at most 1073741823", *one_point(2**30, [[2**15, 2**15]]))
@example(lambda a: Args(*pyramid_example(a)))
@case(fv.deformable_attention, factors=["value", "weights"])
def deformable_attention(draw):
    levels = draw.integer(1, 5)
    shapes = [draw.several(2, 4, 1, 2, 7, 16) for _ in range(levels)]
    images, heads = draw.integer(1, 2), draw.one_of(2, 1, 3, 8)
    samples = [images, draw.size([5, 1, 33, 0], [300]), heads]
    options = {"discrete": draw.one_of(False, False, True)}
    if draw.flag():
        options["points"] = draw.several(levels, 3, 6, 1, 0, 17)
        samples += [sum(options["points"])]
    else:
        samples += [levels, draw.one_of(4, 1, 2, 9)]
    locations = draw.rng.uniform(-0.3, 1.3, (*samples, 2))
    if draw.flag():
        locations = (locations * 8).round() / 8  # On the edges of cells, and in crowds.
    weights = draw.rng.uniform(-1, 1, samples)
    if not draw.linear:
        weights = draw.with_specials(weights, [np.nan, *TINY])
    pixels = sum(height * width for height, width in shapes)
    types = [draw.dtype, *(dtype for dtype in FLOATS if dtype != np.float64)]
    return Args(
        draw.features(images, pixels, heads, draw.channels(), specials=FEATURE_SPECIALS),
        draw.indices(shapes),
        draw.array(draw.with_specials(locations), draw.one_of(*types)),
        draw.array(weights, draw.one_of(*types)),
        **options,
    )


def gradient_magnitudes(call):
    """A location's gradient is a difference of corners, times its weight and its level's side."""
    of_values, _, of_weights = call.magnitudes(["grad", "value", "weights"])
    a = call.arguments
    value, grad, weights = (finite_abs(cast(a[x], float)) for x in ("value", "grad", "weights"))
    rows = grad.reshape(*weights.shape[:3], value.shape[3]) * value.max(axis=1, keepdims=True)
    dots = rows.sum(axis=3).reshape(*rows.shape[:3], *[1] * (weights.ndim - 3))
    return of_values, (weights * dots * np.max(a["shapes"]))[..., None], of_weights


@example(lambda a: Args(a.floats(2, 50, 96), *pyramid_example(a)))
@case(fv.deformable_attention_backward, magnitudes=gradient_magnitudes, out="all")
def deformable_attention_backward(draw, forward, y):
    return Args(grad=draw.features(*y.shape, specials=FEATURE_SPECIALS))

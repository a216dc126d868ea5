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


# Whether infinities cancel depends on how the sums of a convolution are nested.
CONV_SPECIALS = [np.nan, *TINY]


def conv_example(a):
    offset = a.floats(2, 36, 7, 9, low=-2, high=2)
    return a.floats(2, 8, 9, 11), offset, a.floats(6, 4, 3, 3)


def one_tap(*sides):
    return vast(1, 1, *sides), vast(1, 2, *sides), vast(1, 1, 1, 1)


@limit("each side of x with its padding must be at most 16777216", *one_tap(1, 2**25))
@limit("the pixels of x must be at most 1073741823", *one_tap(2**15, 2**15))
@example(lambda a: Args(*conv_example(a), a.floats(6), mask=a.floats(2, 18, 7, 9)))
@case(fv.deform_conv2d, factors=["x", "weight", "bias", "mask"])
def deform_conv2d(draw):
    groups, offset_groups = draw.one_of((1, 1), (1, 2), (2, 1), (3, 2), (12, 1), (12, 12))
    channels = np.lcm(groups, offset_groups) * draw.one_of(1, 3, *[17] * (groups < 3))
    outputs = groups * draw.size([1, 2, 7, 0], [1, 11])
    kernel, stride, dilation = (np.array(draw.several(2, 1, 2, 3)) for _ in range(3))
    padding = np.array(draw.several(4, 0, 1, 2))
    slack = np.array([draw.size([2, 0, 8], [30]) for _ in range(2)])
    sides = np.maximum(dilation * (kernel - 1) + 1 + slack - padding[:2] - padding[2:], 1)
    size = (sides + padding[:2] + padding[2:] - dilation * (kernel - 1) - 1) // stride + 1
    images, samples = draw.integer(1, 2), offset_groups * kernel.prod()
    offset = draw.rng.uniform(-3, 3, (images, 2 * samples, *size))
    if draw.flag():
        offset = (offset * 2).round() / 2  # On the edges of cells.
    mask = draw.rng.uniform(-1, 1, (images, samples, *size))
    types = [draw.dtype, *(dtype for dtype in FLOATS if dtype != np.float64)]
    return Args(
        draw.features(images, channels, *sides, specials=CONV_SPECIALS),
        draw.array(draw.with_specials(offset), draw.one_of(*types)),
        draw.features(outputs, channels // groups, *kernel, specials=CONV_SPECIALS),
        draw.features(outputs, specials=CONV_SPECIALS) if not draw.linear and draw.flag() else None,
        stride=tuple(stride.tolist()),
        padding=tuple(padding.tolist()),
        dilation=tuple(dilation.tolist()),
        mask=draw.array(mask, draw.one_of(*types)) if draw.flag() else None,
    )


def conv_gradient_magnitudes(call):
    """An offset's gradient is a difference of corners, each at most the largest input."""
    sizes = call.magnitudes(["grad", "x", "weight", "mask"])
    a = call.arguments
    if a.get("offset_grad", True):
        x, grad, weight = (finite_abs(cast(a[name], float)) for name in ("x", "grad", "weight"))
        bound = np.einsum("nohw,o->nhw", grad, weight.sum(axis=1).max(axis=(1, 2))) * x.max()
        sizes[int(a.get("input_grad", True))] = bound[:, None]
    return sizes


@example(lambda a: Args(a.floats(2, 6, 7, 9), *conv_example(a), mask=a.floats(2, 18, 7, 9)))
@case(fv.deform_conv2d_backward, magnitudes=conv_gradient_magnitudes, out="all")
def deform_conv2d_backward(draw, forward, y):
    flags = ("input_grad", "offset_grad", "weight_grad", "bias_grad", "mask_grad")
    wanted = {flag: draw.linear or draw.one_of(True, True, False) for flag in flags}
    return Args(grad=draw.features(*y.shape, specials=CONV_SPECIALS), **wanted)

import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import vast

CROPPED = {"padding": 1, "sizes": [[7, 40], [3, 9]]}


@limit("kernel_size must be at most 1073741823", vast(1, 1, 8, 8), 2**30, padding=2**29)
@limit("MemoryError im2sequence: ", vast(1, 1, 8, 8), 10**4, padding=10**4)
@example(lambda a: Args(a.floats(2, 9, 7, 40), 3, **CROPPED))
@case(fv.im2sequence)
def im2sequence(draw):
    shape = draw.map_shape()
    padding, dilation = draw.several(4, 0, 0, 1, 4), draw.several(2, 1, 1, 2, 5)
    padded = np.add(shape[2:], padding[:2]) + padding[2:]
    kernel = np.minimum(draw.several(2, 3, 1, 2, 4, 16, 35), (padded - 1) // dilation + 1)
    stride = np.array(draw.several(2, 1, 1, 2, 3, 16))
    while np.prod([*shape, *kernel]) > stride.prod() * (4e6 if draw.large else 1e5):
        stride[np.argmax(kernel / stride)] *= 2
    options = {"stride": tuple(stride), "padding": padding, "dilation": dilation}
    if draw.flag():
        options["out_stride"] = draw.one_of(1, 3)
        largest = np.multiply(shape[2:], options["out_stride"])
        options["sizes"] = draw.indices(draw.rng.integers(0, largest + 1, (shape[0], 2)))
    return Args(draw.features(*shape), tuple(kernel), **options)


@example(lambda a: Args(a.floats(307, 81), (2, 9, 7, 40), 3, **CROPPED))
@case(fv.im2sequence_backward, factors=["grad"])
def im2sequence_backward(draw, forward, y):
    return Args(input_shape=forward["x"].shape, channels_last=draw.flag())

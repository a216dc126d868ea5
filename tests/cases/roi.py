import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import FLOATS, TINY, vast

X, BOX = vast(1, 1, 8, 8), np.float32([[0, 1, 1, 5, 5]])
TURNED = np.float32([[0, 3, 3, 4, 4, 1]])
SHAPE = (2, 19, 20, 24)


def rois(draw, images, extent, is_rotated=False):
    count, dtype = draw.size([1, 2, 9, 0], [150, 400]), draw.one_of(*FLOATS)
    corners = draw.rotated_boxes(count, extent, 5) if is_rotated else draw.boxes(count, extent)
    corners = draw.with_specials(corners, [*TINY, 17e6, -3e9, 1e30, -1e30, 3e38])
    largest = 6e4 if dtype == np.float16 else np.inf
    corners = corners.clip(-largest, largest)
    if draw.flag():
        return draw.ragged(draw.array(corners, dtype), images)
    return draw.array(np.column_stack([draw.rng.integers(0, images, count), corners]), dtype)


def sampling(draw):
    return {"sampling_ratio": draw.one_of(0, 2, 1, 5), "aligned": draw.flag()}


def single_scale(draw, is_rotated=False):
    shape, scale = draw.map_shape(), draw.one_of(1, 0.25, 0.3)
    boxes = rois(draw, shape[0], max(shape[2:]) / scale, is_rotated)
    bins = draw.several(2, 1, 2, 7, 14, 17)
    return Args(draw.features(*shape), boxes, bins, spatial_scale=scale, **sampling(draw))


@limit("x must have axes from 0 to 1073741823", vast(1, 1, 1, 2**30), BOX, 1)
@limit("number of boxes must be at most 1073741823", X, vast(2**30, 5), 1)
@limit("sampling_ratio must be at most 1024", X, BOX, 1, sampling_ratio=1025)
@limit("MemoryError roi_align: cannot allocate", X, BOX, 2**29)
@example(lambda a: Args(a.floats(*SHAPE), a.ragged(40, 9), (3, 4)))
@case(fv.roi_align, factors=["x"])
def roi_align(draw):
    return single_scale(draw)


@limit("MemoryError roi_align_backward", X, BOX, (1, 1, 2**20, 2**20))
@example(lambda a: Args(a.floats(49, 19, 3, 4), a.ragged(40, 9), SHAPE, channels_last=True))
@case(fv.roi_align_backward, factors=["grad"])
def roi_align_backward(draw, forward, y):
    return Args(input_shape=forward["x"].shape, channels_last=draw.one_of(None, False, True))


@limit("number of boxes must be at most 1073741823", X, vast(2**30, 6), 1)
@limit("sampling_ratio must be at most 1024", X, TURNED, 1, sampling_ratio=1025)
@limit("MemoryError rotated.roi_align: cannot allocate", X, TURNED, 2**29)
@case(fv.rotated.roi_align, factors=["x"])
def rotated_roi_align(draw):
    return single_scale(draw, is_rotated=True)


@limit("MemoryError rotated.roi_align_backward", X, TURNED, (1, 1, 2**20, 2**20))
@case(fv.rotated.roi_align_backward, factors=["grad"])
def rotated_roi_align_backward(draw, forward, y):
    return roi_align_backward.make(draw, forward, y)


@limit("at most 32, got 33", [X] * 33, BOX, 1, spatial_scales=[1] * 33)
@case(fv.multi_scale_roi_align, factors=["features"])
def multi_scale_roi_align(draw):
    images, channels, height, width = draw.map_shape()
    levels, extent = range(draw.integer(2, 4)), 4 * max(height, width)
    maps = [draw.features(images, channels, -(-height >> i), -(-width >> i)) for i in levels]
    bins = tuple(draw.size([1, 3, 7], [7, 14]) for _ in range(2))
    pyramid = {"spatial_scales": [0.25 / 2**i for i in levels], "canonical_scale": extent / 2}
    return Args(maps, rois(draw, images, extent), bins, **pyramid, **sampling(draw))


@case(fv.multi_scale_roi_align_backward, factors=["grad"], out="all")
def multi_scale_roi_align_backward(draw, forward, y):
    shapes = [x.shape for x in forward["features"]]
    return Args(input_shapes=shapes, channels_last=draw.one_of(None, False, True))


def pixel_pooling(draw, is_position_sensitive=False):
    images, channels, *sides = draw.map_shape()
    scale, bins = draw.one_of(1, 0.25, 0.3), draw.several(2, 1, 2, 7, 17)
    if is_position_sensitive:
        bins, channels = draw.one_of((1, 1), (2, 1), (2, 3)), min(channels, 33)
        channels *= bins[0] * bins[1]
    boxes = rois(draw, images, max(sides) / scale)
    options = {"spatial_scale": scale, "rounding": draw.one_of("exact", "float", "rfcn")}
    return Args(draw.features(images, channels, *sides), boxes, bins, **options)


@limit("number of boxes must be at most 1073741823", X, vast(2**30, 5), 1)
@limit("MemoryError roi_pool: cannot allocate", X, BOX, 2**29)
@case(fv.roi_pool)
def roi_pool(draw):
    return pixel_pooling(draw)


@limit("x must have at most 2147483647 pixels", vast(1, 1, 2**16, 2**15), BOX, 1)
@case(fv.roi_pool_with_argmax, out="all")
def roi_pool_with_argmax(draw):
    return pixel_pooling(draw)


@case(fv.roi_pool_backward, factors=["grad"])
def roi_pool_backward(draw, forward, y):
    return Args(argmax=draw.laid_out(y[1]), **roi_align_backward.make(draw, forward, y).keywords)


@limit("number of boxes must be at most 1073741823", X, vast(2**30, 5), 1)
@case(fv.ps_roi_pool, factors=["x"])
def ps_roi_pool(draw):
    return pixel_pooling(draw, is_position_sensitive=True)


@limit("MemoryError ps_roi_pool_backward", X, BOX, (1, 64, 2**20, 2**20))
@case(fv.ps_roi_pool_backward, factors=["grad"])
def ps_roi_pool_backward(draw, forward, y):
    return roi_align_backward.make(draw, forward, y)


@limit("number of boxes must be at most 1073741823", X, vast(2**30, 5), 1)
@limit("sampling_ratio must be at most 1024", X, BOX, 1, sampling_ratio=1025)
@case(fv.ps_roi_align, factors=["x"])
def ps_roi_align(draw):
    args = pixel_pooling(draw, is_position_sensitive=True)
    return Args(*args.positional, spatial_scale=args.keywords["spatial_scale"], **sampling(draw))


@case(fv.ps_roi_align_backward, factors=["grad"])
def ps_roi_align_backward(draw, forward, y):
    return roi_align_backward.make(draw, forward, y)

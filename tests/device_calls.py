"""One small call of each operator, on any device, for the tests and the table of operators."""

import dataclasses

import numpy as np

import foveal as fv
from foveal import sparse, yolo


class Inputs:
    """Makes the same arrays each time, and hands them to `put`, which moves them to a device."""

    def __init__(self, put, dtype):
        self.put = put
        self.dtype = dtype
        self._rng = np.random.default_rng(0)

    def floats(self, *shape, low=-1.0, high=1.0):
        return self.put(self._rng.uniform(low, high, shape).astype(self.dtype))

    def boxes(self, count, side=24.0):
        corners = self._rng.uniform(-2, side, (count, 2))
        sizes = self._rng.uniform(1, side / 3, (count, 2))
        return self.put(np.hstack([corners, corners + sizes]).astype(self.dtype))

    def ragged(self, *lengths, side=24.0):
        return fv.Ragged.from_lengths(self.boxes(sum(lengths), side), lengths)

    def image(self, height, width):
        return self.put(self._rng.integers(256, size=(height, width, 3), dtype=np.uint8))

    def sites(self, channels=20):
        shape = (2, 6, 9, 11)
        cells = self._rng.permutation(np.prod(shape))[:300]
        coords = np.stack(np.unravel_index(cells, shape), axis=1).astype(np.int32)
        return sparse.Tensor(self.put(coords), self.floats(300, channels), shape)


def _layer(a, **options):
    x = a.sites()
    return x, sparse.rulebook(x, 3, **(options or {"stride": 2, "padding": 1}))


def _rulebooks(a):
    books = [_layer(a)[1], _layer(a, submanifold=True)[1]]
    return [(book.output_coords, book.pairs, book.counts) for book in books]


def _max_pool_backward(a):
    x, book = _layer(a)
    y = sparse.max_pool(x, book)
    return sparse.max_pool_backward(a.floats(y.nnz, 20), x, y, book, ties="first")


def _conv_backward(a):
    x, book = _layer(a, submanifold=True)
    return sparse.conv_backward(a.floats(300, 70), x, book, a.floats(3, 3, 3, 20, 70))


def _from_pairs(a):
    x, book = _layer(a)
    return sparse.rulebook_from_pairs(x, sparse.max_pool(x, book), book.pairs, book.counts, 3).pairs


def _heads(a):
    return [a.floats(2, 21, side, side, low=-4, high=3) for side in (8, 4, 2)]


V5 = yolo.preset("yolov5", size=64, num_classes=2, normalized=True)
WINDOWS = {"padding": 1, "sizes": [[7, 40], [3, 9]]}

CALLS = {
    "box_clip": lambda a: fv.box_clip(a.ragged(300, 0, 7), [[20, 25], [5, 5], [9, 14]]),
    "box_iou": lambda a: fv.box_iou(a.boxes(30), a.boxes(41)),
    "yolo_decode": lambda a: fv.yolo_decode(
        a.floats(2, 90, 7), a.floats(90, 2, low=1, high=9), 8, [9, 13], logits=True, return_max=True
    ),
    "roi_align": lambda a: fv.roi_align(a.floats(2, 19, 20, 24), a.ragged(40, 9), (3, 4)),
    "roi_align_backward": lambda a: fv.roi_align_backward(
        a.floats(49, 19, 3, 4), a.ragged(40, 9), (2, 19, 20, 24), channels_last=True
    ),
    "im2sequence": lambda a: fv.im2sequence(a.floats(2, 9, 7, 40), 3, **WINDOWS),
    "im2sequence_backward": lambda a: fv.im2sequence_backward(
        a.floats(307, 81), (2, 9, 7, 40), 3, **WINDOWS
    ),
    "nms": lambda a: fv.nms(a.ragged(2500, 0, 70, side=200), a.floats(2570), 0.5),
    "nms_padded": lambda a: fv.nms_padded(a.ragged(90, 4), a.floats(94), 0.3, max_detections=20),
    "yolo.preprocess": lambda a: yolo.preprocess(
        [a.image(50, 90), a.image(33, 7)], V5, dtype=np.dtype(a.dtype).name
    )[0],
    "yolo.postprocess": lambda a: yolo.postprocess(_heads(a), V5),
    "yolo.postprocess_padded": lambda a: yolo.postprocess_padded(_heads(a), V5, multi_label=True),
    "sparse.rulebook": _rulebooks,
    "sparse.max_pool": lambda a: sparse.max_pool(*_layer(a)),
    "sparse.max_pool_backward": _max_pool_backward,
    "sparse.voxelize": lambda a: sparse.voxelize(
        a.floats(3000, 4), (0.25, 0.25, 0.5), (-1, -1, -1, 1, 1, 0.5), max_points=9, max_voxels=150
    ),
    "sparse.conv": lambda a: sparse.conv(*_layer(a), a.floats(3, 3, 3, 20, 24), a.floats(24)),
    "sparse.conv_backward": _conv_backward,
    "sparse.to_dense": lambda a: sparse.to_dense(a.sites()),
    "sparse.from_dense": lambda a: sparse.from_dense(sparse.to_dense(a.sites(3))),
}

#: Operators that have no GPU kernels.
HOST_CALLS = {
    "box_convert": lambda a: fv.box_convert(a.boxes(3), "xyxy", "xywh"),
    "box_encode": lambda a: fv.box_encode(a.boxes(3), a.boxes(3)),
    "box_decode": lambda a: fv.box_decode(a.floats(3, 4), a.boxes(3)),
    "yolo_box": lambda a: fv.yolo_box(a.floats(1, 6, 2, 2), [[64, 64]], [10, 13], 1, 0.1, 32),
    "multi_scale_roi_align": lambda a: fv.multi_scale_roi_align(
        [a.floats(1, 2, 8, 8), a.floats(1, 2, 4, 4)], a.ragged(3), 2, spatial_scales=[0.25, 0.125]
    ),
    "sparse.rulebook_from_pairs": _from_pairs,
    "sparse.avg_pool": lambda a: sparse.avg_pool(*_layer(a)),
    "sparse.coalesce": lambda a: sparse.coalesce(a.sites()),
}


def arrays_in(result):
    """Every array of an operator's result, in a fixed order."""
    if isinstance(result, fv.Ragged):
        result = [result.values, result.offsets]
    elif isinstance(result, sparse.Tensor):
        result = [result.coords, result.values]
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_in(part)]
    return [] if result is None else [result]


def fetched(result):
    return [fv.to(array, "cpu") for array in arrays_in(result)]


def absence_of(backend):
    """Why a backend cannot run here, or None."""
    (info,) = (info for info in fv.describe_backends() if info.name == backend)
    return None if info.available else f"{backend} is absent: {info.detail}"

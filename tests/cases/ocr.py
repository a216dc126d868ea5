import numpy as np

import foveal as fv
from cases.call import Args
from cases.case import case, example, limit
from cases.draw import NOT_FINITE, TINY, vast

PHOTO = vast(9, 9, 3, dtype=np.uint8)


def photo(draw):
    shape = [draw.size([1, 2, 9, 47, 130], [300]) for _ in range(2)]
    shape += draw.one_of([3], [], [1], [4])
    return draw.laid_out(draw.rng.integers(0, 256, shape, np.uint8))


def normalization(draw):
    return {
        "channel_order": draw.one_of("rgb", "bgr"),
        "mean": draw.one_of(127.5, (124, 116, 104)),
        "dtype": np.dtype(draw.dtype).name,
    }


@limit("images must be at most 1048576", vast(2**20 + 1, 1, 1, 3, dtype=np.uint8))
@limit("max_side must be at most 1048576", PHOTO, max_side=2**20 + 1)
@example(lambda a: Args([a.image(50, 90), a.image(33, 7)], min_side=64, dtype=a.dtype))
@case(fv.ocr.preprocess)
def preprocess(draw):
    sides = {"min_side": draw.size([0, 40], [400]), "max_side": draw.size([32, 100], [500])}
    images = [photo(draw) for _ in range(draw.integer(1, 2))]
    return Args(images, **sides, multiple=draw.one_of(32, 1), **normalization(draw))


@limit("size of probability must be at most 1073741823", vast(2**15, 2**15))
@example(lambda a: Args(a.floats(40, 70, low=-0.4)))
@case(fv.ocr.find_lines, check_values=False)
def find_lines(draw):
    size = tuple(draw.size([1, 5, 64, 70], [500]) for _ in range(2))
    blobs = np.kron(draw.rng.random(size), np.ones(draw.several(2, 1, 3, 7)))[: size[0], : size[1]]
    letterbox = fv.yolo.Letterbox((9, 9), size, size, draw.one_of(1, 0.7), 3, 0, 0)
    return Args(
        draw.array(draw.with_specials(blobs)),
        letterbox if draw.flag() else None,
        threshold=draw.one_of(0.3, 0.6, 0),
        score_threshold=draw.one_of(0.5, 0.8),
        min_size=draw.one_of(3, 0),
    )


@limit("number of boxes must be at most 1073741823", PHOTO, vast(2**30, 5))
@limit("height must be at most 1048576", PHOTO, [], height=2**20 + 1)
@limit("sides of image must be at most 1048576", vast(2**20 + 1, 1, dtype=np.uint8), [])
@limit("max_width must be at most 1048576", PHOTO, [], max_width=2**20 + 1)
@example(lambda a: Args(a.image(30, 40), a.rotated_boxes(3, 5), height=8, dtype=a.dtype))
@case(fv.ocr.crop_lines)
def crop_lines(draw):
    boxes = draw.rotated_boxes(draw.size([1, 3, 0], [30]), 60, 5)
    boxes = draw.with_specials(boxes, [*TINY, 6e4, -6e4])
    sizes = {"height": draw.size([1, 5, 13], [48]), "max_width": draw.one_of(9, 150)}
    return Args(photo(draw), draw.array(boxes), min_width=0, **sizes, **normalization(draw))


@limit("steps in scores must be at most 1073741823", vast(2**15, 2**15, 1))
@limit("classes in scores must be at most 1073741823", vast(1, 1, 2**30))
@example(lambda a: Args(a.floats(3, 9, 40), logits=True))
@case(fv.ocr.ctc_decode, check_values=False)
def ctc_decode(draw):
    items, steps = draw.integer(0, 3), draw.size([1, 9, 0], [80])
    classes = draw.size([1, 2, 7, 37, 257, 600], [5000])
    kind = draw.one_of({}, {"logits": True}, {"sums_to_one": True})
    return Args(
        draw.features(items, steps, classes, specials=[*NOT_FINITE, *TINY]),
        lengths=draw.indices(draw.rng.integers(0, steps + 1, items)) if draw.flag() else None,
        blank=draw.one_of(0, -1),
        **kind,
    )

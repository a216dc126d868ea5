"""Instance masks: from YOLO's prototypes, from Mask R-CNN's grids, and as COCO's RLE."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, noise
from workload import Call, Peer, Row

Size = tuple[int, int]
INPUT, PHOTO = (640, 640), (800, 1333)
STRIDE = 4  # Pixels per cell of the prototypes.


def boxes_in(size: Size, count: int, smallest: float, largest: float) -> Floats:
    """With whole corners, on which OpenCV's resize samples where foveal does."""
    rng = np.random.default_rng(0)
    scales = rng.uniform(np.log(smallest), np.log(largest), (count, 1))
    sides = np.minimum(np.exp(scales + rng.normal(0, 0.3, (count, 2))), size[::-1]).round().clip(1)
    corners = (rng.random((count, 2)) * (size[::-1] - sides)).round()
    return np.hstack([corners, corners + sides]).astype(np.float32)


def blobs(count: int, side: int, features: int) -> Floats:
    """Smooth noise [count, side, side], with about so many features per side."""
    distances = np.linspace(0, features, side)[:, None] - np.arange(features + 1)
    weights = np.exp(-(distances**2)).astype(np.float32)
    return weights @ noise(count, features + 1, features + 1) @ weights.T


def yolo_inputs(count: int, sides: Size) -> tuple[Floats, Floats, Floats]:
    prototypes = blobs(32, INPUT[0] // STRIDE, 16)
    return prototypes, noise(count, 32, seed=1), boxes_in(INPUT, count, *sides)


def yolo_in_foveal(count: int, sides: Size, is_dense: bool) -> Call:
    run = partial(fv.yolo.assemble_masks, *yolo_inputs(count, sides), input_size=INPUT)
    return (lambda: run().dense()) if is_dense else run


def yolo_in_opencv(count: int, sides: Size, is_dense: bool, multiplies_once: bool) -> Call:
    """Resizes only the cells under each box. One product for all masks can beat one per box."""
    import cv2

    prototypes, coefficients, boxes = yolo_inputs(count, sides)
    flat = prototypes.reshape(32, -1)

    def run() -> Any:
        windows = np.ceil(boxes).astype(int)
        cells = ((windows + np.array([-2, -2, 5, 5])) // STRIDE).clip(0).tolist()
        logits = (
            (coefficients @ flat).reshape(count, *prototypes.shape[1:]) if multiplies_once else flat
        )
        masks: Any = np.zeros((count, *INPUT), bool) if is_dense else []
        for k, (x1, y1, x2, y2) in enumerate(windows.tolist()):
            left, top, right, bottom = cells[k]
            if multiplies_once:
                patch = logits[k, top:bottom, left:right]
            else:
                under = prototypes[:, top:bottom, left:right]
                patch = (coefficients[k] @ under.reshape(32, -1)).reshape(under.shape[1:])
            large = cv2.resize(patch, None, fx=STRIDE, fy=STRIDE)
            inside = large[
                y1 - STRIDE * top : y2 - STRIDE * top, x1 - STRIDE * left : x2 - STRIDE * left
            ]
            if is_dense:
                np.greater(inside, 0, out=masks[k, y1:y2, x1:x2])
            else:
                masks.append(inside > 0)
        return masks

    return run


def paste_inputs(count: int, sides: Size) -> tuple[Floats, Floats]:
    """Probabilities that fade towards the edge, as an object's do."""
    radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 28, dtype=np.float32)] * 2))
    logits = 2 * blobs(count, 28, 4) + 12 - 20 * radii**2
    return 1 / (1 + np.exp(-logits)), boxes_in(PHOTO, count, *sides)


def paste_in_foveal(count: int, sides: Size, is_dense: bool) -> Call:
    run = partial(fv.paste_masks, *paste_inputs(count, sides), PHOTO)
    return (lambda: run().dense()) if is_dense else run


def paste_in_opencv(count: int, sides: Size, is_dense: bool) -> Call:
    import cv2

    grids, boxes = paste_inputs(count, sides)

    def run() -> Any:
        masks: Any = np.zeros((count, *PHOTO), bool) if is_dense else []
        for k, (x1, y1, x2, y2) in enumerate(boxes.astype(int).tolist()):
            large = cv2.resize(grids[k], (x2 - x1, y2 - y1))
            if is_dense:
                np.greater_equal(large, 0.5, out=masks[k, y1:y2, x1:x2])
            else:
                masks.append(large >= 0.5)
        return masks

    return run


def pasted(count: int, sides: Size) -> Any:
    return fv.paste_masks(*paste_inputs(count, sides), PHOTO)


def rle_in_pycocotools(count: int, sides: Size) -> Call:
    """Making the dense, column-major array that it needs is not timed."""
    from pycocotools import mask

    dense = pasted(count, sides).dense().view(np.uint8)
    return partial(mask.encode, np.asfortranarray(dense.transpose(1, 2, 0)))


def same_masks(ours: Any, theirs: Any) -> None:
    """OpenCV rounds differently, and repeats the edge of a pasted mask."""
    if isinstance(theirs, list):
        assert abs(np.sum(ours) - sum(map(np.sum, theirs))) < 1e-3 * np.sum(ours)
    else:
        assert np.count_nonzero(ours != theirs) < 1e-3 * np.count_nonzero(ours)


def same_rle(ours: Any, theirs: Any) -> None:
    assert [code["counts"].encode() for code in ours] == [code["counts"] for code in theirs]


def as_it_is(result: Any) -> Any:
    return result


def yolo_row(name: str, count: int, sides: Size, is_dense: bool) -> Row:
    opencv: Callable[..., Call] = partial(yolo_in_opencv, count, sides, is_dense)
    peers = [
        Peer("OpenCV", partial(opencv, False), as_it_is),
        Peer("OpenCV, one product", partial(opencv, True), as_it_is),
    ]
    return Row(
        f"yolo.assemble_masks, {name}",
        partial(yolo_in_foveal, count, sides, is_dense),
        peers,
        written_bytes=lambda: is_dense * count * INPUT[0] * INPUT[1],
        check=same_masks,
    )


def paste_row(name: str, count: int, sides: Size, is_dense: bool) -> Row:
    return Row(
        f"paste_masks, {name}",
        partial(paste_in_foveal, count, sides, is_dense),
        [Peer("OpenCV", partial(paste_in_opencv, count, sides, is_dense), as_it_is)],
        written_bytes=lambda: is_dense * count * PHOTO[0] * PHOTO[1],
        check=same_masks,
    )


def rle_row(name: str, count: int, sides: Size) -> Row:
    peers = [Peer("pycocotools", partial(rle_in_pycocotools, count, sides), as_it_is)]
    return Row(f"masks.rle, {name}", lambda: pasted(count, sides).rle, peers, check=same_rle)


def rows() -> list[Row]:
    return [
        yolo_row("30 at 640 x 640", 30, (32, 400), False),
        yolo_row("30 at 640 x 640, dense", 30, (32, 400), True),
        paste_row("100 into 800 x 1333", 100, (32, 600), False),
        paste_row("100 into 800 x 1333, dense", 100, (32, 600), True),
        rle_row("100 at 800 x 1333", 100, (32, 600)),
    ]


def cliffs() -> list[Row]:
    return [
        yolo_row("300 tiny boxes", 300, (4, 16), False),
        yolo_row("300 boxes that fill the image", 300, (600, 900), False),
        paste_row("1,000 tiny boxes", 1000, (4, 16), False),
        paste_row("boxes that fill the image", 100, (1200, 2000), False),
        rle_row("boxes that fill the image", 20, (1200, 2000)),
    ]

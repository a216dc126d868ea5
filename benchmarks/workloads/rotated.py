from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, threads
from rotated_layouts import ROTATED_LAYOUTS, shelves, tower
from workload import Call, Peer, Row
from workloads.nms import laid_out, name_of

NMS_IOU = 0.1


def clustered(count: int, extent: float, seed: int = 0) -> Floats:
    """Ten jittered boxes per object, in any order."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform([0, 0, 30, 15, -3], [extent, extent, 90, 45, 3], (count // 10, 5))
    boxes = objects.repeat(10, 0) + rng.normal(0, [3, 3, 3, 2, 0.1], (count, 5))
    return rng.permutation(boxes).astype(np.float32)


def in_degrees(boxes: Floats, sign: int = 1) -> Any:
    """float64, as powerboxes needs."""
    return boxes * [1, 1, 1, 1, sign * 180 / np.pi]


def assert_mostly_close(ours: Any, theirs: Any) -> None:
    """The peers get a few pairs in a million wrong."""
    assert np.mean(np.abs(ours - theirs) > 1e-4) < 1e-4


def footprints(boxes: Floats) -> Floats:
    return boxes if boxes.shape[1] == 5 else boxes.take([0, 1, 3, 4, 6], axis=1)


def powerboxes_distances(a: Floats, b: Floats) -> Call:
    import powerboxes

    parallel = powerboxes.parallel_rotated_iou_distance
    distance = powerboxes.rotated_iou_distance if threads() == 1 else parallel
    return partial(distance, in_degrees(footprints(a)), in_degrees(footprints(b)))


def iou_row(name: str, boxes: Callable[[], list[Floats]], *, has_torchvision: bool = True) -> Row:
    def with_torchvision() -> Call:
        import torch
        import torchvision

        tensors = (torch.from_numpy(in_degrees(each, -1)).float() for each in boxes())
        return partial(torchvision.ops.box_iou, *tensors, fmt="cxcywhr")

    peers = [Peer("powerboxes", lambda: powerboxes_distances(*boxes()), lambda found: 1 - found)]
    if has_torchvision:
        peers.append(Peer("torchvision", with_torchvision))
    return Row(
        f"rotated.iou, {name}",
        lambda: partial(fv.rotated.iou, *boxes()),
        peers,
        written_bytes=lambda: 4 * prod(map(len, boxes())),
        check=assert_mostly_close,
    )


def iou3d_row(name: str, boxes: Callable[[], list[Floats]]) -> Row:
    """No library has this on a CPU, so NumPy adds the heights to the footprints' IoU."""

    def with_powerboxes() -> Call:
        a, b = boxes()
        distances = powerboxes_distances(a, b)
        (z, dx, dy, dz), (w, ex, ey, ez) = a.T[2:6, :, None], b.T[2:6]

        def call() -> Any:
            flat = 1 - distances()
            height = np.minimum(z + dz / 2, w + ez / 2) - np.maximum(z - dz / 2, w - ez / 2)
            common = flat / (1 + flat) * (dx * dy + ex * ey) * height.clip(0)
            return common / (dx * dy * dz + ex * ey * ez - common)

        return call

    return Row(
        f"boxes3d.iou, {name}",
        lambda: partial(fv.boxes3d.iou, *boxes()),
        [Peer("powerboxes + NumPy", with_powerboxes)],
        check=assert_mostly_close,
    )


def crowd(count: int) -> tuple[Floats, Floats]:
    scores = (np.random.default_rng(0).permutation(count) + 1) / (count + 1)
    return clustered(count, 45 * count**0.5), scores.astype(np.float32)


def nms_row(
    name: str, scene: Callable[[], tuple[Floats, Floats]], *, has_opencv: bool = False
) -> Row:
    """3D boxes are compared from above. OpenCV is quadratic, and drops a box inside another."""

    def with_foveal() -> Call:
        boxes, scores = scene()
        nms = fv.rotated.nms if boxes.shape[1] == 5 else fv.boxes3d.nms
        return partial(nms, boxes, scores, NMS_IOU)

    def with_powerboxes() -> Call:
        import powerboxes

        boxes, scores = scene()
        arrays = np.float32(in_degrees(footprints(boxes))), scores.astype(np.float64)
        return partial(powerboxes.rtree_rotated_nms, *arrays, NMS_IOU, 0.0)

    def with_opencv() -> Call:
        import cv2

        boxes, scores = scene()
        rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in in_degrees(boxes).tolist()]
        return partial(cv2.dnn.NMSBoxesRotated, rectangles, scores, 0.0, NMS_IOU)

    peers = [Peer("powerboxes", with_powerboxes)]
    if has_opencv:
        peers.append(Peer("OpenCV", with_opencv))
    return Row(
        name,
        with_foveal,
        peers,
        read_bytes=lambda: sum(array.nbytes for array in scene()),
        check=np.testing.assert_array_equal,
    )


def two_sets(extent: float, counts: tuple[int, int] = (1000, 1000)) -> list[Floats]:
    return [clustered(1000, extent, seed)[:count] for seed, count in enumerate(counts)]


def halves(layout: Callable[..., Any]) -> list[Floats]:
    boxes = laid_out(layout, 200)[0]
    return [boxes[::2].copy(), boxes[1::2].copy()]


def rows() -> list[Row]:
    return [
        iou_row("1,000 x 1,000, under 1% overlap", partial(two_sets, 1200)),
        iou_row("1,000 x 1,000, nearly all overlap", partial(two_sets, 20)),
        nms_row("rotated.nms, 2,000 boxes", partial(crowd, 2000), has_opencv=True),
        nms_row("rotated.nms, 20,000 boxes", partial(crowd, 20000)),
    ]


def cliffs() -> list[Row]:
    solid = (tower, shelves)
    flat = [each for each in ROTATED_LAYOUTS if each not in solid]
    return [
        iou_row("one against many", partial(two_sets, 1200, (1, 1000))),
        iou_row("many against one", partial(two_sets, 1200, (1000, 1))),
        # torchvision is the slower on these, and wrong on some.
        *(iou_row(name_of(each), partial(halves, each), has_torchvision=False) for each in flat),
        *(iou3d_row(name_of(each), partial(halves, each)) for each in solid),
        *(
            nms_row(
                f"{'boxes3d' if each in solid else 'rotated'}.nms, {name_of(each)}",
                partial(laid_out, each, 300),
            )
            for each in ROTATED_LAYOUTS
        ),
    ]

"""Soft and matrix NMS."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats
from openvino_model import openvino_call
from workload import PADDLE, Call, Peer, Row
from workloads.nms import clustered, tiny_and_huge

SIGMA, FLOOR = 0.5, 0.001


def soft_in_openvino(boxes: Floats, scores: Floats) -> Call:
    def graph(ops: Any, *nodes: Any) -> list[Any]:
        # Its Gaussian is exp(-iou^2 / (2 sigma)).
        options = (np.int64(len(boxes)), *map(np.float32, (1, FLOOR, SIGMA / 2)))
        node = ops.non_max_suppression(
            *nodes, *map(ops.constant, options), sort_result_descending=False
        )
        return [node.output(1)]

    return openvino_call(graph, boxes[None], scores[None, None])


def soft_in_opencv(boxes: Floats, scores: Floats) -> Call:
    import cv2

    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    return partial(cv2.dnn.softNMSBoxes, rectangles, scores, FLOOR, 0, sigma=SIGMA)


def soft_row(name: str, scene: Call) -> Row:
    def arrays() -> tuple[Floats, Floats]:
        """On whole pixels, since OpenCV takes no others."""
        boxes, scores = scene()
        return boxes.round(), scores

    def with_foveal() -> Call:
        return partial(fv.soft_nms, *arrays(), sigma=SIGMA, score_threshold=FLOOR)

    def check(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours[1], theirs, rtol=1e-4)

    peers = [
        Peer("OpenVINO", lambda: soft_in_openvino(*arrays()), lambda rows: rows[:, 2]),
        Peer("OpenCV", lambda: soft_in_opencv(*arrays()), lambda pair: pair[0]),
    ]
    return Row(f"soft_nms, {name}", with_foveal, peers, check=check)


@lru_cache(maxsize=1)
def class_scores(count: int, classes: int, candidates: int) -> tuple[Floats, Floats]:
    """Boxes [1, count, 4], and scores [1, classes, count] of which so many are above 0.01.

    As from a detector, a few classes have most of those.
    """
    rng = np.random.default_rng(0)
    boxes, ranks = clustered(count)[0], clustered(candidates)[1]
    scores = rng.uniform(0, 0.009, (classes, count)).astype(np.float32)
    shares = 1 / np.arange(1, classes + 1)
    labels = rng.choice(classes, candidates, p=shares / shares.sum())
    scores[labels, rng.permutation(count)[:candidates]] = 0.01 + 0.99 * ranks**4
    return boxes[None], scores[None]


def matrix_row(name: str, shape: tuple[int, int, int], top_k: int, gaussian: bool) -> Row:
    limits: Any = (0.01, 0.01, top_k, 100)
    options: Any = {"use_gaussian": gaussian, "background_label": -1, "normalized": False}

    def with_paddle() -> Call:
        import paddle

        tensors = map(paddle.to_tensor, class_scores(*shape))
        return partial(paddle.vision.ops.matrix_nms, *tensors, *limits, **options)

    def graph(ops: Any, *nodes: Any) -> list[Any]:
        names = ("score_threshold", "post_threshold", "nms_top_k", "keep_top_k")
        node = ops.matrix_nms(
            *nodes,
            sort_result_type="score",
            decay_function="gaussian" if gaussian else "linear",
            normalized=False,
            **dict(zip(names, limits, strict=True)),
        )
        return [node.output(0)]

    def check(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours[0], theirs, rtol=1e-5)

    peers = [
        Peer("Paddle", with_paddle, lambda results: results[0].numpy(), helper=PADDLE),
        Peer("OpenVINO", lambda: openvino_call(graph, *class_scores(*shape))),
    ]
    return Row(
        f"matrix_nms, {name}",
        lambda: partial(fv.matrix_nms, *class_scores(*shape), *limits, **options),
        peers,
        read_bytes=lambda: class_scores(*shape)[1].nbytes,
        check=check,
    )


def rows() -> list[Row]:
    return [
        *(soft_row(f"{n:,} boxes", partial(clustered, n)) for n in (1000, 5000)),
        matrix_row("80 classes of 22,743 boxes", (22743, 80, 5000), -1, gaussian=False),
        matrix_row("one class of 1,000 boxes", (1000, 1, 1000), -1, gaussian=True),
    ]


def cliffs() -> list[Row]:
    return [
        soft_row("20 boxes", partial(clustered, 20)),
        soft_row("tiny and huge boxes", partial(tiny_and_huge, 2000)),
        matrix_row("20 boxes", (20, 1, 20), -1, gaussian=False),
        matrix_row("the best 400 of 20,000", (20000, 1, 20000), 400, gaussian=False),
    ]

"""Paddle's operators around a region proposal network."""

from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, noise
from workload import PADDLE, Call, Peer, Row, assert_close
from workloads.boxes import boxes_of

IMAGE = (800, 1344)


def paddle_peer(name: str, arrays: Call, result: Call, *options: Any, **keywords: Any) -> Peer:
    def setup() -> Call:
        import paddle

        tensors = map(paddle.to_tensor, arrays())
        named = {
            key: paddle.to_tensor(value) if isinstance(value, np.ndarray) else value
            for key, value in keywords.items()
        }
        return partial(getattr(paddle.vision.ops, name), *tensors, *options, **named)

    return Peer("Paddle", setup, result, helper=PADDLE)


def pyramid_level(stride: int) -> list[Floats]:
    """One level of Faster R-CNN's head. Scores peak around 20 objects, and have no ties."""
    rng = np.random.default_rng(0)
    height, width = (side // stride for side in IMAGE)
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) * stride
    halves = 4 * stride * np.sqrt(np.array([[0.5, 2], [1, 1], [2, 0.5]]))
    anchors = np.tile(centres, 2)[:, :, None] + np.hstack([-halves, halves])
    objects = rng.random((20, 1, 1, 2)) * IMAGE[::-1]
    distances = np.linalg.norm(centres - objects, axis=-1).min(axis=0) / stride
    ranks = (rng.normal(0, 3, (3, height, width)) - distances).argsort(axis=None).argsort()
    scores = ranks.reshape(1, 3, height, width) / ranks.size
    arrays = scores, noise(1, 12, height, width) / 8, [IMAGE], anchors, np.ones_like(anchors)
    return [np.asarray(array, np.float32) for array in arrays]


def proposal_row(name: str, stride: int, before: int, after: int, **more: Any) -> Row:
    options = {"pre_nms_top_n": before, "post_nms_top_n": after, "nms_thresh": 0.7, **more}
    arrays = partial(pyramid_level, stride)
    peer = paddle_peer(
        "generate_proposals", arrays, lambda out: out[1].numpy(), return_rois_num=True, **options
    )
    return Row(
        f"generate_proposals, {name}",
        lambda: partial(fv.generate_proposals, *arrays(), **options),
        [peer],
        check=lambda ours, theirs: assert_close(ours[1], theirs),
    )


def distribute_row(count: int) -> Row:
    name, levels = "distribute_fpn_proposals", (2, 5, 4, 56)
    counts = np.array([count // 2] * 2, np.int32)
    peer = paddle_peer(
        name, lambda: [boxes_of(count)], lambda out: out[1].numpy(), *levels, rois_num=counts
    )
    return Row(
        f"{name}, {count:,} boxes",
        lambda: partial(fv.distribute_fpn_proposals, boxes_of(count), *levels, rois_num=counts),
        [peer],
        check=lambda ours, theirs: np.testing.assert_array_equal(ours[1], theirs),
    )


def decode_row(count: int, classes: int) -> Row:
    def arrays() -> list[Floats]:
        return [boxes_of(count), np.full((count, 4), 0.1, np.float32), noise(count, classes, 4)]

    def with_foveal() -> Call:
        priors, variances, deltas = arrays()
        return partial(fv.box_decode, deltas, priors[:, None], variances=variances[:, None])

    peer = paddle_peer("box_coder", arrays, lambda t: t.numpy(), "decode_center_size", axis=1)
    return Row(f"box_decode, {classes} classes of {count:,} boxes", with_foveal, [peer])


def rows() -> list[Row]:
    return [
        proposal_row("2,000 of 201,600 anchors", 4, 2000, 1000),
        distribute_row(4000),
        decode_row(1000, 81),
    ]


def cliffs() -> list[Row]:
    return [
        proposal_row("756 anchors", 64, 1000, 1000),
        proposal_row("12,000 anchors, with eta", 16, 12000, 2000, eta=0.99, pixel_offset=True),
        distribute_row(40_000),
    ]

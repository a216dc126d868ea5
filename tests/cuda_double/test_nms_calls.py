"""A small NMS takes as long as its launches and waits."""

import numpy as np
import pytest

import foveal as fv
from cuda_double import counted


def detections(count):
    """Twenty jittered boxes per object, as (cx, cy, w, h, angle), and their scores."""
    rng = np.random.default_rng(0)
    objects = rng.uniform([0, 0, 30, 30, -3], [1333, 800, 90, 90, 3], (count // 20, 5))
    boxes = objects.repeat(20, 0) + rng.normal(0, [3, 3, 3, 3, 0.05], (count, 5))
    return boxes.astype(np.float32), rng.random(count, np.float32)


def upright(boxes, scores, threshold):
    return fv.nms(boxes, scores, threshold, box_format="cxcywh")


@pytest.mark.parametrize(("count", "launches"), [(1000, 8), (5000, 12)])
@pytest.mark.parametrize(("nms", "columns"), [(upright, 4), (fv.rotated.nms, 5)])
def test_a_detectors_boxes_take_one_wait(nms, columns, count, launches):
    boxes, scores = detections(count)
    on_device = fv.to(boxes[:, :columns], "cuda"), fv.to(scores, "cuda")
    with counted() as calls:
        kept = nms(*on_device, 0.5)
    assert len(calls.waits) == 1
    assert len(calls.launches) <= launches
    assert fv.to(kept, "cpu").tolist() == nms(boxes[:, :columns], scores, 0.5).tolist()


def test_a_batch_that_ends_early_gets_its_offsets_from_that_wait():
    boxes, scores = detections(4000)
    batch = fv.Ragged.from_lengths(boxes, [300, 0, 3700])
    on_device = fv.to(batch, "cuda"), fv.to(scores, "cuda")
    with counted() as calls:
        kept = fv.rotated.nms(*on_device, 0.5)
    assert len(calls.waits) == 1
    got, expected = fv.to(kept, "cpu"), fv.rotated.nms(batch, scores, 0.5)
    assert [item.tolist() for item in got] == [item.tolist() for item in expected]

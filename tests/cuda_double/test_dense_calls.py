"""The launches and waits of the box, YOLO and sequence operators."""

import numpy as np
import pytest

import foveal as fv
from cases.draw import Inputs
from cuda_double import counted

V8 = fv.yolo.preset("yolov8", size=64, num_classes=3)


def on_device(array):
    return fv.to(array, "cuda")


@pytest.mark.parametrize(
    ("function", "shapes", "others", "launches"),
    [
        (fv.box_clip, [(9, 4)], [(5, 5)], 1),
        (fv.box_convert, [(9, 4)], ["xyxy", "xywh"], 1),
        (fv.box_encode, [(2, 9, 4), (9, 4)], [], 1),
        (fv.box_decode, [(2, 9, 4), (9, 4)], [], 1),
        (fv.box_iou, [(9, 4), (5, 4)], [], 1),
        (fv.im2sequence, [(2, 3, 4, 4)], [3], 1),
        (fv.im2sequence_backward, [(8, 27)], [(2, 3, 4, 4), 3], 1),
        (fv.yolo_decode, [(9, 6), (9, 2), (9, 1), (2,)], [], 1),
        (fv.yolo_box, [(2, 6, 3, 3)], [[[9, 9], [7, 9]], [4, 4], 1, 0.5, 8], 2),
    ],
)
def test_a_dense_operator_never_waits(function, shapes, others, launches):
    arrays = [Inputs(put=on_device).floats(*shape) for shape in shapes]
    function(*arrays, *others)
    with counted() as calls:
        function(*arrays, *others)
    assert (len(calls.launches), calls.copies, calls.waits) == (launches, [], [])


def test_a_stack_of_photos_takes_one_launch():
    photos = on_device(np.ones((5, 20, 30, 3), np.uint8))
    with counted() as calls:
        fv.yolo.preprocess(photos, V8)
    assert (len(calls.launches), calls.copies, calls.waits) == (1, [], [])


def test_postprocess_suppresses_only_its_candidates():
    """Each 1,024 rows that went through NMS would cost three more launches."""

    def launches(rows):
        export = np.zeros((1, 7, rows), np.float32)
        export[0, :5, :3] = [[9, 9, 40], [9, 9, 40], [8, 8, 8], [8, 8, 8], [0.7, 0.9, 0.8]]
        export = on_device(export)
        with fv.context(check_values=False), counted() as calls:
            (found,) = fv.yolo.postprocess(export, V8)
        assert fv.to(found.rows, "cpu").tolist() == [1, 2]
        return len(calls.launches)

    # The longer list may take a second launch to scan.
    assert launches(8400) <= launches(84) + 1

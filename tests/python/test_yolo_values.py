"""Outputs whose shapes fit a preset, and whose values show that they are something else."""

import re

import numpy as np
import pytest

import foveal as fv
from cases.call import fetched
from foveal.yolo import preset

CELLS = np.vstack([(np.indices((640 // s,) * 2).reshape(2, -1).T + 0.5) * s for s in (8, 16, 32)])


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


def dense_rows(columns, extras=None):
    """[1, 8400, 4 + columns + extras]: background in pixels, and an object in row 77."""
    rows = np.hstack([CELLS, uniform(9, 99, 8400, 2), uniform(0, 1e-3, 8400, columns)])
    rows[77, 4:6] = 0.9
    return np.float32(rows if extras is None else np.hstack([rows, extras]))[None]


def yolov8(classes, extras=None):
    return dense_rows(classes, extras).swapaxes(1, 2)


def queries(box_format, unit, *last_columns):
    """[1, 300, 4 + ...]: boxes inside an input whose side is `unit`."""
    corners = np.sort(uniform(0, unit, 300, 2, 2), axis=1).reshape(300, 4)
    boxes = fv.box_convert(corners, "xyxy", box_format)
    return np.float32(np.column_stack([boxes, *last_columns]))[None]


SCORES, LABELS = np.linspace(0.9, 0, 300), np.arange(300) % 80
RTDETR = queries("cxcywh", 1, SCORES, LABELS)
END_TO_END = queries("xyxy", 640, SCORES, LABELS)
MASKS = uniform(-2, 2, 8400, 32)
KEYPOINTS = (uniform(0, 1, 8400, 17, 3) * [640, 640, 1]).reshape(8400, 51)
ANGLES = uniform(-np.pi / 4, 3 * np.pi / 4, 8400, 1)


def normalized(rows):
    return np.concatenate([rows[..., :4] / 640, rows[..., 4:]], -1)


def refusal(outputs, given):
    """The message, which both forms of the call must agree on."""
    messages = []
    for function in (fv.yolo.postprocess, fv.yolo.postprocess_padded):
        with pytest.raises(ValueError, match=r"^yolo\.\w+: outputs must") as caught:
            function(outputs, given)
        messages.append(str(caught.value).partition(": ")[2])
        with fv.context(check_values=False):
            try:
                function(outputs, given)
            except ValueError as error:
                messages.append(str(error).partition(": ")[2])
    assert len(set(messages)) == 1
    assert len(messages) == (4 if "must have shape" in messages[0] else 2)
    return messages[0]


OFFSETS = np.float32(np.hstack([uniform(-1, 3, 8400, 4), uniform(0, 0.4, 8400, 81)]))[None]
LOGITS = [np.float32(uniform(-9, 1, 1, 144, 640 // s, 640 // s)) for s in (8, 16, 32)]
RAW_POSE = [np.hstack([head[:, :64], head[:, 64:65] - 9, head[:, 65:116] / 9]) for head in LOGITS]
ONE_CLASS = queries("xyxy", 640, SCORES, 0 * LABELS)
ONE_QUERY = np.float32([[[0.2, 0.2, 0.3, 0.3, 0.9, 0]]])
OLDER_RTDETR = queries("cxcywh", 1, uniform(0, 1, 300, 80))
TWO_SCORES = queries("cxcywh", 1, SCORES / 9, SCORES)
UNIT_CORNERS = normalized(END_TO_END)
UNIT_YOLOV8 = normalized(dense_rows(80)).swapaxes(1, 2)
UNIT_KEYPOINTS = (KEYPOINTS.reshape(-1, 3) / [640, 640, 999]).reshape(8400, 51)
PROBABILITIES = [1 / (1 + np.exp(-head)) for head in LOGITS]
ANY_YOLOV5 = preset("yolov5", strides=())  # It takes any number of rows.

MISREAD = {
    "RT-DETR as end_to_end": (RTDETR, preset("end_to_end"), 'preset("rtdetr")'),
    "RT-DETR as normalised corners": (RTDETR, preset("end_to_end", normalized=True), '"rtdetr")'),
    "one RT-DETR row": (ONE_QUERY, preset("end_to_end"), "rtdetr"),
    "RT-DETR as YOLOv5": (RTDETR, preset("yolov5", num_classes=1), 'preset("rtdetr")'),
    "older RT-DETR as YOLOv5": (OLDER_RTDETR, preset("yolov5", num_classes=79), 'preset("rtdetr")'),
    "nms=True as YOLOv5": (ONE_CLASS, preset("yolov5", num_classes=1), 'preset("end_to_end")'),
    "YOLOv5 as end_to_end": (dense_rows(2), preset("end_to_end"), '"yolov5", num_classes=1'),
    "end_to_end as RT-DETR": (END_TO_END, preset("rtdetr"), 'preset("end_to_end")'),
    "corners as RT-DETR": (UNIT_CORNERS, preset("rtdetr"), 'preset("end_to_end", normalized=True)'),
    "normalised corners": (UNIT_CORNERS, preset("end_to_end"), "normalized=True"),
    "normalised YOLOv8": (UNIT_YOLOV8, preset("yolov8"), "normalized=True"),
    "normalised YOLOv5": (normalized(dense_rows(81)), ANY_YOLOV5, "normalized=True"),
    "pixels as normalised": (yolov8(80), preset("yolov8", normalized=True), "normalized=False"),
    "decoded YOLOX": (dense_rows(81), preset("yolox"), "decoded_export=True"),
    "YOLOX as decoded": (OFFSETS, preset("yolox", decoded_export=True), "decoded_export=False"),
    "YOLOX as YOLOv5": (OFFSETS, ANY_YOLOV5, 'preset("yolox")'),
    "keypoints": (yolov8(1, KEYPOINTS), preset("yolov8", num_classes=52), "keypoints"),
    "masks": (yolov8(80, MASKS), preset("yolov8", num_classes=112), "masks"),
    "small masks": (yolov8(80, MASKS / 9), preset("yolov8", num_classes=112), "masks"),
    "YOLOv5's masks": (dense_rows(81, MASKS), ANY_YOLOV5.replace(num_classes=112), "masks"),
    "angles": (yolov8(15, ANGLES), preset("yolov8", num_classes=16), "angles"),
    "normalised keypoints": (
        normalized(dense_rows(1, UNIT_KEYPOINTS)).swapaxes(1, 2),
        preset("yolov8", num_classes=52, normalized=True),
        "keypoints",
    ),
    "small angles": (yolov8(15, ANGLES / 9 + 0.5), preset("yolov8", num_classes=16), "angles"),
    "two classes of an older RT-DETR": (TWO_SCORES, preset("rtdetr"), '"rtdetr", num_classes=2'),
    "keypoints in raw heads": (RAW_POSE, preset("yolov8", num_classes=52), "keypoints"),
    "transposed YOLOv8": (dense_rows(80), preset("yolov5"), "num_classes=80) with their last two"),
    "logits as probabilities": (LOGITS, preset("yolov8", logits=False), "logits=True"),
    "probabilities as logits": (PROBABILITIES, preset("yolov8"), "logits=False"),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_misread_output_is_refused_with_advice(case, device):
    outputs, given, advice = MISREAD[case]
    arrays = outputs if isinstance(outputs, list) else [outputs]
    assert advice in refusal([fv.to(array, device) for array in arrays], given)


@pytest.mark.parametrize("name", ["yolov8", "yolov5", "end_to_end", "rtdetr"])
@pytest.mark.parametrize(
    ("outputs", "model"),
    [
        (yolov8(1, KEYPOINTS), "a pose model"),
        (np.zeros((1, 56, 8400), np.float32), "a pose model"),
        (RAW_POSE, "a pose model"),
        (yolov8(3, KEYPOINTS[:, :12]), "not a plain detector"),
        (yolov8(80, MASKS), "a segmentation model"),
        ([yolov8(80, MASKS), np.zeros((1, 32, 160, 160))], "a segmentation model"),
        (np.tile(dense_rows(81, MASKS), (1, 3, 1)), "a segmentation model"),
        (yolov8(15, ANGLES), "an OBB model"),
        (yolov8(3, np.full((8400, 1), 0.7)), "not a plain detector"),
        (np.dstack([END_TO_END, MASKS[None, :300]]), "a segmentation model"),
        (np.dstack([ONE_CLASS, KEYPOINTS[None, :300]]), "a pose model"),
        (np.dstack([ONE_CLASS, abs(ANGLES[None, :300]) / 3]), "an OBB model"),
    ],
)
def test_other_tasks_are_named_and_no_preset_is_recommended(outputs, model, name):
    advice = refusal(outputs, preset(name)).partition("]. ")[2]
    assert model in advice
    assert "masks, keypoints and angles" in advice
    assert "num_classes=" not in advice


@pytest.mark.parametrize(
    ("outputs", "advice"),
    [
        (RTDETR, '"rtdetr", size=640, num_classes=80)'),
        (queries("cxcywh", 1, uniform(0, 1, 300, 3)), '"rtdetr", size=640, num_classes=3)'),
        (queries("cxcywh", 1, uniform(0, 1, 300, 2)), '"rtdetr", size=640, num_classes=2)'),
        (ONE_CLASS, '"end_to_end", size=640, num_classes=80)'),
        (UNIT_CORNERS, '"end_to_end", size=640, num_classes=80, normalized=True)'),
        (normalized(dense_rows(3)).swapaxes(1, 2), "num_classes=3, normalized=True)"),
        (yolov8(52), '"yolov8", size=640, num_classes=52)'),
        (dense_rows(81), '"yolox", size=640, num_classes=80, decoded_export=True)'),
    ],
)
def test_the_recommended_preset_decodes_the_outputs(outputs, advice):
    message = refusal(outputs, preset("yolov8"))
    assert advice in message
    recommended = eval(re.search(r"would fit (preset\(.*?\))", message)[1])
    assert len(fv.yolo.postprocess(outputs, recommended)[0]) > 0


@pytest.mark.parametrize("wrong", [1.5, np.inf, -0.5])
def test_the_best_detection_is_checked_wherever_it_is_and_out_is_kept(wrong, device):
    outputs = np.tile(yolov8(80), (3, 1, 1))
    out = fv.yolo.postprocess_padded(fv.to(outputs, device), preset("yolov8"))
    before = [part.copy() for part in fetched(out)]
    outputs[2, [10, 11], 4321] = 0.95, wrong
    with pytest.raises(ValueError, match=f"from 0 to 1 as scores, got {wrong}"):
        fv.yolo.postprocess_padded(fv.to(outputs, device), preset("yolov8"), out=out)
    np.testing.assert_equal(fetched(out), before)


@pytest.mark.parametrize(
    ("name", "box", "options", "advice"),
    [
        ("yolov8", [0.5, 0.5, 0.5, 0.5], {}, "normalized=True"),
        ("yolov8", [320, 320, 50, 50], {"normalized": True}, "normalized=False"),
        ("yolox", [320, 320, 200, 200], {}, "decoded_export=True"),
    ],
)
def test_one_box_among_zeros_is_enough(name, box, options, advice):
    rows = np.zeros((3, 8400, 84 if name == "yolov8" else 85), np.float32)
    rows[2, 8399, :6] = *box, 0.9, 0.9
    outputs = rows.swapaxes(1, 2) if name == "yolov8" else rows
    assert advice in refusal(outputs, preset(name, **options))


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (85, "below num_classes=80, got 85. Give the preset the model's number of classes"),
        (80, "below num_classes=80, got 80"),
        (np.inf, "below num_classes=80, got inf"),
        (2.5, "whole numbers from 0 as classes, or -1 for padding, got 2.5"),
        (-2, "whole numbers"),
        (np.nan, "whole numbers"),
    ],
)
def test_a_row_must_name_one_of_the_classes(label, message):
    for name, rows in [("end_to_end", END_TO_END), ("rtdetr", RTDETR)]:
        outputs = np.tile(rows, (2, 1, 1))
        outputs[1, 299, 5] = label
        assert len(fv.yolo.postprocess(outputs, preset(name))[1]) == (SCORES > 0.25).sum()
        outputs[1, 101, 5] = label
        assert message in refusal(outputs, preset(name))
    paddles = [np.float32([[label, 0.9, 5, 5, 50, 50]]), np.int32([0, 1])]
    assert message in refusal(paddles, preset("ppyoloe"))


def test_float16_cannot_name_every_class_of_a_large_vocabulary():
    rows = np.float16([[[5, 5, 50, 50, 0.9, 2049]]])
    assert "rounds those above 2048" in refusal(rows, preset("end_to_end", num_classes=4585))
    (found,) = fv.yolo.postprocess(rows, preset("end_to_end", num_classes=2049))
    assert found.classes.tolist() == [2048]


@pytest.mark.parametrize("padding", [0, -1, np.nan, [0, 0, 0, 0, 0.9, -1]])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_padded_export_with_one_class_is_read(count, padding, backend):
    outputs = ONE_CLASS.copy()
    outputs[0, count:] = padding
    (found,) = fv.yolo.postprocess(outputs, preset("end_to_end", num_classes=1), backend=backend)
    np.testing.assert_array_equal(found.boxes, outputs[0, :count, :4])


def test_a_tiny_object_in_the_corner_and_rounded_probabilities_are_read(backend):
    outputs = yolov8(80).copy()
    outputs[0, 4:] = -1 / 255
    assert len(fv.yolo.postprocess(outputs, preset("yolov8"), backend=backend)[0]) == 0
    outputs[0, :4, :-1] = np.float32([[0.5, 0.5, 0.5, 0.25]]).T
    outputs[0, 83, 0] = 1 + 2 / 255
    (found,) = fv.yolo.postprocess(outputs, preset("yolov8"), backend=backend)
    assert found.boxes.tolist() == [[0.25, 0.375, 0.75, 0.625]]


def test_a_yolov5_with_one_class_may_round_its_probability_to_1():
    outputs = np.float16(queries("cxcywh", 640, SCORES, np.ones(300)))
    (found,) = fv.yolo.postprocess(outputs, preset("yolov5", num_classes=1, iou_threshold=1))
    assert len(found) == (outputs[..., 4] > 0.25).sum()


@pytest.mark.parametrize("name", ["yolov5", "yolov8", "yolox", "ppyoloe", "end_to_end"])
def test_normalised_boxes_are_scaled_by_each_side_of_the_input(name, device):
    given = preset(name, size=(384, 640), num_classes=2, normalized=True)
    centered, corners = [0.5, 0.25, 0.25, 0.125], [0.375, 0.1875, 0.625, 0.3125]
    outputs = {
        "yolov5": [[[*centered, 1, 0, 0.5]]],
        "yolox": [[[*centered, 1, 0, 0.5]]],
        "yolov8": [np.transpose([[*centered, 0, 0.5]])],
        "ppyoloe": [[corners], [[0], [0.5]]],
        "end_to_end": [[[*corners, 0.5, 1]]],
    }[name]
    arrays = [fv.to(np.float32([output]), device) for output in outputs]
    (found,) = fv.yolo.postprocess(arrays, given)
    boxes, _, classes, _ = fetched(found)
    assert (boxes.tolist(), classes.tolist()) == ([[240, 72, 400, 120]], [1])
    _, letterbox = fv.yolo.preprocess(np.zeros((768, 1280), np.uint8), given)
    padded = fv.yolo.postprocess_padded(arrays, given, letterbox)
    assert fetched(padded)[0][0, 0].tolist() == [480, 144, 800, 240]

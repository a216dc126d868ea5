"""Outputs whose shapes fit a preset, and whose values show that they are something else."""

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
    functions = [fv.yolo.postprocess] + [fv.yolo.postprocess_padded] * (given.task == "detect")
    for function in functions:
        with pytest.raises(ValueError, match=r"^yolo\.\w+: outputs must") as caught:
            function(outputs, given)
        messages.append(str(caught.value).partition(": ")[2])
        with fv.context(check_values=False):
            try:
                function(outputs, given)
            except ValueError as error:
                messages.append(str(error).partition(": ")[2])
    assert len(set(messages)) == 1
    assert len(messages) == len(functions) * (2 if "must have shape" in messages[0] else 1)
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
FLAT_KEYPOINTS = KEYPOINTS.reshape(-1, 17, 3)[:, :6, :2].reshape(-1, 12)
POSE = preset("yolov8", num_classes=1, task="pose")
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
    "keypoints": (yolov8(1, KEYPOINTS), preset("yolov8", num_classes=52), '=1, task="pose"'),
    "masks": (yolov8(80, MASKS), preset("yolov8", num_classes=112), "masks"),
    "small masks": (yolov8(80, MASKS / 9), preset("yolov8", num_classes=112), "masks"),
    "YOLOv5's masks": (dense_rows(81, MASKS), ANY_YOLOV5.replace(num_classes=112), "masks"),
    "angles": (yolov8(15, ANGLES), preset("yolov8", num_classes=16), '=15, task="obb"'),
    "normalised keypoints": (
        normalized(dense_rows(1, UNIT_KEYPOINTS)).swapaxes(1, 2),
        preset("yolov8", num_classes=52, normalized=True),
        "keypoints",
    ),
    "small angles": (yolov8(15, ANGLES / 9 + 0.5), preset("yolov8", num_classes=16), "angles"),
    "two classes of an older RT-DETR": (TWO_SCORES, preset("rtdetr"), '"rtdetr", num_classes=2'),
    "keypoints in raw heads": (RAW_POSE, preset("yolov8", num_classes=52), "keypoints"),
    "transposed YOLOv8": (dense_rows(80), preset("yolov5"), "num_classes=80) with their last two"),
    "a class as an angle": (yolov8(16), preset("yolov8", num_classes=15, task="obb"), "=16)"),
    "classes as keypoints": (yolov8(52), POSE, 'one more class. They would fit preset("yolov8"'),
    "degrees": (yolov8(80, np.degrees(ANGLES)), preset("yolov8", task="obb"), "in radians"),
    "normalised OBB": (
        normalized(dense_rows(80, ANGLES)).swapaxes(1, 2),
        preset("yolo26", task="obb"),
        "normalized=True",
    ),
    "a keypoint as classes": (
        yolov8(1, KEYPOINTS),
        POSE.replace(num_classes=4, keypoints=(16, 3)),
        'num_classes=1, task="pose", keypoints=(17, 3))',
    ),
    "(x, y) as (x, y, visibility)": (
        yolov8(1, FLAT_KEYPOINTS),
        POSE.replace(keypoints=(4, 3)),
        "keypoints=(6, 2))",
    ),
    "(x, y, visibility) as (x, y)": (
        yolov8(1, KEYPOINTS[:, :12]),
        POSE.replace(keypoints=(6, 2)),
        "keypoints=(4, 3))",
    ),
    "only the keypoints normalised": (yolov8(1, UNIT_KEYPOINTS), POSE, "keypoints in pixels"),
    "only the boxes normalised": (
        normalized(dense_rows(1, KEYPOINTS)).swapaxes(1, 2),
        POSE.replace(normalized=True),
        "keypoints from 0 to 1",
    ),
    "logits as probabilities": (LOGITS, preset("yolov8", logits=False), "logits=True"),
    "probabilities as logits": (PROBABILITIES, preset("yolov8"), "logits=False"),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_misread_output_is_refused_with_advice(case, device):
    outputs, given, advice = MISREAD[case]
    arrays = outputs if isinstance(outputs, list) else [outputs]
    assert advice in refusal([fv.to(array, device) for array in arrays], given)


PROTOTYPES = np.zeros((1, 32, 160, 160), np.float32)
V5_MASKS = np.tile(dense_rows(81, MASKS), (1, 3, 1))
END_TO_END_MASKS = np.dstack([END_TO_END, MASKS[None, :300]])
P6 = np.concatenate([yolov8(3), yolov8(3)[..., :100]], -1)
#: Outputs, and the arguments of the one preset that fits them, after its size.
FITTING = [
    (RTDETR, "rtdetr", "num_classes=80"),
    (queries("cxcywh", 1, uniform(0, 1, 300, 3)), "rtdetr", "num_classes=3"),
    (queries("cxcywh", 1, uniform(0, 1, 300, 2)), "rtdetr", "num_classes=2"),
    (ONE_CLASS, "end_to_end", "num_classes=80"),
    (UNIT_CORNERS, "end_to_end", "num_classes=80, normalized=True"),
    (normalized(dense_rows(3)).swapaxes(1, 2), "yolov8", "num_classes=3, normalized=True"),
    (yolov8(52), "yolov8", "num_classes=52"),
    (yolov8(16), "yolov8", "num_classes=16"),
    (yolov8(86), "yolov8", "num_classes=86"),
    (P6, "yolov8", "num_classes=3, strides=(8, 16, 32, 64)"),
    (dense_rows(81), "yolox", "num_classes=80, decoded_export=True"),
    (yolov8(1, KEYPOINTS), "yolov8", 'num_classes=1, task="pose", keypoints=(17, 3)'),
    (yolov8(3, KEYPOINTS[:, :12]), "yolov8", 'num_classes=3, task="pose", keypoints=(4, 3)'),
    (yolov8(3, FLAT_KEYPOINTS), "yolov8", 'num_classes=3, task="pose", keypoints=(6, 2)'),
    (
        normalized(dense_rows(1, UNIT_KEYPOINTS)).swapaxes(1, 2),
        "yolov8",
        'num_classes=1, task="pose", keypoints=(17, 3), normalized=True',
    ),
    (yolov8(15, ANGLES), "yolov8", 'num_classes=15, task="obb"'),
    (yolov8(3, np.full((8400, 1), 0.7)), "yolov8", 'num_classes=3, task="obb"'),
    ([yolov8(80, MASKS), PROTOTYPES], "yolov8", 'num_classes=80, task="segment"'),
    (
        [PROTOTYPES[:, :5], yolov8(2, MASKS[:, :5])],
        "yolov8",
        'num_classes=2, task="segment", num_masks=5',
    ),
    ([V5_MASKS, PROTOTYPES], "yolov5", 'num_classes=80, task="segment"'),
    ([END_TO_END_MASKS, PROTOTYPES], "end_to_end", 'num_classes=80, task="segment"'),
    (
        np.dstack([ONE_CLASS, KEYPOINTS[None, :300]]),
        "end_to_end",
        'num_classes=80, task="pose", keypoints=(17, 3)',
    ),
    (np.dstack([ONE_CLASS, ANGLES[None, :300]]), "end_to_end", 'num_classes=80, task="obb"'),
]


@pytest.mark.parametrize(("outputs", "name", "arguments"), FITTING)
def test_the_preset_that_decodes_the_outputs_is_found_and_recommended(outputs, name, arguments):
    call = f'preset("{name}", size=640, {arguments})'
    for wrong in (preset("yolov8"), preset("yolov5"), preset("ppyoloe")):
        assert refusal(outputs, wrong).endswith(f"]. They would fit {call}")
    right = eval(call)
    assert len(fv.yolo.postprocess(outputs, right)[0]) > 0
    assert fv.yolo.fitting_presets(outputs, num_classes=right.num_classes) == [right]
    shows_count = name != "end_to_end" and outputs is not RTDETR
    count = right.num_classes if shows_count else 2**24
    assert fv.yolo.fitting_presets(outputs) == [right.replace(num_classes=count)]


def test_zeros_fit_every_preset_that_has_their_shape():
    def fitting(*shape, **options):
        found = fv.yolo.fitting_presets(np.zeros(shape, np.float32), **options)
        return [(each.name, each.task) for each in found]

    assert fitting(1, 56, 8400) == [("yolov8", "pose"), ("yolov8", "detect")]
    assert fitting(1, 56, 8400, num_classes=52) == [("yolov8", "detect")]
    assert fitting(1, 300, 6) == [("end_to_end", "detect"), ("rtdetr", "detect")]
    assert fitting(1, 3549, 85, size=416) == [("yolox", "detect")]


@pytest.mark.parametrize(
    "outputs",
    [[], np.zeros(()), np.zeros((1, 1000)), np.int8(yolov8(2)), [RTDETR] * 3, RAW_POSE, V5_MASKS],
)
def test_outputs_that_nothing_fits_give_no_presets(outputs):
    assert fv.yolo.fitting_presets(outputs) == []


@pytest.mark.parametrize("task", ["detect", "segment"])
@pytest.mark.parametrize(
    ("rows", "name"),
    [(yolov8(80, MASKS), "yolov8"), (V5_MASKS, "yolov5"), (END_TO_END_MASKS, "end_to_end")],
)
def test_missing_prototypes_are_asked_for(rows, name, task):
    advice = f'of its masks, they would fit preset("{name}", size=640, num_classes=80, task="seg'
    assert advice in refusal(rows, preset("yolov8", task=task))


@pytest.mark.parametrize("given", [preset("yolov8"), preset("yolov5"), POSE])
def test_the_raw_heads_of_a_task_are_refused(given):
    assert 'Raw heads are read only for task="detect"' in refusal(RAW_POSE, given)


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

import dataclasses
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal as fv
from cases import CASES
from cases.call import fetched
from cases.draw import Draw
from cases.yolo import PRESETS_AND_TASKS

SIZE, CLASSES = (64, 96), 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def random_heads(channels):
    rng = np.random.default_rng(channels)
    shapes = [(2, channels, SIZE[0] // s, SIZE[1] // s) for s in (8, 16, 32)]
    return [rng.normal(-1, 1.5, shape).astype(np.float32) for shape in shapes]


def as_rows(head):
    """[N, F, H, W] as float64 [N, H * W, F], and each row's (x, y)."""
    cells = np.indices(head.shape[2:])[::-1].reshape(2, -1).T
    return head.reshape(*head.shape[:2], -1).transpose(0, 2, 1).astype(np.float64), cells


def corners(rows):
    centres, halves = rows[..., :2], rows[..., 2:4] / 2
    return np.dstack([centres - halves, centres + halves])


def yolov5_forms(preset):
    heads, levels = random_heads(3 * (5 + CLASSES)), []
    for head, stride, anchors in zip(heads, preset.strides, preset.anchors, strict=True):
        for part, anchor in zip(np.split(head, 3, axis=1), anchors, strict=True):
            logits, cells = as_rows(part)
            s = sigmoid(logits)
            box = [(2 * s[..., :2] - 0.5 + cells) * stride, (2 * s[..., 2:4]) ** 2 * anchor]
            levels.append(np.concatenate([*box, s[..., 4:]], -1))
    export = np.concatenate(levels, 1)
    by_anchor = [np.moveaxis(h.reshape(2, 3, -1, *h.shape[2:]), 2, -1).copy() for h in heads]
    forms = [(form, preset) for form in (heads, by_anchor, export, [export, *by_anchor])]
    forms.append(([sigmoid(head) for head in heads], preset.replace(logits=False)))
    return corners(export), export[..., 4:5] * export[..., 5:], forms


def yolox_forms(preset):
    heads, offsets, decoded = random_heads(5 + CLASSES), [], []
    for head, stride in zip(heads, preset.strides, strict=True):
        t, cells = as_rows(head)
        offsets.append(np.concatenate([t[..., :4], sigmoid(t[..., 4:])], -1))
        box = [(t[..., :2] + cells) * stride, np.exp(t[..., 2:4]) * stride]
        decoded.append(np.concatenate([*box, sigmoid(t[..., 4:])], -1))
    export = np.concatenate(decoded, 1)
    forms = [(heads, preset), (np.concatenate(offsets, 1), preset)]
    forms.append((export, preset.replace(decoded_export=True)))
    return corners(export), export[..., 4:5] * export[..., 5:], forms


def distribution_forms(preset):
    bins = {"ppyoloe": 17, "yolo26": 1}.get(preset.name, 16)
    order = (2, 1, 0) if preset.name == "ppyoloe" else (0, 1, 2)
    heads, boxes, scores = random_heads(4 * bins + CLASSES), [], []
    for level in order:
        if bins == 1:
            heads[level][:, :4] = abs(heads[level][:, :4])
        t, cells = as_rows(heads[level])
        weights = np.exp(t[..., : 4 * bins].reshape(2, -1, 4, bins))
        distances = weights @ np.arange(bins) / weights.sum(-1) if bins > 1 else t[..., :4]
        boxes.append((np.tile(cells + 0.5, 2) + distances * [-1, -1, 1, 1]) * (8 << level))
        scores.append(sigmoid(t[..., 4 * bins :]))
    boxes, scores = np.concatenate(boxes, 1), np.concatenate(scores, 1)
    if preset.name == "ppyoloe":
        export = [boxes, scores.transpose(0, 2, 1).copy()]
    else:
        centred = [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]]
        export = np.concatenate([*centred, scores], -1).transpose(0, 2, 1).copy()
    separate = [part for head in heads for part in np.split(head, [4 * bins], axis=1)]
    return boxes, scores, [(form, preset) for form in (heads, separate, export)]


FORMS = {
    "yolov5": yolov5_forms,
    "yolo11": distribution_forms,
    "yolov10": distribution_forms,
    "yolo26": distribution_forms,
    "yolox": yolox_forms,
    "ppyoloe": distribution_forms,
}


@pytest.mark.parametrize(("multi_label", "class_agnostic"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_output_matches_a_dense_decode(name, multi_label, class_agnostic, backend):
    boxes, scores, forms = FORMS[name](fv.yolo.preset(name, size=SIZE, num_classes=CLASSES))
    options = {"multi_label": multi_label, "class_agnostic": class_agnostic, "backend": backend}
    for outputs, preset in forms:
        for image, found in enumerate(fv.yolo.postprocess(outputs, preset, **options)):
            own = scores[image]
            rows, classes = np.nonzero((own > 0.25) & (multi_label | (own == own.max(1)[:, None])))
            passing, groups = own[rows, classes], None if class_agnostic else classes
            keep = fv.nms(boxes[image, rows], passing, preset.iou_threshold, classes=groups)
            assert len(found) > 5
            np.testing.assert_array_equal(found.rows, rows[keep], strict=True)
            np.testing.assert_array_equal(found.classes, classes[keep], strict=True)
            np.testing.assert_allclose(found.scores, passing[keep], rtol=1e-6)
            np.testing.assert_allclose(found.boxes, boxes[image, rows[keep]], atol=2e-4)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("name", ["yolov5", "yolo26"])
def test_other_classes_are_dropped_before_nms_and_the_cap(name, multi_label, device):
    boxes, scores, forms = FORMS[name](fv.yolo.preset(name, size=SIZE, num_classes=CLASSES))
    own = scores[0]
    passes = (own > 0.25) & (multi_label | (own == own.max(1)[:, None]))
    rows, classes = np.nonzero(passes & [True, False, True])
    keep = fv.nms(boxes[0, rows], own[rows, classes], 0.1, max_detections=6)
    options = {"multi_label": multi_label, "class_agnostic": True, "classes": [2, 0]}
    options |= {"iou_threshold": 0.1, "max_detections": 6}
    heads, preset = forms[0]
    heads = [fv.to(head, device) for head in heads]
    found = fetched(fv.yolo.postprocess(heads, preset, **options)[0])
    padded = [part[0] for part in fetched(fv.yolo.postprocess_padded(heads, preset, **options))]
    for result in (found, padded):
        np.testing.assert_array_equal(result[2:4], [classes[keep], rows[keep]])


@pytest.mark.parametrize(
    ("classes", "kept"),
    [
        (None, [0, 31, 32, 79]),
        (0, [0]),
        ([], []),
        ({79, 31}, [31, 79]),
        (range(1, 33), [31, 32]),
        (np.uint8([32, 32, 5]), [32]),
        (np.int64(31), [31]),
    ],
)
def test_classes_are_one_number_or_any_collection(classes, kept, device):
    rows = fv.to(np.float32([[[0, 0, 9, 9, 0.5, label] for label in (0, 31, 32, 79)]]), device)
    (found,) = fv.yolo.postprocess(rows, fv.yolo.preset("end_to_end"), classes=classes)
    assert fetched(found)[2].tolist() == kept


@pytest.mark.parametrize("name", ["yolov10", "yolo26"])
def test_a_model_with_two_heads_suppresses_only_the_one_that_needs_it(name, backend):
    def count(outputs, **options):
        preset = fv.yolo.preset(name, num_classes=2)
        return len(fv.yolo.postprocess(outputs, preset, backend=backend, **options)[0])

    dense = np.float32([[[9, 9, 4, 4, 0.9, 0]] * 2]).swapaxes(1, 2)
    end_to_end = np.float32([[[7, 7, 11, 11, 0.9, 0]] * 2])
    assert (count(dense), count(end_to_end), count(end_to_end, iou_threshold=0.5)) == (1, 2, 1)


def test_the_preset_and_not_the_shape_decides_the_layout(backend):
    columns = [[10, 50, 11], [10, 50, 10], [8] * 3, [8] * 3, [0.9, 0.1, 0.8], [0.1, 0.7, 0.2]]
    preset = fv.yolo.preset("yolov8", num_classes=2)
    (found,) = fv.yolo.postprocess(np.float32([columns]), preset, backend=backend)
    assert found.boxes.tolist() == [[6, 6, 14, 14], [46, 46, 54, 54]]
    assert found.scores.tolist() == pytest.approx([0.9, 0.7])
    assert found.classes.tolist() == found.rows.tolist() == [0, 1]


def test_boxes_are_mapped_back_by_the_real_padding_and_are_clipped(backend):
    preset = fv.yolo.preset("end_to_end")
    _, letterbox = fv.yolo.preprocess(np.zeros((402, 2000, 3), np.uint8), preset)
    output = np.float32([[[-5, 298, 320, 500, 0.9, 7]]])
    for each in (letterbox, letterbox[0]):
        (found,) = fv.yolo.postprocess(output, preset, each, backend=backend)
        # The top is at 43 of the 129 resized rows.
        assert found.boxes[0].tolist() == pytest.approx([0, 134, 1000, 402])
    assert fv.yolo.postprocess(output, preset)[0].boxes.tolist() == [[-5, 298, 320, 500]]


@pytest.mark.parametrize("name", ["yolov8", "yolox"])
@pytest.mark.parametrize("shape", [(2253, 4000), (4000, 2253), (3, 9001), (5999, 17), (333, 77)])
def test_an_object_that_fills_the_photo_comes_back_as_the_photo(name, shape, backend):
    preset = fv.yolo.preset(name).replace(head="end_to_end")
    batch, (letterbox,) = fv.yolo.preprocess(np.broadcast_to(np.uint8(0), shape), preset)
    y, x = np.nonzero(batch[0, 0] == 0)
    output = np.float32([[[x.min(), y.min(), x.max() + 1, y.max() + 1, 0.9, 0]]])
    one_scale = dataclasses.replace(letterbox, scale_x=letterbox.scale, scale_y=letterbox.scale)
    assert letterbox.scale == 640 / max(shape)
    for each in (letterbox, one_scale):
        (found,) = fv.yolo.postprocess(output, preset, each, backend=backend)
        assert found.boxes.tolist() == [[0, 0, shape[1], shape[0]]]


@pytest.mark.parametrize(
    ("classes", "scores", "label"),
    [
        (80, [0.9, 7], 7),
        (1, [0.9, 0], 0),
        (2, [0.9, 1], 1),
        (1, [0.9], 0),
        (2, [0.125, 0.9], 1),
        (2, [0.9, 0.125], 0),
        (3, [0.3, 0.1, 0.9], 2),
    ],
)
def test_both_of_rtdetrs_exports_are_decoded_and_not_suppressed(classes, scores, label, backend):
    preset = fv.yolo.preset("rtdetr", num_classes=classes)
    _, letterbox = fv.yolo.preprocess(np.zeros((480, 640, 3), np.uint8), preset)
    output = np.zeros((1, 300, 4 + len(scores)), np.float32)
    output[0, [3, 200]] = [0.5, 0.5, 0.25, 0.5, *scores]
    (found,) = fv.yolo.postprocess(output, preset, letterbox, backend=backend)
    assert found.boxes.tolist() == [[240, 120, 400, 360]] * 2
    assert found.scores.tolist() == pytest.approx([0.9] * 2)
    assert (found.classes.tolist(), found.rows.tolist()) == ([label] * 2, [3, 200])


def test_a_stretched_image_is_mapped_back_by_both_scales(backend):
    preset = fv.yolo.preset("ppyoloe", size=32, num_classes=1)
    _, letterbox = fv.yolo.preprocess(np.zeros((16, 8, 3), np.uint8), preset)
    outputs = [np.float32([[[4, 4, 16, 16]]]), np.float32([[[0.5]]])]
    (found,) = fv.yolo.postprocess(outputs, preset, letterbox, backend=backend)
    assert found.boxes.tolist() == [[1, 2, 4, 8]]


def test_end_to_end_rows_are_sorted_and_not_suppressed(backend):
    scores_classes = [(0.5, 2), (0.9, 2), (0.25, 1), (0.8, -1), (0.1, 0.5), (np.nan, 1), (0.5, 79)]
    output = np.float32([[[0, 0, 4, 4, *pair] for pair in scores_classes]])
    (found,) = fv.yolo.postprocess(output, fv.yolo.preset("end_to_end"), backend=backend)
    assert found.rows.tolist() == [1, 0, 6]
    assert found.classes.tolist() == [2, 2, 79]


def test_paddles_suppressed_rows_are_split_by_their_counts(backend):
    rows = np.float32([[3, 0.5, 0, 0, 4, 4], [4, 0.6, 1, 1, 5, 5], [5, 0.7, 2, 2, 6, 6]])
    preset = fv.yolo.preset("ppyoloe")
    found = fv.yolo.postprocess([rows, np.int32([1, 0, 2])], preset, backend=backend)
    assert [each.classes.tolist() for each in found] == [[3], [], [5, 4]]
    assert found[2].rows.tolist() == [1, 0]
    assert found[2].boxes.tolist() == [[2, 2, 6, 6], [1, 1, 5, 5]]
    with pytest.raises(ValueError, match="must add up to its 3 rows"):
        fv.yolo.postprocess([rows, np.int32([1, 9])], preset)


def test_nan_never_wins_and_a_non_finite_box_is_dropped(backend):
    rows = [[5, 5, 4, 4, np.nan, 0.5], [np.inf, 5, 4, 4, 0.9, 0], [25, 5, 4, 4, np.nan, np.nan]]
    preset = fv.yolo.preset("yolov8", num_classes=2)
    (found,) = fv.yolo.postprocess(np.float32(rows).T[None], preset, backend=backend)
    assert (found.rows.tolist(), found.classes.tolist()) == ([0], [1])


def test_the_cap_is_the_only_limit_on_detections():
    output = np.ones((1, 5, 70000), np.float32)
    output[0, 0] = 2 * np.arange(70000)
    preset = fv.yolo.preset("yolov8", num_classes=1)
    for cap, count in [(None, 300), (0, 0), (4096, 4096), (5000, 5000), (2**62, 70000)]:
        (found,) = fv.yolo.postprocess(output, preset, max_detections=cap)
        np.testing.assert_array_equal(found.rows, np.arange(count))


def test_empty_outputs_give_empty_results(backend):
    preset = fv.yolo.preset("yolov5")
    assert fv.yolo.postprocess(np.zeros((0, 9, 85)), preset, [], backend=backend) == []
    for rows in (0, 9):
        found = fv.yolo.postprocess(np.zeros((2, rows, 85)), preset, backend=backend)
        assert [each.boxes.shape for each in found] == [(0, 4), (0, 4)]


V5_HEADS = [(1, 255, 80, 80), (1, 255, 40, 40), (1, 255, 20, 20)]


@pytest.mark.parametrize(
    ("name", "shapes", "expected", "advice"),
    [
        ("yolov5", [(1, 8400, 85)], "[1, 25200, 85]", '"yolox", size=640, num_classes=80'),
        ("yolov5", [(1, 3549, 85)], "[1, 25200, 85]", '"yolox", size=416, num_classes=80'),
        ("yolov5", [(1, 84, 8400)], "[1, 25200, 85]", '"yolov8", size=640, num_classes=80'),
        ("yolov5", [(1, 25200, 7)], "[1, 25200, 85]", '"yolov5", size=640, num_classes=2'),
        ("yolov8", [(1, 25200, 85)], "[1, 84, 8400]", '"yolov5", size=640, num_classes=80'),
        ("yolov8", [(1, 7, 8400)], "[1, 84, 8400]", '"yolov8", size=640, num_classes=3'),
        ("yolov8", [(1, 7, 1000)], "[1, 84, 8400]", '"yolov8", size=640, num_classes=3'),
        ("yolov8", [(1, 300, 6)], "[1, 84, 8400]", '"end_to_end"'),
        ("yolov8", [(1, 8400, 84)], "[1, 84, 8400]", "last two axes swapped"),
        ("yolov8", [(84, 8400)], "[1, 84, 8400]", "batch axis"),
        ("yolov8", V5_HEADS, "[1, 144, 80, 80]", '"yolov5", size=640, num_classes=80'),
        ("yolov8", [(1, 8400, 4), (1, 80, 8400)], "[1, 84, 8400]", '"ppyoloe"'),
        ("yolox", [(1, 3549, 85)], "[1, 8400, 85]", '"yolox", size=416, num_classes=80'),
        ("yolox", [(1, 25200, 85)], "[1, 8400, 85]", '"yolov5", size=640, num_classes=80'),
        ("yolo26", [(1, 7, 8400)], "[1, 84, 8400] or [1, any, 6]", "num_classes=3"),
        ("yolov8", [(1, 56, 8400)], "[1, 84, 8400]", 'num_classes=1, task="pose"'),
        ("yolov5", V5_HEADS[::-1], "[1, 255, 80, 80]", "ascending stride"),
        ("yolov5", V5_HEADS[:2], "[1, 255, 20, 20]", "No built-in preset"),
    ],
)
def test_a_contradiction_is_refused_with_both_shapes_and_advice(name, shapes, expected, advice):
    outputs = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    pattern = ".*".join(map(re.escape, [expected, name, f"got {list(shapes[0])}", advice]))
    with pytest.raises(ValueError, match=pattern):
        fv.yolo.postprocess(outputs, fv.yolo.preset(name))


def test_a_preset_without_strides_takes_any_number_of_rows():
    preset = fv.yolo.preset("yolov5", strides=())
    assert len(fv.yolo.postprocess(np.zeros((1, 8400, 85), np.float32), preset)[0]) == 0


def test_a_letterbox_must_belong_to_the_outputs():
    preset, output = fv.yolo.preset("yolov8", size=32), np.zeros((1, 84, 21), np.float32)
    _, (letterbox,) = fv.yolo.preprocess(np.zeros((4, 4), np.uint8), preset)
    for bad, error, message in [
        ([letterbox] * 2, ValueError, "each of the 1 images in outputs, got 2"),
        ([], ValueError, "got none"),
        (dataclasses.replace(letterbox, input_size=(64, 64)), ValueError, "the same preset"),
        (dataclasses.replace(letterbox, scale_x=0), ValueError, "positive, finite scales"),
        ((0.5, 0, 0), TypeError, "what preprocess returns"),
    ]:
        with pytest.raises(error, match=message):
            fv.yolo.postprocess(output, preset, bad)


@pytest.mark.parametrize(
    ("outputs", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one array"),
        (np.zeros((1, 84, 2), np.int8), {}, TypeError, r"outputs\[0\] must be float32"),
        (np.zeros((1, 84, 2)), {"score_threshold": np.nan}, ValueError, "score_threshold"),
        (np.zeros((1, 84, 2)), {"iou_threshold": 2}, ValueError, "iou_threshold"),
        (np.zeros((1, 84, 2)), {"max_detections": -1}, ValueError, "max_detections"),
        (np.zeros((1, 84, 2)), {"classes": [80]}, ValueError, "classes must be at most 79"),
        (np.zeros((1, 84, 2)), {"classes": -1}, ValueError, "classes must be at least 0"),
        (np.zeros((1, 84, 2)), {"classes": "person"}, TypeError, "classes must be an integer"),
        (np.zeros((1, 84, 2)), {"classes": np.ones(80, bool)}, TypeError, "classes must be a num"),
        (np.broadcast_to(np.float32(1), (1, 84, 1 << 31)), {}, ValueError, "number of rows"),
    ],
)
def test_bad_arguments_are_refused(outputs, options, error, message):
    with pytest.raises(error, match=message):
        fv.yolo.postprocess(outputs, fv.yolo.preset("yolov8"), **options)


SHAPES = st.lists(st.sampled_from([0, 1, 2, 4, 5, 6, 18, 21]), max_size=4)


@settings(max_examples=300)
@given(st.sampled_from(PRESETS_AND_TASKS), st.lists(SHAPES, min_size=1, max_size=3), st.booleans())
def test_any_shapes_give_results_or_a_refusal(kind, shapes, value):
    fields = {"task": kind[1], "num_masks": 1, "keypoints": (6, 2)}
    preset = fv.yolo.preset(kind[0], size=32, num_classes=1, **fields)
    outputs = [np.full(shape, value, np.float32) for shape in shapes]
    try:
        found = fv.yolo.postprocess(outputs, preset)
    except (TypeError, ValueError) as error:
        message = str(error)
        assert message.startswith("yolo.postprocess: outputs")
    else:
        assert len(found) == shapes[0][0]
    for fitting in fv.yolo.fitting_presets(outputs, size=32):
        assert len(fv.yolo.postprocess(outputs, fitting)) == shapes[0][0]


@given(st.data())
def test_nms_leaves_detections_as_they_are(data):
    call = CASES["yolo.postprocess"].draw(Draw(data))
    for found in call(letterbox=None):
        classes = None if call.arguments["class_agnostic"] else found.classes
        is_upright = found.rotated_boxes is None
        nms, boxes = (fv.nms, found.boxes) if is_upright else (fv.rotated.nms, found.rotated_boxes)
        kept = nms(boxes, found.scores, call.arguments["iou_threshold"], classes=classes)
        assert kept.tolist() == list(range(len(found)))

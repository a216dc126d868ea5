import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import foveal as fv
from foveal.yolo import Preset

IOU_THRESHOLDS = {
    "yolov5": 0.45,
    "yolov8": 0.7,
    "yolov10": 0.7,
    "yolo11": 0.7,
    "yolo26": 0.7,
    "yolox": 0.45,
    "ppyoloe": 0.7,
    "end_to_end": 1,
    "rtdetr": 1,
}


@pytest.mark.parametrize("name", IOU_THRESHOLDS)
def test_defaults_and_round_trips(name, tmp_path):
    preset = fv.yolo.preset(name, size=(384, 640), num_classes=3, mean=0.1)
    assert (preset.score_threshold, preset.max_detections) == (0.25, 300)
    assert preset.iou_threshold == IOU_THRESHOLDS[name]
    preset.save(tmp_path / "preset.json")
    assert Preset.load(tmp_path / "preset.json") == preset
    assert pickle.loads(pickle.dumps(preset)) == copy.copy(preset) == preset


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("name", ["yolov8", "rtdetr"])
def test_normalized_is_stored_whatever_the_default_of_the_head(name, normalized):
    stored = fv.yolo.preset(name, normalized=normalized).to_dict()
    assert Preset.from_dict(stored).normalized is normalized


@pytest.mark.parametrize(
    "fields", [{"task": "obb"}, {"task": "segment", "num_masks": 8}, {"keypoints": (4, 2)}, {}]
)
def test_a_task_is_stored_only_where_it_differs_so_that_older_versions_open_the_rest(fields):
    preset = fv.yolo.preset("yolov8", **fields)
    stored = json.loads(json.dumps(preset.to_dict()))
    assert Preset.from_dict(stored) == pickle.loads(pickle.dumps(preset)) == preset
    released = json.loads((Path(__file__).parents[1] / "released/preset.json").read_text())
    assert stored.keys() - released.keys() == fields.keys()


def test_the_class_has_the_defaults_of_the_library():
    assert Preset(name="yolov8") == fv.yolo.preset("yolov8")


def test_a_pickle_of_the_first_format_opens():
    stored = (
        b"c__builtin__\ngetattr\n(cfoveal.yolo\nPreset\nVfrom_dict\ntR"
        b"((dVformat\nI1\nsVhead\nVyolox\nsVsize\n(I416\nI416\ntstR."
    )
    assert pickle.loads(stored) == fv.yolo.preset("yolox", size=416)
    assert b"foveal.yolo._" not in pickle.dumps(fv.yolo.preset("yolox"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_needs_only_what_differs_from_its_head(tmp_path, encoding):
    path = tmp_path / "préréglage.json"
    path.write_text(json.dumps({"head": "yolox", "num_classes": 2}), encoding=encoding)
    assert Preset.load(path) == fv.yolo.preset("yolox", num_classes=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Expecting"),
        ("[]", "JSON object"),
        ('{"size": 640}', "head"),
        ('{"head": "yolov8", "format": 2}', "format must be 1"),
        ('{"head": "yolov8", "classes": 2}', "no field 'classes'"),
        ('{"head": "yolov8", "format": true}', "format must be 1"),
        ('{"head": "yolov8", "size": 320, "size": 640}', "'size' is given more than once"),
        ('{"head": "yolov8", "anchors": [[[NaN, 1]]]}', "must not be NaN"),
        ('{"head": "yolov8", "mean": 1e999}', "mean must be finite"),
        ('{"head": "yolov8", "size": true}', "size must be a number, got bool"),
        ('{"head": "yolov8", "size": "640"}', "size must be"),
        ('{"head": "yolov8", "size": null}', "size must be"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.json is not a preset file.*{message}"):
        Preset.load(tmp_path / "bad.json")


def test_a_field_that_is_set_later_is_used_and_checked():
    preset, image = fv.yolo.preset("yolov8"), np.zeros((4, 4, 3), np.uint8)
    preset.size = 32
    assert fv.yolo.preprocess(image, preset)[0].shape == (1, 3, 32, 32)
    preset.std = 0
    with pytest.raises(ValueError, match=r"yolo\.preprocess: preset\.std"):
        fv.yolo.preprocess(image, preset)
    with pytest.raises(AttributeError):
        preset.classes = 3


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 640.0}, TypeError, "size must be an integer"),
        ({"num_classes": 2**40}, ValueError, "num_classes must be at most"),
        ({"mean": (1, 2)}, ValueError, "mean must have 3 items"),
        ({"mean": np.nan}, ValueError, "mean must be finite"),
        ({"resize": "centre"}, ValueError, "one of 'center', 'top_left', 'stretch'"),
        ({"pad_value": 256}, ValueError, "pad_value must be at most 255"),
        ({"strides": (8, 8, 16)}, ValueError, "strides must differ"),
        ({"strides": (8, 16)}, ValueError, "a list for each of the 2 strides"),
        ({"anchors": [[10, 13]] * 3}, TypeError, "anchors must be a sequence"),
        ({"dfl_bins": 65}, ValueError, "dfl_bins"),
        ({"iou_threshold": 45}, ValueError, "iou_threshold must be from 0 to 1"),
        ({"task": "classify"}, ValueError, "one of 'detect', 'segment', 'pose', 'obb'"),
        ({"task": "pose"}, ValueError, "'detect' or 'segment' for the head 'yolov5', got 'pose'"),
        ({"task": "segment", "head": "rtdetr"}, ValueError, "'detect' for the head 'rtdetr'"),
        ({"num_masks": 0}, ValueError, "num_masks must be at least 1"),
        ({"keypoints": 17}, TypeError, "keypoints must be a sequence"),
        ({"keypoints": (17, 4)}, ValueError, "keypoints must have 2 or 3 fields"),
        ({"keypoints": (2**62, 3)}, ValueError, "keypoints must be at most"),
        ({"colour": "bgr"}, TypeError, "no field 'colour'"),
    ],
)
def test_bad_fields_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        fv.yolo.preset("yolov5", **changes)


FIELDS = fv.yolo.preset(
    "yolov5", normalized=True, task="segment", num_masks=8, keypoints=(4, 2)
).to_dict()


def with_a_number_replaced(value, other):
    if isinstance(value, tuple):
        return [*value[:-1], with_a_number_replaced(value[-1], other)]
    return other


@pytest.mark.parametrize("name", [name for name in FIELDS if name != "format"])
def test_bools_and_numbers_are_not_interchangeable(name):
    is_flag = isinstance(FIELDS[name], bool)
    for other in (0, 1.0, {}) if is_flag else (True, np.True_):
        preset = fv.yolo.preset("yolov5")
        setattr(preset, name, with_a_number_replaced(FIELDS[name], other))
        with pytest.raises((TypeError, ValueError), match=rf"preset\.{name} must be"):
            fv.yolo.preprocess(np.zeros((1, 1), np.uint8), preset)
    if is_flag:
        assert getattr(fv.yolo.preset("yolov5", **{name: np.True_}), name) is True


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'yolov5'.*got 'yolov4'"):
        fv.yolo.preset("yolov4")

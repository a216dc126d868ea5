"""How `foveal detect` infers a model's preset."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import foveal as fv
from detect_command import constant_model, detect, in_empty_folder, one_box_model, results  # noqa: F401
from real_data import real_data


def export(count, row):
    """[1, count, columns], with zeros after the first row."""
    rows = np.zeros((1, count, len(row)), np.float32)
    rows[0, 0] = row
    return rows


def raw_heads(cell):
    return [np.tile(np.float32(cell)[None, :, None, None], (side, side)) for side in (8, 4, 2)]


def every_cell(row):
    """A YOLOv8 export for 64 x 64."""
    return np.tile(np.float32(row)[None, :, None], 84)


@pytest.mark.parametrize(
    ("outputs", "metadata", "expected"),
    [
        ([(1, 252, 6)], {}, "yolov5, 64 x 64, 1 classes"),
        ([(1, 7, 84)], {}, "yolov8, 64 x 64, 3 classes"),
        ([(1, 84, 9)], {}, "yolox, 64 x 64, 4 classes"),
        ([(1, 84, 4), (1, 2, 84)], {}, "ppyoloe, 64 x 64, 2 classes"),
        ([(1, 6, 85)], {"names": "['a', 'b']"}, "yolov8, 64 x 64, 2 classes"),
        ([(1, 300, 6)], {"names": "{0: 'a'}", "end2end": "True"}, "end_to_end, 64 x 64, 1 classes"),
        ([(1, 255, 8, 8), (1, 255, 4, 4), (1, 255, 2, 2)], {}, "yolov5, 64 x 64, 80 classes"),
        ([(1, c, s, s) for s in (8, 4, 2) for c in (64, 3)], {}, "yolov8, 64 x 64, 3 classes"),
        ([(1, 252, 7), (1, 3, 8, 8, 7), (1, 3, 4, 4, 7)], {}, "yolov5, 64 x 64, 2 classes"),
        ([(1, 84, 85)], {}, "yolox, 64 x 64, 80 classes"),
        ([(1, 252, 85)], {}, "yolov5, 64 x 64, 80 classes"),
        ([(1, 300, 6)], {"names": "{0: 'a'}", "args": "{'nms': True}"}, "end_to_end, 64 x 64, 1"),
        ([(1, 252, 6)], {"names": "{0: 'a'}", "args": "{'nms': True}"}, "end_to_end, 64 x 64, 1"),
        ([(1, 300, 6)], {"names": "{0: 'a'}", "end2end": "False"}, "end_to_end, 64 x 64, 1"),
        ([(1, 0, 6)], {"end2end": "True"}, "end_to_end, 64 x 64, unnamed"),
        ([export(300, [8, 4, 24, 12, 0.9, 3])], {}, "end_to_end, 64 x 64, unnamed"),
    ],
)
def test_the_preset_is_inferred(outputs, metadata, expected, capsys):
    assert detect("photo.png", "--model", constant_model(outputs, **metadata)) == 0
    assert f"preset {expected}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("outputs", "metadata", "message"),
    [
        ([(1, 300, 6)], {}, "pass --preset end_to_end;"),
        ([(1, 84, 84)], {}, "--preset yolov8 or --preset yolox"),
        ([export(84, [60] * 4 + [0] * 81)], {}, "--preset yolox"),
        ([(1, 56, 84)], {"task": "pose"}, "task 'pose'"),
        ([(1, 1000)], {}, "no built-in preset fits"),
        ([every_cell([40, 40, 9, 9, *[1e-5] * 5]).transpose(0, 2, 1)], {}, "no built-in preset"),
        ([(1, 7, 84), (1, 67, 8, 8), (1, 67, 4, 4), (1, 67, 2, 2)], {}, "no built-in preset fits"),
        ([(1, 7, 84)], {"names": "['a']"}, "1 class names for 3 classes"),
        ([np.full((1, 7, 84), -5, np.float32)], {}, "no built-in preset fits"),
        ([export(300, [0.2, 0.2, 0.5, 0.5, 0.9, 0])], {}, "--preset end_to_end or --preset rtdetr"),
        ([np.full((1, 84, 20), 0.5, np.float32)], {}, "cannot determine the preset"),
    ],
)
def test_it_does_not_guess(outputs, metadata, message, tmp_path, capsys):
    assert detect("photo.png", "--model", constant_model(outputs, **metadata)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "detections").exists()


def test_the_rows_of_yolov5_are_not_read_as_yolox(capsys):
    model = constant_model([export(252, [60] * 4 + [0] * 81)])
    assert detect("photo.png", "--model", model, "--preset", "yolox") == 1
    assert "pass --preset yolov5" in capsys.readouterr().err


def test_a_decoded_export_given_yolox_preprocessing_is_refused_with_the_right_preset(capsys):
    """A YOLOv8 in YOLOv6's layout, which has an objectness of 1."""
    model = onnx.load(real_data("models/yolov8n_int8.onnx"))
    del model.metadata_props[:]
    sizes = numpy_helper.from_array(np.int64([4, 80]), "sizes")
    ones = numpy_helper.from_array(np.ones((1, 1, 8400), np.float32), "ones")
    model.graph.initializer.extend([sizes, ones])
    split = helper.make_node("Split", ["output0", "sizes"], ["boxes", "classes"], axis=1)
    join = helper.make_node("Concat", ["boxes", "ones", "classes"], ["columns"], axis=1)
    transpose = helper.make_node("Transpose", ["columns"], ["rows"], perm=[0, 2, 1])
    model.graph.node.extend([split, join, transpose])
    model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info("rows"))
    onnx.save(model, "model.onnx")
    arguments = real_data("images/street_crowd.jpg"), "--model", "model.onnx", "--preset"

    assert detect(*arguments, "yolox") == 1

    Path("preset.json").write_text(re.search(r"\{.*\}", capsys.readouterr().err)[0])
    assert detect(*arguments, "preset.json") == 0
    assert len(results()) == pytest.approx(13, abs=1)  # As with torchvision's NMS.


@pytest.mark.parametrize("cells", [1360, 5440])
def test_grids_of_four_strides(cells, capsys):
    model = constant_model([(1, 7, cells)], {"images": [1, 3, 256, 256]})
    assert detect("photo.png", "--model", model) == 0
    assert "preset yolov8, 256 x 256, 3 classes" in capsys.readouterr().err


RTDETR_BOX = [0.5, 0.5, 0.25, 0.5]
TWO_NAMES = {"names": "{0: 'a', 1: 'b'}", "task": "detect"}


@pytest.mark.parametrize(
    ("scores", "metadata"),
    [
        ([0.9, 1], {"head": "RTDETRDecoder", "end2end": "True", **TWO_NAMES}),
        ([0.9, 1], {}),
        ([0.1, 0.9], TWO_NAMES),
        ([0.1, 0.9], {}),
        ([0.1, 0.9, 0], {}),
        ([0.1, 0.9] + [0] * 78, {"description": "Ultralytics rtdetr-l model"}),
    ],
)
def test_rtdetr_is_decoded(scores, metadata):
    Image.new("RGB", (640, 480)).save("photo.png")
    model = constant_model([export(300, RTDETR_BOX + scores)], **metadata)
    assert detect("photo.png", "--model", model) == 0
    assert [(each["bbox"], each["score"]) for each in results()] == [([240, 120, 160, 240], 0.9)]
    assert results()[0]["category_name"] in ("b", "class 1", "bicycle")


@pytest.mark.parametrize(
    "metadata", [{"head": "RTDETRDecoder"}, {"description": "Ultralytics rt-detr-l model"}]
)
def test_metadata_disambiguates_boxes_that_could_be_corners(metadata, capsys):
    model = constant_model([export(300, [0.25, 0.25, 0.5, 0.5, 0.9, 0])], **metadata)
    assert detect("photo.png", "--model", model) == 0
    assert results()[0]["bbox"] == [0, 0, 64, 32]
    assert detect("photo.png", "--model", model, "--preset", "end_to_end") == 1
    assert "by its metadata, rtdetr" in capsys.readouterr().err


def test_a_preset_that_the_values_contradict_is_refused(capsys):
    model = constant_model([export(300, [*RTDETR_BOX, 0.9, 0])])
    assert detect("photo.png", "--model", model, "--preset", "end_to_end") == 1
    assert "pass --preset rtdetr;" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("output", "metadata"),
    [
        (export(84, [0.25, 0.375, 0.25, 0.125, 0.9]).transpose(0, 2, 1), {}),
        (export(252, [0.25, 0.375, 0.25, 0.125, 1, 0.9]), {}),
        (export(300, [0.125, 0.3125, 0.375, 0.4375, 0.9, 0]), {"end2end": "True"}),
    ],
)
def test_normalised_exports_are_decoded(output, metadata):
    assert detect("photo.png", "--model", constant_model([output], **metadata)) == 0
    assert [each["bbox"] for each in results()] == [[16, 8, 32, 16]]


def test_raw_heads_that_have_been_through_their_sigmoid():
    heads = [np.zeros((1, 3, side, side, 6), np.float32) for side in (8, 4, 2)]
    heads[0][0, 0, 3, 3] = [0.5, 0.5, 0.5, 0.5, 1, 0.75]  # The 10 x 13 anchor, centred on (28, 28).
    assert detect("photo.png", "--model", constant_model(heads)) == 0
    assert [(each["bbox"], each["score"]) for each in results()] == [([46, 11, 20, 26], 0.75)]


@pytest.mark.parametrize("flags", [[], ["--preset", "yolov8"], ["--preset", "preset.json"]])
@pytest.mark.parametrize(
    ("outputs", "task"),
    [
        ([every_cell([9, 9, 9, 9, 0, *[30, 30, 0.5] * 17])], "pose"),
        ([every_cell([0.5, 0.5, 0.1, 0.1, 0, *[0.5, 0.5, 0] * 17])], "pose"),
        ([every_cell([9, 9, 9, 9, 0, 0, -0.3])], "obb"),
        ([every_cell([9, 9, 9, 9, 0, 0, 0.7])], "obb"),
        ([every_cell([9, 9, 9, 9, 0, *[-0.5] * 32])], "segment"),
        ([(1, 37, 84), (1, 32, 16, 16)], "segment"),
        ([(1, 300, 38), (1, 32, 16, 16)], "segment"),
        ([export(252, [9, 9, 9, 9, 0.5, 1, *[30, 30, 0.5] * 17])], "pose"),
        ([export(300, [9, 9, 20, 20, 0.5, 0, *[30, 30, 0.5] * 17])], "pose"),
        ([(1, 300, 57)], "pose"),
        (raw_heads([1] * 64 + [-9] + [0.3, -0.2, -1] * 17), "pose"),
        (raw_heads([1] * 64 + [-9, -9, -0.5]), "obb"),
        ([export(300, [9, 9, 20, 20, 0.5, 3, 0.4])], "obb"),
    ],
)
def test_other_tasks_are_named_without_metadata(outputs, task, flags, capsys):
    fv.yolo.preset("yolov8", size=64, num_classes=3).save("preset.json")
    assert detect("photo.png", "--model", constant_model(outputs), *flags) == 1
    assert f"task '{task}'" in capsys.readouterr().err


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize(
    ("name", "task"), [("yolo11n-pose", "pose"), ("yolov8n-seg_int8", "segment")]
)
def test_real_models_for_other_tasks_are_named(name, task, has_metadata, capsys):
    model = onnx.load(real_data(f"models/{name}.onnx"))
    if not has_metadata:
        del model.metadata_props[:]
    onnx.save(model, "model.onnx")
    try:
        onnxruntime.InferenceSession("model.onnx")
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        pytest.skip("this onnxruntime has no convolution for signed 8-bit weights")
    assert detect("photo.png", "--model", "model.onnx") == 1
    assert f"task '{task}'" in capsys.readouterr().err

"""How `foveal detect` recognises a model's preset and task."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import foveal as fv
from detect_command import (
    constant_model,
    detect,
    in_empty_folder,  # noqa: F401
    offered_flags,
    results,
    without_metadata,
)
from doc_examples import EXAMPLES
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
        ([(1, 252, 6)], {}, "yolov5, 64 x 64, 1 class"),
        ([(1, 7, 84)], {}, "yolov8, 64 x 64, 3 classes"),
        ([(1, 84, 9)], {}, "yolox, 64 x 64, 4 classes"),
        ([(1, 84, 4), (1, 2, 84)], {}, "ppyoloe, 64 x 64, 2 classes"),
        ([(1, 6, 85)], {"names": "['a', 'b']"}, "yolov8, 64 x 64, 2 classes"),
        ([(1, 300, 6)], {"names": "{0: 'a'}", "end2end": "True"}, "end_to_end, 64 x 64, 1 class"),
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
        ([(1, 300, 6)], {}, "Pass --preset end_to_end;"),
        ([(1, 84, 84)], {}, "--preset yolov8 (for 80 classes) or --preset yolox (for 79 classes)"),
        ([export(84, [60] * 4 + [0] * 81)], {}, "--preset yolox"),
        ([(1, 1000)], {}, "no built-in preset fits"),
        ([(0, 7, 84)], {}, "must output numbers for its input, and gives float32 [0, 7, 84]"),
        ([np.zeros((1, 7, 84), bool)], {}, "must output numbers"),
        ([every_cell([40, 40, 9, 9, *[1e-5] * 5]).transpose(0, 2, 1)], {}, "no built-in preset"),
        ([every_cell([0.5, 0.5, 0.1, 0.1, *[1e-5] * 5]).transpose(0, 2, 1)], {}, "no built-in"),
        (
            [export(100, [60, 60, 9, 9, 0.5, 0.5])],
            {"names": "['a']"},
            "cannot determine the preset",
        ),
        (raw_heads([1] * 4 + [-9] * 3), {}, "--preset yolo26 (for 3 classes)"),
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
    assert "Pass --preset yolov5" in capsys.readouterr().err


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
    assert "says rtdetr and not end_to_end" in capsys.readouterr().err


def test_a_preset_that_the_values_contradict_is_refused(capsys):
    model = constant_model([export(300, [*RTDETR_BOX, 0.9, 0])])
    assert detect("photo.png", "--model", model, "--preset", "end_to_end") == 1
    assert "Pass --preset rtdetr;" in capsys.readouterr().err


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


@pytest.mark.parametrize(
    ("outputs", "metadata", "flags", "expected"),
    [
        ([(1, 7, s, s) for s in (8, 4, 2)], {}, "", "yolox, 64 x 64, 2 classes"),
        ([(1, 56, 84)], {}, "", "yolov8, 64 x 64, 52 classes"),
        ([every_cell([9, 9, 9, 9, *[1e-4] * 52])], {}, "", "yolov8, 64 x 64, 52 classes"),
        ([(1, 100, 6)], {"names": "['a']"}, "", "end_to_end, 64 x 64, 1 class"),
        (raw_heads([1] * 4 + [-9] * 100), {}, "--preset yolo26", "yolo26, 64 x 64, 100 classes"),
        (raw_heads([1] * 64 + [-9] * 3), {}, "--preset yolov10", "yolov10, 64 x 64, 3 classes"),
        ([(1, 7, 84)], {"args": "{'nms': True}"}, "", "yolov8, 64 x 64, 3 classes"),
        ([(1, 300, 400)], {}, "--preset yolo11", "yolo11, 64 x 64, 296 classes"),
        ([(1, 300, 7)], {}, "--preset yolov5", "yolov5, 64 x 64, 2 classes"),
        (
            [export(300, [60] * 4 + [0, 0.5, 0.5])],
            {},
            "--preset yolox",
            "yolox, 64 x 64, 2 classes",
        ),
        ([(1, 252, 6)], {}, "--preset end_to_end", "end_to_end, 64 x 64, unnamed"),
        ([(1, 300, 4), (1, 3, 300)], {}, "--preset ppyoloe", "ppyoloe, 64 x 64, 3 classes"),
        ([export(100, [*RTDETR_BOX, 0.1, 0.9, 0])], {}, "", "rtdetr, 64 x 64, 3 classes"),
        ([(1, 300, 6)], {"end2end": "True"}, "--preset yolov10", "yolov10, 64 x 64, unnamed"),
        ([(1, 7, 84)], {}, "--preset yolo26", "yolo26, 64 x 64, 3 classes"),
    ],
)
def test_unusual_detectors_run(outputs, metadata, flags, expected, capsys):
    assert detect("photo.png", "--model", constant_model(outputs, **metadata), *flags.split()) == 0
    assert f"preset {expected}" in capsys.readouterr().err


def test_yolov5_with_four_strides(capsys):
    rows = export(3 * 1360, [200, 200, 9, 9, 0, 0.5, 0.5])
    assert detect("photo.png", "--model", constant_model([rows], {"images": [1, 3, 256, 256]})) == 0
    assert "preset yolov5, 256 x 256, 2 classes" in capsys.readouterr().err


PROTOTYPES = (1, 32, 16, 16)
POSE = every_cell([9, 9, 9, 9, 0, *[30, 30, 0.5] * 17])


@pytest.mark.parametrize(
    ("outputs", "metadata", "expected"),
    [
        ([(1, 37, 84), PROTOTYPES], {}, "yolov8, task segment, 64 x 64, 1 class"),
        ([(1, 16, 16, 16), (1, 22, 84)], {}, "yolov8, task segment, 64 x 64, 2 classes"),
        ([(1, 252, 117), PROTOTYPES], {}, "yolov5, task segment, 64 x 64, 80 classes"),
        ([(1, 300, 38), PROTOTYPES], TWO_NAMES | {"task": "segment"}, "end_to_end, task segment"),
        ([(1, 56, 84)], {"task": "pose"}, "yolov8, task pose with 17x3 keypoints, 64 x 64, 1 cl"),
        (
            [(1, 12, 84)],
            {"names": "['a', 'b']", "kpt_shape": "[3, 2]"},
            "yolov8, task pose with 3x2",
        ),
        (
            [(1, 12, 84)],
            {"kpt_shape": "[3, 2]"},
            "yolov8, task pose with 3x2 keypoints, 64 x 64, 2",
        ),
        ([(1, 8, 84)], {"head": "OBB26"}, "yolov8, task obb, 64 x 64, 3 classes"),
        ([(1, 84, 7)], {"task": "obb", "end2end": "True"}, "end_to_end, task obb"),
    ],
)
def test_the_task_is_inferred(outputs, metadata, expected, capsys):
    assert detect("photo.png", "--model", constant_model(outputs, **metadata)) == 0
    assert f"preset {expected}" in capsys.readouterr().err


@pytest.mark.parametrize("given", ["", "--preset yolov8", "--preset yolo26", "--task segment"])
@pytest.mark.parametrize(
    ("output", "needed"),
    [
        (POSE, "--preset yolov8 --task pose --keypoints 17x3"),
        (every_cell([0.5, 0.5, 0.1, 0.1, 0, *[0.5, 0.5, 0] * 17]), "--task pose --keypoints 17x3"),
        (every_cell([9, 9, 9, 9, 0, 0, *[30, 30] * 6]), "--task pose --keypoints 6x2"),
        (every_cell([9, 9, 9, 9, 0, 0, -0.3]), "--task obb"),
        (every_cell([9, 9, 9, 9, 0, 0, 0.7]), "--task obb"),
        (every_cell([9, 9, 9, 9, 0, 0, 0.05]), "--task obb"),
        (export(300, [9, 9, 20, 20, 0.5, 0, *[30, 30, 0.5] * 17]), "end_to_end --task pose"),
        (export(300, [9, 9, 20, 20, 0.5, 3, 0.4]), "--preset end_to_end --task obb"),
        ((1, 300, 57), "--preset end_to_end --task pose --keypoints 17x3"),
    ],
)
def test_keypoints_and_angles_need_flags_and_those_work(output, needed, given, capsys):
    arguments = "photo.png", "--model", constant_model([output]), "--no-pictures", *given.split()
    assert detect(*arguments) == 1
    offers = offered_flags(capsys.readouterr().err)
    assert any(needed in " ".join(flags) for flags in offers)
    assert [detect(*arguments, *flags) for flags in offers] == [0] * len(offers)


def test_keypoints_are_needed_only_where_the_columns_leave_a_choice(capsys):
    assert detect("photo.png", "--model", constant_model([POSE]), "--task", "pose") == 0
    model = constant_model([(1, 300, 12)], end2end="True")
    assert detect("photo.png", "--model", model, "--task", "pose") == 1
    assert [flags[-1] for flags in offered_flags(capsys.readouterr().err)] == ["2x3", "3x2"]
    assert detect("photo.png", "--model", model, "--keypoints", "3x2") == 0


def test_a_preset_file_takes_its_task_from_itself_the_metadata_or_the_flags(capsys):
    def run(model, *flags):
        return detect("photo.png", "--model", model, "--preset", "own.json", *flags)

    preset = fv.yolo.preset("yolov8", size=64, num_classes=1, pad_value=0)
    preset.save("own.json")
    assert run(constant_model([POSE], task="pose")) == 0
    assert run(constant_model([POSE]), "--task", "pose") == 0
    assert run("model.onnx") == 1
    preset.replace(task="pose").save("own.json")
    assert run("model.onnx") == 0
    assert run("model.onnx", "--task", "obb") == 1
    assert "the preset file has pose and not obb" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("outputs", "metadata", "flags", "message"),
    [
        (
            [POSE],
            {"task": "pose"},
            "--task detect",
            "says pose and not detect. Leave out --task",
        ),
        ([POSE], {"kpt_shape": "[17, 3]"}, "--keypoints 17x2", "Leave out --keypoints"),
        ([POSE], {}, "--task detect", "--task pose --keypoints 17x3"),
        ([POSE], {}, "--keypoints 5x3", "--task pose --keypoints 17x3"),
        ([POSE], {}, "--task obb --keypoints 17x3", "--keypoints is for --task pose"),
        ([every_cell([9, 9, 9, 9, *[1e-4] * 80])], {}, "--task pose", "--task detect"),
        ([every_cell([9, 9, 9, 9, *[1e-4] * 80])], {}, "--task obb", "--task detect"),
        ([(1, 1000)], {}, "", "the task 'classify'"),
        ([(1, 1000)], {"task": "classify"}, "--task detect", "the task 'classify'"),
        ([(1, 19, 8, 8)], {"head": "SemanticSegment"}, "", "the task 'semantic'"),
        ([(1, 1, 64, 64)], {"task": "depth"}, "", "the task 'depth'"),
        (raw_heads([1] * 64 + [-9] + [0.3, -0.2, -1] * 17), {}, "", "not raw heads"),
        (raw_heads([1] * 64 + [-9, -9, -0.5]), {}, "--preset yolov8", "not raw heads"),
        ([export(252, [9, 9, 9, 9, 0.5, 1, *[30, 30, 0.5] * 17])], {}, "", "no built-in preset"),
        ([every_cell([9, 9, 9, 9, 0, *[0.5, -0.5] * 16])], {}, "", "no built-in preset"),
    ],
)
def test_the_wrong_task_is_refused(outputs, metadata, flags, message, capsys):
    assert detect("photo.png", "--model", constant_model(outputs, **metadata), *flags.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "needed"),
    [
        ("yolo11n-pose", ["--preset", "yolov8", "--task", "pose", "--keypoints", "17x3"]),
        ("yolov8n-seg_int8", []),
    ],
)
def test_real_models_give_the_same_without_their_metadata(name, needed, capsys):
    path, photo = real_data(f"models/{name}.onnx"), real_data("images/crosswalk.jpg")
    try:
        onnxruntime.InferenceSession(str(path))
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        pytest.skip("this onnxruntime has no convolution for signed 8-bit weights")
    assert detect(photo, "--model", path) == 0
    expected = results()
    assert sum(each["category_id"] == 1 for each in expected) >= 4
    if needed:
        assert detect(photo, "--model", without_metadata(path)) == 1
        assert offered_flags(capsys.readouterr().err) == [needed]
    assert detect(photo, "--model", without_metadata(path), *needed) == 0
    assert results() == expected


def test_a_segmentation_model_without_its_prototypes_is_told_so(capsys):
    rows = np.zeros((1, 37, 84), np.float32)
    rows[:, :4] = 20
    rows[:, 4:] = np.linspace(-1, 1, 84)  # No other task fits these.
    model = constant_model([rows], task="segment", names="['a']")
    assert detect("photo.png", "--model", model) == 1
    assert "needs a second output, the prototypes" in capsys.readouterr().err


def test_the_doubt_that_the_docs_quote_is_the_real_one(capsys):
    (quoted,) = (each.code for each in EXAMPLES if each.code.startswith("cannot determine"))
    Path(without_metadata(real_data("models/yolo11n-pose.onnx"))).rename("pose.onnx")
    assert detect("photo.png", "--model", "pose.onnx") == 1
    assert " ".join(quoted.split()) in capsys.readouterr().err

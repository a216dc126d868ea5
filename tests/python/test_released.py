"""What has been released keeps working: names, flags, and the files in tests/released."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import foveal as fv
from foveal.cli import _coco
from foveal.cli._main import make_parser
from public_names import RELEASED, check_released, extends, names_in, options_of

PRESET = fv.yolo.preset("yolov5", size=(384, 640), num_classes=3, mean=(1, 2, 3.5), pad_multiple=32)


TASK_PRESETS = [
    fv.yolo.preset("yolo26", task="segment", num_masks=8),
    fv.yolo.preset("yolov8", task="pose", num_classes=1, keypoints=(4, 2), normalized=True),
    fv.yolo.preset("yolov10", task="obb", size=1024, num_classes=15),
    *map(fv.yolo.preset, ("yolov10", "yolo26", "rtdetr")),
]


def test_names_and_signatures():
    check_released("foveal.txt", names_in(fv))


def test_a_signature_may_gain_only_optional_parameters():
    assert extends("f(a, *, b=(1, 2))", "f(a)")
    assert extends("f(*, b=1)", "f()")
    assert extends("f(*, c=2, b=1, a=0)", "f(*, a=0, b=1)")
    for changed in ("f(*, a=1)", "g(a=1)", "f(a=1, *, b)", "f(a=10)", "f(b=0, a=1)", "f()"):
        assert not extends(changed, "f(a=1)")


def test_the_command_line():
    check_released("command.txt", options_of(make_parser()))


def test_the_named_presets():
    stored = json.loads((RELEASED / "named_presets.json").read_text())
    assert len(stored) == 6
    for fields in stored:
        assert fv.yolo.preset(fields["name"]) == fv.yolo.Preset.from_dict(fields)


def test_a_preset_file_opens_and_is_written_the_same(tmp_path):
    assert fv.yolo.Preset.load(RELEASED / "preset.json") == PRESET
    PRESET.save(tmp_path / "preset.json")
    assert (tmp_path / "preset.json").read_text() == (RELEASED / "preset.json").read_text()


def test_the_presets_of_tasks_open_and_are_written_the_same():
    stored = json.loads((RELEASED / "task_presets.json").read_text())
    assert [*map(fv.yolo.Preset.from_dict, stored)] == TASK_PRESETS
    assert json.loads(json.dumps([each.to_dict() for each in TASK_PRESETS])) == stored


def picklable_objects():
    """What objects.pickle was made from."""
    points = np.float32([[0.5, 0.5, 0], [1.5, 0.5, 0], [1.5, 0.5, 0.5]])
    voxels = fv.sparse.voxelize(points, (1, 1), (0, 0, 0, 3, 1, 1), max_points=2)
    rows = np.float32([[[1, 2, 3, 4, 0.5, 7]]])
    end_to_end = fv.yolo.preset("end_to_end", max_detections=2)
    return {
        "ragged": fv.Ragged.from_lengths(np.arange(3), [2, 0, 1]),
        "voxels": voxels,
        "rulebook": fv.sparse.rulebook(voxels.tensor, (1, 2)),
        "weight": fv.sparse.pack_weight(np.ones((1, 2, 3, 1), np.float32)),
        "preset": PRESET,
        "letterbox": fv.yolo.preprocess(np.zeros((96, 320, 3), np.uint8), PRESET)[1][0],
        "detections": fv.yolo.postprocess(rows, end_to_end)[0],
        "padded": fv.yolo.postprocess_padded(rows, end_to_end),
        "backend": fv.BackendInfo("cpu", True, "AVX2"),
        "function": fv.nms,
    }


def check_objects(saved):
    assert b"foveal._" not in saved
    assert not any(f"foveal.{name}._".encode() in saved for name in ("sparse", "yolo"))
    loaded = pickle.loads(saved)
    assert [item.tolist() for item in loaded["ragged"]] == [[0, 1], [], [2]]
    voxels = loaded["voxels"]
    assert (voxels.counts.tolist(), voxels.point_voxel.tolist()) == ([1, 2], [0, 1, 1])
    assert (voxels.tensor.shape, voxels.points.shape) == ((1, 1, 3), (2, 2, 3))
    summed = fv.sparse.conv(voxels.tensor, loaded["rulebook"], loaded["weight"])
    assert summed.values.tolist() == [[3.25], [2.25]]
    assert loaded["preset"] == PRESET
    assert loaded["letterbox"] == fv.yolo.Letterbox((96, 320), (192, 640), (192, 640), 2, 2, 0, 0)
    found = loaded["detections"]
    fields = np.hstack([*found.boxes, found.scores, found.classes, found.rows])
    assert fields.tolist() == [1, 2, 3, 4, 0.5, 7, 0]
    assert found.masks is found.keypoints is found.rotated_boxes is None
    assert (loaded["padded"].classes.tolist(), loaded["padded"].counts.tolist()) == ([[7, -1]], [1])
    assert loaded["backend"] == fv.BackendInfo("cpu", True, "AVX2")
    assert loaded["function"] is fv.nms


def detections_of_tasks():
    box, score = np.float32([[1, 0, 3, 2]]), np.float32([0.75])
    extras = {
        "masks": fv.Masks([[1, 0, 3, 2]], np.array([1, 0, 1, 1], bool), (3, 4)),
        "keypoints": np.float32([[[1.5, 0.5, 0.25], [2.5, 1, 1]]]),
        "rotated_boxes": np.float32([[2, 1, 2, 2, 0]]),
    }
    fields = box, score, np.int64([0]), np.int64([7])
    return [fv.yolo.Detections(*fields, **{name: each}) for name, each in extras.items()]


def objects_of_tasks():
    """What task_objects.pickle was made from."""
    x = fv.sparse.Tensor(np.int32([[0, 0, 1]]), np.float32([[2]]), (1, 1, 2))
    return {
        "detections": detections_of_tasks(),
        "presets": TASK_PRESETS,
        "tensor": x,
        "transposed": fv.sparse.rulebook(x, (1, 2), stride=(1, 2), transposed=True),
        "functions": [fv.rotated.iou, fv.boxes3d.nms, fv.points.nearest, fv.ocr.find_lines],
    }


def check_objects_of_tasks(saved):
    assert not re.search(rb"foveal(\.\w+)?\._", saved)
    loaded = pickle.loads(saved)
    segmented, posed, turned = loaded["detections"]
    assert segmented.masks.dense().tolist() == [[[0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]]
    assert posed.keypoints.tolist() == [[[1.5, 0.5, 0.25], [2.5, 1, 1]]]
    assert turned.rotated_boxes.tolist() == [[2, 1, 2, 2, 0]]
    assert loaded["presets"] == TASK_PRESETS
    y = fv.sparse.conv(loaded["tensor"], loaded["transposed"], np.float32([[[[3]], [[5]]]]))
    assert fv.sparse.to_dense(y).tolist() == [[[[0, 0, 6, 10]]]]
    assert loaded["functions"] == objects_of_tasks()["functions"]


def test_pickles_open():
    pytest.importorskip("numpy._core.multiarray", reason="NumPy 2 pickled these arrays")
    check_objects((RELEASED / "objects.pickle").read_bytes())
    check_objects_of_tasks((RELEASED / "task_objects.pickle").read_bytes())


def test_new_pickles_hold_only_public_names():
    check_objects(pickle.dumps(picklable_objects()))
    check_objects_of_tasks(pickle.dumps(objects_of_tasks()))


def test_the_results_of_foveal_detect():
    box, score = np.float32([[10, 20, 40.5, 80]]), np.float32([0.75])
    found = fv.yolo.Detections(box, score, np.int64([41]), np.int64([0]))
    results = _coco.results_of(found, 1, Path("coffee.png"), _coco.NAMES)
    assert results == json.loads((RELEASED / "detections.json").read_text())


def results_of_tasks():
    found = detections_of_tasks()
    return [_coco.results_of(each, 1, Path("a.png"), ["person"])[0] for each in found]


def test_the_results_of_each_task():
    assert results_of_tasks() == json.loads((RELEASED / "task_detections.json").read_text())

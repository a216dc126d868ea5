"""`foveal detect` on Ultralytics' layouts, exported with random weights."""

import numpy as np
import pytest
from PIL import Image

from detect_command import (
    detect,
    in_empty_folder,  # noqa: F401
    offered_flags,
    results,
    without_metadata,
)
from ultralytics_exports import SIZE, blocks, export, predict

SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}
KEYS = {
    "detect": [],
    "segment": ["segmentation"],
    "pose": ["keypoints"],
    "obb": ["rotated_box", "segmentation"],
}
#: `nms` is False for the end-to-end head, and True for NMS in the graph.
EXPORTS = [
    ("yolov10", "detect", False),
    *(("yolo26", task, nms) for task in SUFFIXES for nms in (None, False)),
    *(("yolo11", task, True) for task in SUFFIXES),
    ("yolov8", "pose", None),
    ("yolov8", "obb", None),
]


@pytest.mark.parametrize(("family", "task", "nms"), EXPORTS)
def test_an_export_with_and_without_its_metadata(family, task, nms, capsys):
    fields = {"keypoints": (6, 2) if family == "yolov8" else (4, 3)} if task == "pose" else {}
    path = export(f"{family}n{SUFFIXES[task]}", **fields, **({} if nms is None else {"nms": nms}))
    photo = blocks(*SIZE)
    Image.fromarray(photo).save("photo.png")

    assert detect("photo.png", "--model", path) == 0

    found, theirs = results(), predict(path, photo[..., ::-1].copy())
    assert list(found[0])[6:] == KEYS[task]
    if task == "obb":
        best, expected = found[0]["rotated_box"], theirs.obb.xywhr[0]
    else:
        x, y, width, height = found[0]["bbox"]
        best, expected = [x, y, x + width, y + height], theirs.boxes.xyxy[0]
    np.testing.assert_allclose(best, expected, atol=0.02)

    def findings():
        return [each | {"category_name": None} for each in results()]

    expected, arguments = findings(), ("photo.png", "--model", without_metadata(path))
    capsys.readouterr()
    is_refused = detect(*arguments, "--no-pictures")
    assert is_refused or task in ("detect", "segment")
    outcomes = [] if is_refused else [findings()]
    for flags in offered_flags(capsys.readouterr().err):
        assert detect(*arguments, "--no-pictures", *flags) == 0
        outcomes.append(findings())
    assert expected in outcomes

"""Pose and OBB post-processing, and a whole segmentation run, against Ultralytics."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from contained_ultralytics import FOLDER, contained
from dequantized import dequantize
from inputs import DATA, Floats, has_data, threads
from workload import Call, Peer, Row

POSE_MODEL, SEGMENTATION_MODEL = "models/yolo11n-pose.onnx", "models/yolov8n-seg_int8.onnx"
PHOTO = (1440, 1920)
PRESETS = {
    "pose": fv.yolo.preset("yolo11", num_classes=1, task="pose"),
    "obb": fv.yolo.preset("yolo11", size=1024, num_classes=15, task="obb"),
}


def session_of(model: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


def large_photo(name: str) -> Any:
    import cv2

    return cv2.resize(cv2.imread(str(DATA / "images" / name)), PHOTO[::-1])


@cache
def pose_export() -> Floats:
    photo = large_photo("street_crowd.jpg")
    batch, _ = fv.yolo.preprocess(photo, PRESETS["pose"], channel_order="bgr")
    export: Floats = session_of(DATA / POSE_MODEL).run(None, {"images": batch})[0]
    return export


@cache
def obb_export(objects: int = 60) -> Floats:
    """A synthetic [1, 20, 21504]. Ten rows find each object, and twenty more score it weakly."""
    rng, rows = np.random.default_rng(0), 21504
    boxes = rng.uniform([0, 0, 20, 8, -0.7], [1024, 1024, 60, 20, 2.3], (rows, 5))
    scores = rng.uniform(0, 1e-3, (rows, 15))
    near = rng.permutation(rows)[: 30 * objects].reshape(30, objects)
    boxes[near] = boxes[near[0]] + rng.normal(0, [0.5, 0.5, 0.5, 0.3, 0.01], (30, objects, 5))
    classes = rng.integers(0, 15, objects)
    scores[near[:10], classes] = rng.uniform(0.3, 0.95, (10, objects))
    scores[near[10:], classes] = rng.uniform(0.01, 0.2, (20, objects))
    return np.hstack([boxes[:, :4], scores, boxes[:, 4:]]).T[None].astype(np.float32, order="C")


def letterbox_of(task: str) -> fv.yolo.Letterbox:
    return fv.yolo.preprocess(np.zeros(PHOTO, np.uint8), PRESETS[task])[1][0]


def with_foveal(task: str, export: Call, score: float, multi_label: bool) -> Call:
    arguments = export(), PRESETS[task], letterbox_of(task)
    return partial(fv.yolo.postprocess, *arguments, score_threshold=score, multi_label=multi_label)


def with_ultralytics(task: str, export: Call, score: float, multi_label: bool) -> Call:
    """The steps of its predictor, without building its result objects."""
    import torch
    import torchvision  # noqa: F401  Without it, Ultralytics takes a slower NMS.

    with contained():
        from ultralytics.utils import nms, ops

    preset, outputs, size = PRESETS[task], torch.from_numpy(export()), PRESETS[task].size
    options = {"nc": preset.num_classes, "rotated": task == "obb", "multi_label": multi_label}

    def run() -> Any:
        (rows,) = nms.non_max_suppression(outputs, score, preset.iou_threshold, **options)
        ops.scale_boxes(size, rows[:, :4], PHOTO, xywh=task == "obb")
        if task == "pose":
            ops.scale_coords(size, rows[:, 6:].view(-1, 17, 3), PHOTO)
        return rows

    return run


def pose_with_opencv(score: float) -> Call:
    import cv2

    export, letterbox = pose_export()[0], letterbox_of("pose")
    padding, limits = np.array([(letterbox.left, letterbox.top), PHOTO[::-1]], np.float32)

    def run() -> Any:
        good = np.flatnonzero(export[4] > score)
        boxes = export[:5, good].T
        boxes[:, :2] -= boxes[:, 2:4] / 2
        kept = cv2.dnn.NMSBoxes(boxes[:, :4], boxes[:, 4], score, 0.7)[:300]
        boxes, points = boxes[kept], export[5:, good[kept]].T.reshape(-1, 17, 3)
        corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)
        points[..., :2] = (points[..., :2] - padding) / letterbox.scale_x
        return ((corners - padding) / letterbox.scale_x).clip(0, limits), points

    return run


def same_keypoints(ours: Any, theirs: Any) -> None:
    """Ultralytics clips them."""
    points = theirs[1] if isinstance(theirs, tuple) else theirs[:, 6:].reshape(-1, 17, 3)
    limits = [*PHOTO[::-1], 1]
    np.testing.assert_allclose(ours[0].keypoints.clip(0, limits), points.clip(0, limits), atol=1e-2)


def similar_rotated_boxes(ours: Any, theirs: Any) -> None:
    """Ultralytics compares Gaussians, and lets dropped boxes suppress, so it keeps a few less."""
    overlaps = fv.rotated.iou(ours[0].rotated_boxes, theirs[:, [0, 1, 2, 3, 6]])
    assert overlaps.max(0).min() > 0.999
    assert len(overlaps) < 1.25 * len(theirs)


def pose_row(name: str, score: float) -> Row:
    arguments = "pose", pose_export, score, False
    peers = [
        Peer("Ultralytics", partial(with_ultralytics, *arguments)),
        Peer("NumPy + OpenCV", partial(pose_with_opencv, score), tuple),
    ]
    ours = partial(with_foveal, *arguments)
    return Row(f"yolo.postprocess, {name}", ours, peers, check=same_keypoints)


def obb_row(name: str, score: float, multi_label: bool) -> Row:
    arguments = "obb", obb_export, score, multi_label
    peers = [Peer("Ultralytics", partial(with_ultralytics, *arguments))]
    ours = partial(with_foveal, *arguments)
    return Row(f"yolo.postprocess, {name}", ours, peers, check=similar_rotated_boxes)


@cache
def segmentation_model(dtype: str) -> Path:
    path = DATA / SEGMENTATION_MODEL
    return path if dtype == "int8" else dequantize(path, FOLDER.name)


def segment_with_foveal(dtype: str) -> Call:
    session, photo = session_of(segmentation_model(dtype)), large_photo("traffic.jpg")
    preset = fv.yolo.preset("yolov8", size=320, task="segment")

    def run() -> Any:
        batch, letterbox = fv.yolo.preprocess(photo, preset, channel_order="bgr")
        return fv.yolo.postprocess(session.run(None, {"images": batch}), preset, letterbox)[0].masks

    return run


def segment_with_ultralytics(dtype: str) -> Call:
    """Its masks are at the photo's resolution too, and its session has the same options."""
    photo = large_photo("traffic.jpg")
    with contained():
        from ultralytics import YOLO

        model = YOLO(segmentation_model(dtype))
        model.predict(photo, retina_masks=True, verbose=False)
    model.predictor.model.backend.session = session_of(segmentation_model(dtype))
    return lambda: model.predictor(photo)[0].masks.data


def similar_masks(ours: Any, theirs: Any) -> None:
    """The resizers differ by a grey level, which an int8 network amplifies."""
    a, b = ours.dense().any(0), theirs.any(0)
    assert (a & b).sum() > 0.95 * (a | b).sum()


def segmentation_row(dtype: str) -> Row:
    name = f"YOLOv8n-seg in {dtype}, from a photo of 1920 x 1440"
    peers = [Peer("Ultralytics", partial(segment_with_ultralytics, dtype))]
    return Row(name, partial(segment_with_foveal, dtype), peers, check=similar_masks)


def rows() -> list[Row]:
    found = [obb_row("OBB", 0.25, False), obb_row("OBB, as in validation", 0.01, True)]
    if has_data(POSE_MODEL):
        found += [pose_row("pose", 0.25), pose_row("pose, as in validation", 0.001)]
    return found


def models() -> list[Row]:
    return [*map(segmentation_row, ("float32", "int8"))] if has_data(SEGMENTATION_MODEL) else []

"""Whole runs against Ultralytics' predictor: trained models, and its other layouts untrained."""

import functools

import cv2
import numpy as np
import onnxruntime
import pytest

import foveal as fv
from dequantized import dequantize
from real_data import real_data
from ultralytics_exports import NUM_CLASSES, SIZE, blocks, export, predict


@functools.cache
def session_of(path):
    return onnxruntime.InferenceSession(path)


def run(path, photo, preset, *, resized_by_opencv=False, **options):
    """foveal's detections in a BGR photo, and the network's outputs."""
    batch, (letterbox,) = fv.yolo.preprocess(photo, preset, channel_order="bgr")
    if resized_by_opencv:
        (height, width), left, top = letterbox.resized_size, letterbox.left, letterbox.top
        pixels = cv2.resize(photo, (width, height))[..., ::-1].transpose(2, 0, 1)
        batch[0, :, top : top + height, left : left + width] = pixels / np.float32(255)
    outputs = session_of(path).run(None, {"images": batch})
    return fv.yolo.postprocess(outputs, preset, letterbox, **options)[0], outputs


def assert_agrees(found, theirs, photo, pixels):
    """Boxes and keypoints are within so many pixels, and each mask's IoU is at least 0.98."""
    # Ultralytics drops a detection whose mask is empty, and clips keypoints to the photo.
    own = slice(None) if found.masks is None else found.masks.areas > 0
    expected = theirs.boxes.data.numpy()
    assert len(expected) > 0
    np.testing.assert_array_equal(found.classes[own], expected[:, 5])
    np.testing.assert_allclose(found.scores[own], expected[:, 4], atol=pixels / 50)
    np.testing.assert_allclose(found.boxes[own], expected[:, :4], atol=pixels)
    assert (found.masks is None, found.keypoints is None) == (
        not theirs.masks,
        not theirs.keypoints,
    )
    if theirs.masks:
        a, b = found.masks.dense()[own], theirs.masks.data.numpy() > 0
        assert ((a & b).sum((1, 2)) / (a | b).sum((1, 2))).min() >= 0.98
    if theirs.keypoints:
        points, expected = found.keypoints, theirs.keypoints.data.numpy()
        distances = points[..., :2].clip(0, photo.shape[1::-1]) - expected[..., :2]
        assert np.linalg.norm(distances, axis=2).max() <= pixels
        np.testing.assert_allclose(points[..., 2:], expected[..., 2:], atol=pixels / 50)


def photo_of(name, size):
    photo = cv2.imread(str(real_data(f"images/{name}")))
    return photo if size is None else cv2.resize(photo, size)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("street_crowd.jpg", None),
        ("crosswalk.jpg", None),
        ("coffee.png", None),
        ("traffic.jpg", (1919, 1237)),
    ],
)
def test_a_trained_segmentation_model(name, size):
    path, photo = real_data("models/yolov8n-seg_int8.onnx"), photo_of(name, size)
    # An int8 network amplifies the two resizers' differences of one grey level.
    found, _ = run(
        path, photo, fv.yolo.preset("yolov8", size=320, task="segment"), resized_by_opencv=True
    )
    assert_agrees(found, predict(path, photo), photo, pixels=0.01)


def test_the_segmentation_model_in_float32_after_foveals_own_resizing(tmp_path):
    path = dequantize(real_data("models/yolov8n-seg_int8.onnx"), tmp_path)
    for photo in (photo_of("traffic.jpg", None), photo_of("coffee.png", None)):
        found, _ = run(path, photo, fv.yolo.preset("yolov8", size=320, task="segment"))
        assert_agrees(found, predict(path, photo), photo, pixels=0.5)


@pytest.mark.parametrize(
    ("name", "size"),
    [("street_crowd.jpg", None), ("crosswalk.jpg", None), ("crosswalk.jpg", (701, 903))],
)
def test_a_trained_pose_model(name, size):
    path, photo = real_data("models/yolo11n-pose.onnx"), photo_of(name, size)
    preset = fv.yolo.preset("yolo11", num_classes=1, task="pose")
    # COCO's photos need no resizing. In one that does, those grey levels move a box by 0.7 pixels.
    found, outputs = run(path, photo, preset, resized_by_opencv=size is not None)
    assert_agrees(found, predict(path, photo), photo, pixels=0.01)
    assert fv.yolo.fitting_presets(outputs) == [preset.replace(name="yolov8")]


#: Twice the input's size less its padding, so that both resizers give the same pixels.
PHOTO = blocks(64, 128).repeat(2, 0).repeat(2, 1)
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}
#: `nms` is False for the end-to-end head, and True for NMS in the graph.
EXPORTS = [
    *(("yolov10", "detect", nms) for nms in (None, False)),
    *(("yolo26", task, nms) for task in SUFFIXES for nms in (None, False)),
    *(("yolo11", task, True) for task in ("segment", "pose", "obb")),
    ("yolov8", "pose", None),
    ("yolov8", "obb", None),
]


@pytest.mark.parametrize(("family", "task", "nms"), EXPORTS)
def test_an_export_with_random_weights(family, task, nms):
    fields = {"keypoints": (6, 2) if family == "yolov8" else (4, 3)} if task == "pose" else {}
    path = export(f"{family}n{SUFFIXES[task]}", **fields, **({} if nms is None else {"nms": nms}))
    fields |= {"size": SIZE, "num_classes": NUM_CLASSES, "task": task}
    preset = fv.yolo.preset("end_to_end" if nms else family, **fields)
    # Its rotated NMS compares Gaussians rather than boxes, so that is off on both sides.
    is_off = task == "obb" and nms is None
    found, outputs = run(path, PHOTO, preset, iou_threshold=1 if is_off else None)
    theirs = predict(path, PHOTO, iou=1.0 if is_off else 0.7)
    if task == "obb":
        assert len(found) > 5
        ours = np.c_[found.rotated_boxes, found.scores, found.classes]
        np.testing.assert_allclose(ours, theirs.obb.data, atol=1e-3)
        bounds = theirs.obb.xyxy.numpy().clip(0, [256, 128, 256, 128])
        np.testing.assert_allclose(found.boxes, bounds, atol=1e-3)
    else:
        assert_agrees(found, theirs, PHOTO, pixels=1e-3)
    fitting = fv.yolo.fitting_presets(outputs, size=SIZE, num_classes=NUM_CLASSES)
    assert fitting[0] == fv.yolo.preset("yolov8" if nms is None else "end_to_end", **fields)


@pytest.mark.parametrize("options", [{}, {"nms": False}])
def test_the_class_filter_has_ultralytics_meaning(options):
    path = export("yolo26n", **options)
    preset = fv.yolo.preset("yolo26", size=SIZE, num_classes=NUM_CLASSES, iou_threshold=0.3)
    found, _ = run(path, PHOTO, preset, classes=[0, 2], class_agnostic=True, max_detections=9)
    theirs = predict(path, PHOTO, classes=[0, 2], agnostic_nms=True, max_det=9, iou=0.3)
    assert_agrees(found, theirs, PHOTO, pixels=1e-3)

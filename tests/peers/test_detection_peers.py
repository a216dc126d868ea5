import itertools
import json

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from torchvision.models.detection._utils import BoxCoder

import foveal as fv
from cases.draw import BOX_FORMATS
from doc_examples import for_each_that_needs
from random_boxes import crowded_boxes, random_boxes
from real_data import real_data


@pytest.mark.parametrize(
    ("interpolation", "flag"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)]
)
@pytest.mark.parametrize(
    "shape", [(1080, 1920), (768, 1280), (501, 1000), (3024, 1277), (333, 500), (31, 17), (2, 3)]
)
def test_resizing_is_within_one_grey_level_of_opencv(shape, interpolation, flag, backend):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    preset = fv.yolo.preset("yolox", size=(384, 640), interpolation=interpolation)
    batch, (letterbox,) = fv.yolo.preprocess(image, preset, channel_order="bgr", backend=backend)
    height, width = letterbox.resized_size
    expected = cv2.resize(image, (width, height), interpolation=flag)
    assert np.abs(batch[0, :, :height, :width].transpose(1, 2, 0) - expected).max() <= 1


@pytest.mark.parametrize(
    ("model", "name", "size", "dtype"),
    [
        ("yolov5n_fp16", "yolov5", 640, "float16"),
        ("yolov8n_int8", "yolov8", 640, "float32"),
        ("yolox_nano", "yolox", 416, "float32"),
    ],
)
def test_real_models_find_the_model_labelled_objects(model, name, size, dtype):
    session = onnxruntime.InferenceSession(real_data(f"models/{model}.onnx"))
    labels = json.loads(real_data(f"expected/detections.{model}.json").read_text())["images"]
    preset = fv.yolo.preset(name, size=size, iou_threshold=0.45)
    photos = [cv2.imread(str(real_data(f"images/{photo}"))) for photo in labels]

    batch, letterbox = fv.yolo.preprocess(photos, preset, channel_order="bgr", dtype=dtype)
    output = np.concatenate([session.run(None, {"images": image[None]})[0] for image in batch])
    results = fv.yolo.postprocess(output, preset, letterbox)

    for found, expected in zip(results, labels.values(), strict=True):
        boxes, scores, classes = (
            np.array([each[key] for each in expected["detections"]])
            for key in ("box_xyxy", "score", "class_id")
        )
        overlap = torchvision.ops.box_iou(torch.from_numpy(found.boxes), torch.from_numpy(boxes))
        matches = (overlap.numpy() > 0.8) & (found.classes[:, None] == classes)
        # A grey level can move a score across the threshold of 0.25.
        assert (matches.any(1) | (found.scores < 0.3)).all()
        assert (matches.any(0) | (scores < 0.3)).all()


@pytest.mark.parametrize("photo", ["crosswalk.jpg", None])
@pytest.mark.parametrize(
    ("model", "size", "task"),
    [("yolov8n-seg_int8", 320, "segment"), ("yolo11n-pose", 640, "pose")],
)
def test_real_models_of_other_tasks_are_refused_by_name(model, size, task, photo):
    session = onnxruntime.InferenceSession(real_data(f"models/{model}.onnx"))
    preset = fv.yolo.preset("yolov8", size=size)
    image = cv2.imread(str(real_data(f"images/{photo}"))) if photo else np.zeros((9, 9), np.uint8)
    batch, _ = fv.yolo.preprocess(image, preset, channel_order="bgr")
    outputs = session.run(None, {"images": batch})
    for given in (outputs, outputs[0]):
        with pytest.raises(ValueError, match=f'task="{task}"'):
            fv.yolo.postprocess(given, preset)
    with pytest.raises(ValueError, match=r"probabilities from 0 to 1.*masks, keypoints and angles"):
        fv.yolo.postprocess(outputs[0], preset.replace(num_classes=outputs[0].shape[1] - 4))


def test_torch_tensors_go_in_and_come_out():
    preset = fv.yolo.preset("yolov8", size=8, num_classes=1)
    image = torch.full((3, 4, 4), 255, dtype=torch.uint8).permute(1, 2, 0)
    batch, letterbox = fv.yolo.preprocess(image, preset, dtype=torch.bfloat16)
    torch.testing.assert_close(batch, torch.ones((1, 3, 8, 8), dtype=torch.bfloat16))
    (found,) = fv.yolo.postprocess(torch.tensor([[[4], [4], [2], [4], [0.5]]]), preset, letterbox)
    torch.testing.assert_close(found.boxes, torch.tensor([[1.5, 1, 2.5, 3]]))


def test_box_iou_equals_torchvisions(backend):
    a, b = map(torch.from_numpy, (random_boxes(70, 0), random_boxes(130, 1)))
    assert torch.equal(fv.box_iou(a, b, backend=backend), torchvision.ops.box_iou(a, b))


@pytest.mark.parametrize("formats", list(itertools.product(BOX_FORMATS, repeat=2)))
def test_box_convert_matches_torchvision(formats, backend):
    boxes = torch.from_numpy(random_boxes(200, 0)).double()
    expected = torchvision.ops.box_convert(boxes, *formats)
    torch.testing.assert_close(fv.box_convert(boxes, *formats, backend=backend), expected)


def test_box_coding_matches_torchvision(backend):
    coder = BoxCoder((10, 10, 5, 5))
    options = {"variances": (0.1, 0.1, 0.2, 0.2), "backend": backend}
    boxes, priors = (torch.from_numpy(random_boxes(200, seed)).double() for seed in (0, 1))
    deltas = coder.encode_single(boxes, priors)
    torch.testing.assert_close(fv.box_encode(boxes, priors, **options), deltas)
    decoded = fv.box_decode(3 * deltas, priors, max_log_scale=np.log(1000 / 16), **options)
    torch.testing.assert_close(decoded, coder.decode_single(3 * deltas, priors))


@for_each_that_needs("peers")
def test_an_example_does_what_it_says(example, in_tmp_path):
    example.run()


@pytest.mark.parametrize(("method", "flag"), [("linear", 1), ("gaussian", 2)])
def test_soft_nms_is_opencvs(method, flag, backend):
    corners, scores = crowded_boxes(600)
    boxes = fv.box_convert(corners, "xyxy", "xywh").astype(np.int32)  # It takes only integers.
    final, indices = cv2.dnn.softNMSBoxes(boxes, scores, 0.02, 0.311, sigma=0.4, method=flag)
    options = {"method": method, "sigma": 0.4, "iou_threshold": 0.311, "score_threshold": 0.02}
    got = fv.soft_nms(boxes, scores, box_format="xywh", backend=backend, **options)
    np.testing.assert_array_equal(got[0], indices)
    np.testing.assert_allclose(got[1], final, rtol=1e-5)

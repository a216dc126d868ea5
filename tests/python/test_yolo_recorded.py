"""Real networks' recorded heads, against model-labelled detections from torchvision's NMS."""

import numpy as np
import pytest
from PIL import Image

import foveal as fv
from real_data import real_data

YOLOV8_HEADS = [f"{kind}_s{stride}" for stride in (8, 16, 32) for kind in ("box", "cls")]
MODELS = {
    "yolov5n_fp16": (fv.yolo.preset("yolov5"), ["head_s8", "head_s16", "head_s32"]),
    "yolox_nano": (fv.yolo.preset("yolox", size=416), ["output"]),
    "yolov8n_int8": (fv.yolo.preset("yolov8"), YOLOV8_HEADS),
}
SETTINGS = {
    "deploy": {"score_threshold": 0.25, "iou_threshold": 0.45},
    "eval": {"score_threshold": 0.001, "iou_threshold": 0.65, "multi_label": True},
}


def recorded(model, kind):
    return np.load(real_data(f"expected/street_crowd.{model}.{kind}.npz"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("model", MODELS)
def test_kept_rows_equal_the_recorded_ones(model, setting, dtype, backend):
    preset, names = MODELS[model]
    heads, expected = recorded(model, "heads"), recorded(model, "nms")
    _, letterbox = fv.yolo.preprocess(np.zeros((640, 480, 3), np.uint8), preset)
    outputs = [heads[name].astype(dtype) for name in names]
    options = SETTINGS[setting] | {"max_detections": 10**9, "backend": backend}

    (found,) = fv.yolo.postprocess(outputs, preset, letterbox, **options)

    keep = expected[f"{setting}_keep"]
    np.testing.assert_array_equal(found.rows, expected[f"{setting}_cand_rows"][keep])
    np.testing.assert_array_equal(found.classes, expected[f"{setting}_cand_classes"][keep])
    np.testing.assert_allclose(found.scores, expected[f"{setting}_cand_scores"][keep], rtol=1e-6)
    np.testing.assert_allclose(found.boxes, expected[f"{setting}_image_boxes"], atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_the_photo_is_letterboxed_as_recorded(model, backend):
    expected = recorded(model, "nms")
    preset = MODELS[model][0].replace(std=1, channel_order="rgb")
    photo = np.asarray(Image.open(real_data("images/street_crowd.jpg")))

    batch, (letterbox,) = fv.yolo.preprocess(photo, preset, backend=backend)

    assert letterbox.scale == pytest.approx(expected["scale"])
    assert [letterbox.left, letterbox.top] == expected["pad_left_top"].tolist()
    assert np.abs(batch[0].transpose(1, 2, 0) - expected["letterboxed_rgb"]).max() <= 1

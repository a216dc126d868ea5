import numpy as np
import onnxruntime
import pytest

import foveal as fv
from onnx_operator import operator_session
from random_boxes import crowded_boxes, random_rois
from real_data import real_data

YOLOV5 = fv.yolo.preset("yolov5")


def run_operator(operator, inputs, **attributes):
    return operator_session(operator, inputs, **attributes).run(None, inputs)[0]


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("theirs", "ours"), [("avg", "avg"), ("max", "max_corner")])
def test_roi_align(ratio, mode, theirs, ours, backend):
    x = np.random.default_rng(0).standard_normal((2, 5, 21, 30), np.float32)
    boxes = random_rois(30, x.shape, 0.25).astype(np.float32)
    options = {"spatial_scale": 0.25, "sampling_ratio": ratio}
    expected = run_operator(
        "RoiAlign",
        {"x": x, "rois": boxes[:, 1:].copy(), "images": boxes[:, 0].astype(np.int64)},
        mode=theirs,
        output_height=3,
        output_width=4,
        coordinate_transformation_mode=mode,
        **options,
    )
    options["aligned"] = mode == "half_pixel"
    pooled = fv.roi_align(x, boxes, (3, 4), mode=ours, backend=backend, **options)
    np.testing.assert_allclose(pooled, expected, atol=2e-5)


def test_nms(backend):
    boxes, scores = crowded_boxes(2000)
    limits = {"cap": np.array([90]), "iou": np.float32([0.5]), "score": np.float32([0.3])}
    inputs = {"boxes": boxes[None], "scores": scores[None, None], **limits}
    expected = run_operator("NonMaxSuppression", inputs)
    kept = fv.nms(boxes, scores, 0.5, score_threshold=0.3, max_detections=90, backend=backend)
    assert kept.tolist() == expected[:, 2].tolist()


def decode_real_heads(backend):
    heads = np.load(real_data("expected/street_crowd.yolov5n_fp16.heads.npz"))
    levels = []
    for stride, anchors in zip(YOLOV5.strides, YOLOV5.anchors, strict=True):
        side = 640 // stride
        head = heads[f"head_s{stride}"].astype(np.float32).reshape(3, 85, side, side)
        grid = np.indices((side, side))[::-1].transpose(1, 2, 0)
        anchor_grid = np.reshape(anchors, (3, 1, 1, 2))
        options = {"offset": 0.5, "logits": True, "backend": backend}
        level = fv.yolo_decode(head.transpose(0, 2, 3, 1), grid, stride, anchor_grid, **options)
        levels.append(level.reshape(-1, 85))
    return np.concatenate(levels)


def test_real_yolov5_heads_decode_to_the_recorded_candidates(backend):
    recorded = np.load(real_data("expected/street_crowd.yolov5n_fp16.nms.npz"))
    rows = decode_real_heads(backend)[recorded["eval_cand_rows"]]
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    scores = rows[:, 4] * rows[np.arange(len(rows)), 5 + recorded["eval_cand_classes"]]
    np.testing.assert_allclose(corners, recorded["eval_cand_boxes"], atol=1e-3)
    np.testing.assert_allclose(scores, recorded["eval_cand_scores"], rtol=1e-5)


def test_real_yolov5_heads_decode_to_the_networks_own_output(backend):
    photo = np.load(real_data("expected/street_crowd.yolov5n_fp16.nms.npz"))["letterboxed_rgb"]
    session = onnxruntime.InferenceSession(real_data("models/yolov5n_fp16.onnx"))
    images = (photo.transpose(2, 0, 1)[None] / np.float32(255)).astype(np.float16)
    output = session.run(None, {"images": images})[0][0]
    confident = output[:, 4] > 0.25
    assert confident.sum() > 100
    # The network decodes in float16, whose steps are half a pixel at this size.
    rows = decode_real_heads(backend)[confident]
    np.testing.assert_allclose(rows[:, :4], output[confident, :4], atol=0.5)
    np.testing.assert_allclose(rows[:, 4:], output[confident, 4:], atol=0.005)

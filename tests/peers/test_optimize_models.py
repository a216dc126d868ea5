"""Whole models with random weights, exported and rewritten, on real photos."""

import numpy as np
import pytest
import torch
from PIL import Image

import detection_transformers
from networks import MaskRcnn
from onnx_export import exported
from real_data import real_data
from rewritten import IS_THOROUGH, assert_runs_the_same, assert_same, op_types, optimized, run
from tiny_transformers import MODELS, SIZE, real_time

TRANSFORMERS = {
    name: MODELS[name] for name in ("Deformable DETR", "Mask2Former", "RT-DETR", "D-FINE")
}
TRANSFORMERS["RT-DETRv2"] = (lambda: real_time(detection_transformers.rt_detr_v2), 2)

#: The model, whether its shapes are dynamic, and whether the exporter is dynamo.
QUICK = [
    ("Deformable DETR", True, False),
    ("Deformable DETR", False, False),
    ("Mask2Former", True, False),
    ("RT-DETR", False, False),
]
ALL = [
    (name, is_dynamic, dynamo)
    for name in TRANSFORMERS
    for is_dynamic in (False, True)
    for dynamo in (False, True)
    if not (dynamo and name in ("D-FINE", "RT-DETRv2"))  # It cannot export one of their checks.
]


def photos(size, *names):
    images = (Image.open(real_data(f"images/{name}")).convert("RGB") for name in names)
    pixels = np.stack([image.resize(size[::-1]) for image in images])
    return (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32, order="C")


@pytest.mark.parametrize(("name", "is_dynamic", "dynamo"), ALL if IS_THOROUGH else QUICK)
def test_a_detection_transformer(name, is_dynamic, dynamo):
    make, layers = TRANSFORMERS[name]
    network, pixels = make(), photos(SIZE, "traffic.jpg", "crosswalk.jpg")
    network.pixels = torch.from_numpy(pixels)
    network.randomize()
    network.calibrate()
    axes = {"pixels": [0, 2, 3]} if is_dynamic else None
    model = exported(
        detection_transformers.Predictor(network.model), {"pixels": pixels}, axes, dynamo
    )

    result = optimized(model, DeformableAttention=layers)

    assert "GridSample" not in op_types(result)
    ours = run(result, {"pixels": pixels}, threads=2)
    assert_same(ours, [each.numpy() for each in network.infer().values()], 1e-4)
    # There, the exporter makes the encoder's grids float64, which onnxruntime cannot sample.
    if is_dynamic or dynamo or name not in ("Deformable DETR", "Mask2Former"):
        size = SIZE if dynamo else (128, 96)  # dynamo fixes the number of reference points.
        other = photos(size, "street_crowd.jpg") if is_dynamic else pixels[::-1].copy()
        samples = [{"pixels": pixels}, {"pixels": other}]
        assert_runs_the_same(model, *samples, tolerance=1e-4, DeformableAttention=layers)

    # The test can tell a wrong attention.
    *_, last = (node for node in result.graph.node if node.op_type == "DeformableAttention")
    last.attribute.add(name="discrete", type=2, i=1)
    with pytest.raises(AssertionError):
        assert_same(run(result, {"pixels": pixels}), ours, 1e-4)


def test_mask_rcnn():
    options = {"min_size": 128, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 5}
    network = MaskRcnn(real_data("images/traffic.jpg"), **options)
    images = [photos((128, 192), name)[0] for name in ("traffic.jpg", "crosswalk.jpg")]

    class OnePhoto(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network.model

        def forward(self, image):
            return tuple(self.model([image])[0].values())

    model = exported(OnePhoto(), {"image": images[0]}, {"image": [1, 2]}, opset_version=16)
    result = optimized(model, OnnxRoiAlign=8, OnnxNonMaxSuppression=2)
    for image in images:
        expected = run(model, {"image": image})
        assert len(expected[0]) == 5
        assert_same(run(result, {"image": image}, threads=2), expected, 1e-4)

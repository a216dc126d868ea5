"""mmdet's own models, with random weights, on mmcv-lite and foveal.

Each is compared with itself on torchvision's kernels and mmcv's `grid_sample` code.
"""

import json
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from torch.testing import assert_close

import foveal as fv
import foveal.torch as ft
from real_data import real_data

pytestmark = pytest.mark.filterwarnings("ignore")

SIDE = 160
R_CNN = {"nms", "roi_align", "roi_align_backward"}
#: The config of each, and the operators that it needs.
MODELS = {
    "Faster R-CNN": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", R_CNN),
    "Mask R-CNN": ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", R_CNN),
    "DCNv2": (
        "dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py",
        R_CNN | {"deform_conv2d", "deform_conv2d_backward"},
    ),
    "DINO": (
        "dino/dino-4scale_r50_8xb2-12e_coco.py",
        {"deformable_attention", "deformable_attention_backward"},
    ),
}


def build(path):
    from mmdet.apis import init_detector

    from mmdet_models import sections, small_config

    config = small_config(path, SIDE, boxes=12)
    for section in sections(config.model):
        if "num_queries" in section:  # There are fewer than 900 positions to choose among.
            section.update(num_queries=30)
        if section.get("type") == "RandomSampler":
            section.update(num=24)
    torch.manual_seed(0)
    model = init_detector(config, palette="random", device="cpu")
    for name, parameter in model.named_parameters():
        if "conv_offset" in name:  # They start at zero.
            torch.nn.init.normal_(parameter, std=0.05)
    return model


def training_batch():
    """A photo with its labelled boxes, each filled as a mask."""
    import mmcv
    from mmdet.datasets.transforms import PackDetInputs, Resize
    from mmdet.structures.bbox import HorizontalBoxes
    from mmdet.structures.mask import BitmapMasks

    photo = mmcv.imread(real_data("images/traffic.jpg"))
    labels = json.loads(real_data("images/ground_truth.json").read_text())
    objects = labels["images"]["traffic.jpg"]["objects"]
    boxes, classes = (
        torch.tensor([each[key] for each in objects]) for key in ("box_xyxy", "class_id")
    )
    masks = torch.zeros(len(boxes), *photo.shape[:2], dtype=torch.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.int(), strict=True):
        mask[y1:y2, x1:x2] = 1
    data = {"img": photo, "gt_bboxes": HorizontalBoxes(boxes), "gt_bboxes_labels": classes.numpy()}
    data["gt_masks"] = BitmapMasks(masks.numpy(), *photo.shape[:2])
    data["gt_ignore_flags"] = np.zeros(len(boxes), bool)
    packed = PackDetInputs()(Resize(scale=(SIDE, SIDE), keep_ratio=True)(data))
    return {key: [value] for key, value in packed.items()}


def results(model):
    from mmdet.apis import inference_detector

    found = inference_detector(model.eval(), str(real_data("images/crosswalk.jpg"))).pred_instances
    torch.manual_seed(0)
    model.train().zero_grad()
    losses = model(**model.data_preprocessor(training_batch(), True), mode="loss")
    total, losses = model.parse_losses(losses)
    total.backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    return found, losses, gradients


@contextmanager
def counting(names):
    with ExitStack() as stack:
        spies = {name: mock.patch.object(fv, name, wraps=getattr(fv, name)) for name in names}
        yield {name: stack.enter_context(spy) for name, spy in spies.items()}


def use_torchvision(monkeypatch):
    def nms(boxes, scores, iou_threshold, offset):
        return torchvision.ops.nms(boxes, scores, iou_threshold)

    def roi_align(x, rois, size, scale, ratio, _mode, aligned):
        return torchvision.ops.roi_align(x, rois, size, scale, ratio, aligned)

    def convolve(x, offset, mask, weight, bias, stride, padding, dilation, *_groups):
        window = (stride, padding, dilation)
        return torchvision.ops.deform_conv2d(x, offset, weight, bias, *window, mask)

    monkeypatch.setattr(sys.modules["mmcv.ops.nms"].ext_module, "nms", nms)
    for module in ("mmcv.ops.roi_align", "mmdet.structures.mask.structures"):
        monkeypatch.setattr(sys.modules[module], "roi_align", roi_align)
    module = sys.modules["mmcv.ops.modulated_deform_conv"]
    monkeypatch.setattr(module, "modulated_deform_conv2d", convolve)


@pytest.mark.parametrize("name", MODELS)
def test_inference_and_a_training_step(name, monkeypatch):
    path, operators = MODELS[name]
    with counting(operators) as spies:
        with ft.patch_mmcv():
            model = build(path)
            found, losses, gradients = results(model)
        counts = {name: spy.call_count for name, spy in spies.items()}
        use_torchvision(monkeypatch)
        expected, expected_losses, expected_gradients = results(model)
    assert all(counts.values())
    assert counts == {name: spy.call_count for name, spy in spies.items()}

    assert len(found) == 12
    assert_close(found.labels, expected.labels)
    assert_close(found.scores, expected.scores)
    assert_close(found.bboxes, expected.bboxes, rtol=0, atol=0.01)
    if name == "Mask R-CNN":
        assert (found.masks != expected.masks).sum() <= 1e-3 * expected.masks.sum()
    assert_close(losses, expected_losses, rtol=1e-4, atol=0)
    for key, theirs in expected_gradients.items():
        assert (gradients[key] - theirs).norm() <= 1e-3 * theirs.norm(), key

"""Inference of each mmdet family on a photo, under `patch_mmcv`: see docs/openmmlab.md."""

import os
import re
from importlib.util import find_spec

from foveal.torch import patch_mmcv

os.environ["HF_HUB_OFFLINE"] = "1"
patch_mmcv()

# ruff: noqa: E402
import mmcv
import mmdet
import numpy as np
import torch
from driver import LeftOut, survey
from mmcv.transforms import Compose
from mmdet.apis import inference_detector, inference_mot, init_detector
from mmdet.utils import get_test_pipeline_cfg, register_all_modules
from torch.testing._internal.distributed.fake_pg import FakeStore

from mmdet_models import sections, small_config
from real_data import real_data

PHOTO = real_data("images/traffic.jpg")


def detect(model):
    steps = get_test_pipeline_cfg(model.cfg)
    # The annotations are for evaluation, and Fast R-CNN takes its proposals from outside.
    pipeline = Compose([step for step in steps if "Annotations" not in step["type"]])
    boxes = np.array([[10, 20, 200, 300], [250, 100, 600, 400]], np.float32)
    proposals = {"proposals": {"bboxes": boxes, "scores": np.ones(2, np.float32)}}
    given = proposals if any(step["type"] == "LoadProposals" for step in steps) else {}
    return inference_detector(model, str(PHOTO), lambda data: pipeline(data | given))


def infer(path):
    config = small_config(path, side=320, boxes=20)
    if "model" not in config:
        raise LeftOut("describes no model")
    for section in sections(config.model):
        scope, dot, _ = str(section.get("type")).partition(".")
        if dot and not find_spec(scope):
            raise LeftOut(f"needs {scope}")
    # mmcv's SyncBatchNorm asks for a process group when it is built.
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    torch.manual_seed(0)
    model = init_detector(config, palette="random", device="cpu", cfg_options={})
    if hasattr(model, "tracker") or hasattr(model, "track_head"):
        result = inference_mot(model, mmcv.imread(PHOTO), frame_id=0, video_len=1)[0]
    else:
        result = detect(model)
    found = {name: value for name, value in result.items() if name.startswith("pred_")}
    assert found, "there are no predictions"
    return ", ".join(f"{name} {len(value)}" for name, value in found.items() if "inst" in name)


def infer_unless_incomplete(path):
    try:
        return infer(path)
    except (ImportError, RuntimeError) as error:
        advice = re.search(r"(?:pip|mim) install \W*([\w.-]+)", str(error))
        if advice and not find_spec(advice[1]):
            raise LeftOut(f"needs {advice[1]}") from None
        raise


if __name__ == "__main__":
    register_all_modules()
    survey(mmdet, infer_unless_incomplete, share=0.95)

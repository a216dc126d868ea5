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
    # A family's first file may be a fragment that its others share.
    configs = (small_config(each, side=320, boxes=20) for each in sorted(path.parent.glob("*.py")))
    config = next(each for each in configs if "model" in each and "test_dataloader" in each)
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


def missing_package(error):
    """mmdet's errors name it in words, or hide the import's."""
    if isinstance(error, ModuleNotFoundError):
        return error.name.partition(".")[0]
    advice = re.search(r"(?:pip|mim|Please) install \W*([\w-]+)", str(error))
    return advice[1].lower() if advice else error.__context__ and missing_package(error.__context__)


def infer_unless_incomplete(path):
    try:
        return infer(path)
    except Exception as error:
        if (package := missing_package(error)) and not find_spec(package):
            raise LeftOut(f"needs {package}") from None
        if isinstance(error, OSError) and "huggingface.co" in str(error):
            raise LeftOut("needs a language model from Hugging Face") from None
        raise


if __name__ == "__main__":
    register_all_modules()
    survey(mmdet, infer_unless_incomplete, share=0.95)

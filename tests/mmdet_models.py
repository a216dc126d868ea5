"""mmdet's models from its own configs, with random weights, for small photos."""

from pathlib import Path

import mmdet
from mmengine import Config

CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"


def sections(config):
    """Every dict in a config, at any depth."""
    if isinstance(config, dict):
        yield config
    if isinstance(config, dict | list | tuple):
        for each in list(config.values() if isinstance(config, dict) else config):
            yield from sections(each)


def small_config(name, side, boxes):
    """With no checkpoints, photos at most `side` wide, and so many `boxes` from each stage."""
    config = Config.fromfile(CONFIGS / name)
    for section in sections([config.get("model"), config.get("test_dataloader")]):
        for key in section.keys() & {"pretrained", "teacher_ckpt"}:
            section[key] = None
        if any(each.get("type") == "Pretrained" for each in sections(section.get("init_cfg"))):
            section["init_cfg"] = None
        if isinstance(section.get("teacher_config"), str):  # It is relative to mmdet's repository.
            section["teacher_config"] = small_config(
                CONFIGS.parent / section["teacher_config"], side, boxes
            )
        if section.get("type") == "Resize" and section.get("keep_ratio") and "scale" in section:
            section["scale"] = (side, side)
        # QueryInst predicts a mask for each of its proposals, and must keep as many boxes.
        if "max_per_img" in section and config.model.type != "QueryInst":
            section["max_per_img"] = min(section["max_per_img"], boxes)
        if "score_thr" in section:  # Or random weights would leave nothing for NMS.
            section["score_thr"] = 0.0
    return config

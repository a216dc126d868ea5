"""Ultralytics' predictor, and its ONNX exports of small models with random weights."""

import functools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from contained_ultralytics import FOLDER, contained

with contained():
    from ultralytics import YOLO
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import YAML

#: (height, width) of the exports' input.
SIZE = (96, 128)
NUM_CLASSES = 3


def blocks(height, width, seed=0):
    """An image of coloured squares, in which the exports find a few dozen things."""
    colours = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return colours[np.arange(height) * 12 // height][:, np.arange(width) * 16 // width].copy()


def _shrunk(name, keypoints):
    """The model's own head on five convolutions. A whole backbone takes seconds to trace."""
    config = yaml_model_load(f"{name}.yaml")
    config["backbone"] = [[-1, 1, "Conv", [64, 3, 2]] for _ in range(5)]
    config["head"] = [[[2, 3, 4], *config["head"][-1][1:]]]
    config |= {"nc": NUM_CLASSES} | ({"kpt_shape": list(keypoints)} if keypoints else {})
    return config


def _make_responsive(model):
    """Untrained, a network ignores its input and scores every class near 0."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
        elif not isinstance(layer, torch.nn.Conv2d) or layer.bias is None:
            continue
        elif "cv3." in name:  # The classes.
            layer.weight.data *= 6
            layer.bias.data[:] = -4.5
        elif "cv2." in name and len(layer.bias) == 64:  # Boxes of a few cells.
            layer.bias.data[:] = -0.5 * torch.arange(16).repeat(4)
    images = np.stack([blocks(*SIZE, seed) for seed in range(4)])
    with torch.no_grad():
        model.train()(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    model.eval()


@functools.cache
def export(name, *, keypoints=None, **options):
    """The path of the export of a model such as "yolo26n-seg". It lasts as long as the process.

    `options` are Ultralytics': `nms=False` exports the end-to-end head, `nms=True` puts NMS in the
    graph, and the default is the head that needs NMS.
    """
    path = Path(tempfile.mkdtemp(dir=FOLDER.name)) / f"{name}.yaml"
    YAML.save(path, _shrunk(name, keypoints))
    with contained(), torch.random.fork_rng(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        model = YOLO(path)
        _make_responsive(model.model)
        model.model.pt_path = str(path.with_suffix(".pt"))  # Where the export goes.
        return Path(model.export(format="onnx", imgsz=SIZE, simplify=False, **options))


@functools.cache
def _model(path, options):
    """A model keeps the options of its earlier calls, so each set of them gets its own."""
    return YOLO(path)


def predict(path, photo, **options):
    """Ultralytics' result for a BGR photo, with masks at the photo's resolution."""
    with contained():
        model = _model(path, repr(options))
        return model.predict(photo, retina_masks=True, verbose=False, **options)[0]

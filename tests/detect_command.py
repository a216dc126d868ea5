"""Runs `foveal detect` on models that are made on the spot."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from foveal.cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    Image.new("RGB", (128, 64)).save("photo.png")


def detect(*arguments):
    return main(["detect", *map(str, arguments)])


def results(path="detections/detections.json"):
    return json.loads(Path(path).read_text())


def constant_model(outputs, inputs=None, **metadata):
    """Saves a model that gives these arrays, or zeros of these shapes, whatever it is shown."""
    arrays = [np.zeros(o, np.float32) if isinstance(o, tuple) else o for o in outputs]
    names = [f"out{i}" for i in range(len(arrays))]
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        for name, array in zip(names, arrays, strict=True)
    ]
    declared = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (inputs or {"images": [1, 3, 64, 64]}).items()
    ]
    graph = helper.make_graph(
        nodes, "net", declared, list(map(helper.make_empty_tensor_value_info, names))
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def one_box_model(label=0, score=0.9, **metadata):
    """It finds (16, 8, 48, 24) in photo.png."""
    rows = np.float32([[[8, 20, 24, 28, score, label]]])
    return constant_model([rows], end2end="True", **metadata)

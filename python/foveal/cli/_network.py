"""An ONNX detector in onnxruntime."""

import ast
from pathlib import Path
from typing import Any

import numpy as np

from foveal._types import Array
from foveal.cli._hub import WHERE_TO_GET_A_MODEL
from foveal.cli._session import failures_as, open_session

_FLOAT_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16"}


class Network:
    """`size` is the input's (height, width), for a model with dynamic shapes."""

    def __init__(self, path: Path, size: tuple[int, int] | None) -> None:
        self.path = path
        try:
            self._session = open_session(path, "foveal detect")
        except ValueError as error:
            if path.suffix.lower() in (".onnx", ".ort"):
                raise
            raise ValueError(f"{str(error).rstrip('.')}. {WHERE_TO_GET_A_MODEL}") from error
        with failures_as(f"cannot load {path} as an ONNX model"):
            self._metadata = self._session.get_modelmeta().custom_metadata_map

        inputs = {item.name: item for item in self._session.get_inputs()}
        # PaddleDetection's exports divide their boxes by this input.
        self._has_scale_factor = inputs.pop("scale_factor", None) is not None
        image = next(iter(inputs.values()), None)
        shape = [n if isinstance(n, int) and n > 0 else None for n in getattr(image, "shape", [])]
        is_image = len(inputs) == 1 and len(shape) == 4 and shape[1] in (3, None)
        if image is None or not is_image or image.type not in _FLOAT_TYPES:
            got = ", ".join(f"{item.name} {item.type} {item.shape}" for item in inputs.values())
            raise ValueError(f"{path} must take one batch of floats [N, 3, H, W], and takes: {got}")
        self._input_name = image.name
        self.batch_size = shape[0] or 1
        self.dtype = _FLOAT_TYPES[image.type]

        usual = self.metadata("imgsz")
        is_size = isinstance(usual, list) and [type(side) for side in usual] == [int, int]
        wanted = size or (usual if is_size and min(usual) > 0 else (640, 640))
        self.size = (shape[2] or wanted[0], shape[3] or wanted[1])
        if size is not None and self.size != size:
            raise ValueError(
                f"{path} takes only the size {self.size[1]}x{self.size[0]}, not {size[1]}x{size[0]}"
            )

    def metadata(self, key: str) -> Any:
        """A metadata value, parsed if it is a Python literal, or None."""
        text = self._metadata.get(key)
        try:
            return ast.literal_eval(text)
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return text

    def run(self, batch: Array) -> list[Array]:
        """Runs a one-image batch, repeating the image if the model has a fixed batch size."""
        if self.batch_size > 1:
            batch = batch.repeat(self.batch_size, 0)
        feed = {self._input_name: batch}
        if self._has_scale_factor:
            feed["scale_factor"] = np.ones((self.batch_size, 2), np.float32)
        with failures_as(f"{self.path} failed on {list(batch.shape)}"):
            return [np.asarray(output) for output in self._session.run(None, feed)]

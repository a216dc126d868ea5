"""An ONNX detector in onnxruntime."""

import ast
import os
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from foveal._extras import require
from foveal._types import Array

_FLOAT_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16"}


class _EncodedPath:
    """onnxruntime takes bytes for a model itself, and a `str` only if it is valid Unicode."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __fspath__(self) -> bytes:
        return os.fsencode(self._path)


def _one_line(error: Exception) -> str:
    # A message that quotes a name that is not UTF-8 arrives as the failure to decode it.
    text = os.fsdecode(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
    return " ".join(text.split())


class Network:
    """`size` is the input's (height, width), for a model with dynamic shapes."""

    def __init__(self, path: Path, size: tuple[int, int] | None) -> None:
        onnxruntime = require("onnxruntime", "foveal detect")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors also arrive as exceptions.
        options.intra_op_num_threads = fv.get_num_threads()
        self.path = path
        try:
            self._session = onnxruntime.InferenceSession(
                _EncodedPath(path),
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )
            self._metadata = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # onnxruntime's errors have no narrower base.
            raise ValueError(f"cannot load {path} as an ONNX model: {_one_line(error)}") from error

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
        try:
            return [np.asarray(output) for output in self._session.run(None, feed)]
        except Exception as error:
            raise ValueError(
                f"{self.path} failed on {list(batch.shape)}: {_one_line(error)}"
            ) from error

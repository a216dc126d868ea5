"""Runs every node of opset 1 with an installed foveal's plug-in. It needs onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime

import foveal.onnx

RELEASED = Path(__file__).parents[1] / "released"

session = onnxruntime.InferenceSession(RELEASED / "opset1.onnx", foveal.onnx.session_options())
expected = np.load(RELEASED / "opset1.npz")
for output, got in zip(session.get_outputs(), session.run(None, {}), strict=True):
    np.testing.assert_allclose(got, expected[output.name], 1e-5, 1e-5, err_msg=output.name)
print(f"The plug-in works in onnxruntime {onnxruntime.__version__}")

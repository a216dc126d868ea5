"""What foveal.onnx has released keeps working: its names, and the nodes of opset 1."""

import numpy as np

import foveal.onnx
from cases.call import assert_close
from onnx_graphs import session_of
from public_names import RELEASED, check_released, names_in


def test_the_released_model_gives_the_released_results():
    """It has every node of opset 1, and its inputs are constants."""
    session = session_of(str(RELEASED / "opset1.onnx"))
    names = [output.name for output in session.get_outputs()]
    with np.load(RELEASED / "opset1.npz") as expected:
        assert sorted(names) == sorted(expected)
        for name, got in zip(names, session.run(None, {}), strict=True):
            assert_close(got, expected[name])


def test_the_released_names():
    check_released("onnx.txt", names_in(foveal.onnx))

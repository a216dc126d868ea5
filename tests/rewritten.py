"""Compares ONNX models before and after `foveal.onnx.optimize`."""

import os
from collections import Counter

import numpy as np

import foveal.onnx
from foveal.onnx._scopes import model_nodes
from onnx_operator import model_session

#: `make test-exports` sets it, for more models and more random cases.
IS_THOROUGH = bool(os.environ.get("FOVEAL_ALL_EXPORTS"))


def op_types(model):
    return Counter(node.op_type for node in model_nodes(model))


def foveal_nodes(model):
    return Counter(node.op_type for node in model_nodes(model) if node.domain == "ai.foveal")


def run(model, inputs, threads=1):
    given = {name: array for name, array in inputs.items() if array is not None}
    return model_session(model, threads).run(None, given)


def optimized(model, **expected):
    """Checks the nodes that it gains, that `model` stays, and that a second pass does nothing."""
    before = model.SerializeToString()
    result = foveal.onnx.optimize(model)
    assert model.SerializeToString() == before
    assert foveal_nodes(result) == Counter(expected)
    assert foveal.onnx.optimize(result) == result
    assert expected or result == model
    return result


def assert_same(ours, theirs, tolerance=1e-5):
    for got, expected in zip(ours, theirs, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        margin = tolerance * np.abs(expected).max(initial=1) if got.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, expected, rtol=0, atol=margin)


def assert_runs_the_same(model, *samples, tolerance=1e-5, **expected):
    result = optimized(model, **expected)
    before, after = model_session(model, 1), model_session(result, 2)
    for sample in samples:
        inputs = {name: array for name, array in sample.items() if array is not None}
        assert_same(after.run(None, inputs), before.run(None, inputs), tolerance)
    return result

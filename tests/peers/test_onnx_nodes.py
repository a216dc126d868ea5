"""Every node of the onnxruntime plug-in against the array API, on the catalogue's cases."""

import contextlib
import dataclasses
import inspect

import numpy as np
import pytest

from cases import CASES
from cases.call import assert_equal
from cases.draw import Draw
from onnx_graphs import INFERS_SHAPES, Graph, session_of
from onnx_table import DESCRIBED, parameters_of

#: The input whose values, if it is given, decide an output's shape. So do those of OcrCropLines.
SHAPED_BY_VALUES = {"im2sequence": "sizes", "points.farthest": "count"}


def has_bfloat16(call):
    """Which onnxruntime's Python API does not take."""
    types = set()
    call.map(lambda array: types.add(array.dtype.name) or array)
    return "bfloat16" in types


def calls_of(name, count, **options):
    """Those that pass the checks of values, which a node always makes."""
    calls = []
    for seed in range(200):
        call = CASES[name].draw(Draw(seed, **options))
        call.check_values = True
        if has_bfloat16(call):
            continue
        try:
            call()
        except ValueError:
            continue
        calls.append(call)
        if len(calls) == count:
            return calls
    raise AssertionError(f"{name} has only {len(calls)} valid calls")


def check_call(call, threads, without=()):
    graph = Graph()
    outputs, expected = graph.call(call, without=without)
    for got, wanted in zip(graph.run(outputs, threads), expected, strict=True):
        assert_equal(got, wanted)


@pytest.mark.parametrize("name", DESCRIBED)
def test_a_node_gives_the_bits_of_the_array_api(name):
    for call in calls_of(name, 12):
        check_call(call, threads=1)
    check_call(*calls_of(name, 1, large=True), threads=3)


@pytest.mark.parametrize("name", DESCRIBED)
def test_an_attribute_that_is_left_out_has_the_default_of_the_array_api(name):
    parameters = inspect.signature(CASES[name].function).parameters.values()
    optional = {each.name for each in parameters if each.default is not each.empty}
    # For one that may be None, it means None.
    annotations = parameters_of(name)
    options = {x for x in optional & annotations.keys() if not annotations[x].endswith("None")}
    valid = []
    for call in calls_of(name, 12):
        arguments = {key: value for key, value in call.arguments.items() if key not in options}
        with contextlib.suppress(ValueError):
            (plain := dataclasses.replace(call, arguments=arguments))()
            valid.append(plain)
    assert valid
    for call in valid[:4]:
        check_call(call, threads=1, without=options)


def test_the_sites_of_a_rulebook():
    for call in calls_of("sparse.rulebook", 30):
        graph, rulebook = Graph(), call()
        coords, shape = graph.run(graph.rulebook(**call.arguments)[:2])
        assert_equal(coords, rulebook.output_coords)
        assert tuple(shape) == rulebook.output_shape


def inferred(call, axes):
    """onnxruntime's types and shapes for a node's outputs, and the real outputs."""
    graph = Graph(axes)
    outputs, expected = graph.call(call, typed=False)
    session = session_of(graph.model(outputs))
    for output, wanted in zip(session.get_outputs(), expected, strict=True):
        dtype = {"float32": "float", "float64": "double"}.get(wanted.dtype.name, wanted.dtype.name)
        assert output.type == f"tensor({dtype})"
    return [output.shape for output in session.get_outputs()], expected


@pytest.mark.skipif(not INFERS_SHAPES, reason="onnxruntime 1.17 takes the model's word")
@pytest.mark.parametrize("name", [name for name in DESCRIBED if name != "ocr.crop_lines"])
def test_inferred_shapes_are_the_real_ones(name):
    for call in calls_of(name, 6):
        if name in SHAPED_BY_VALUES and np.ndim(call.arguments.get(SHAPED_BY_VALUES[name])) > 0:
            continue
        for shape, output in zip(*inferred(call, lambda x: x.shape), strict=True):
            for extent, real in zip(shape, output.shape, strict=True):
                assert extent == real or extent.startswith("foveal_")

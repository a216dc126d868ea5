"""The onnxruntime plug-in itself: loading, refusals, shapes, and the sparse nodes' handles."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import foveal as fv
import foveal.onnx
from cases.draw import Inputs
from foveal.onnx import _library
from onnx_graphs import INFERS_SHAPES, Graph, declared, session_of
from onnx_table import PAGE, TABLE, table

needs_inference = pytest.mark.skipif(not INFERS_SHAPES, reason="onnxruntime 1.17 infers nothing")
BOXES = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]])
SCORES = np.float32([0.5, 0.9, 0.7])


def fails(message):
    """onnxruntime's errors have no common base but Exception."""
    return pytest.raises(Exception, match=re.escape(message))


def nms_model(inputs=(BOXES, SCORES), dtypes=(np.int64,), /, **attributes):
    graph = Graph(lambda array: [None] * array.ndim)
    outputs = graph.node("Nms", [*map(graph.input, inputs)], dtypes, **attributes)
    graph.nodes[0].output.append("")  # The offsets.
    return graph.model(outputs), graph.feeds


def test_the_library_stands_alone():
    def listing(*command):
        return subprocess.check_output([*command, foveal.onnx.library_path()], text=True)

    assert listing("nm", "-D", "--defined-only").split()[2::3] == ["RegisterCustomOps"]
    needed = re.findall(r"NEEDED.*\[(.*)\]", listing("readelf", "-d"))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.search("onnx|python", name)]


def test_options_are_kept_and_may_be_given_the_plugin_twice():
    options = onnxruntime.SessionOptions()
    assert foveal.onnx.session_options(foveal.onnx.session_options(options)) is options
    model, feeds = nms_model(iou_threshold=0.25)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert session.run(None, feeds)[0].tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"must be an onnxruntime\.SessionOptions, got dict"):
        foveal.onnx.session_options({})


def test_a_build_without_the_plugin_says_what_is_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(_library, "_LIBRARY", tmp_path / "absent.so")
    with pytest.raises(FileNotFoundError, match=r"without its onnxruntime plug-in.*C header"):
        foveal.onnx.session_options()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"iou_threshold": None}, "Nms: the attribute iou_threshold is missing"),
        ({"iou_threshold": "half"}, "the attribute iou_threshold must be 1 number"),
        ({"iou_threshold": "0.5,"}, "the attribute iou_threshold must be 1 number"),
        ({"iou_threshold": [0.5, 0.5]}, "the attribute iou_threshold must be 1 number"),
        ({"max_detections": 1.5}, "the attribute max_detections must be 1 integer"),
        ({"max_detections": []}, "the attribute max_detections must be 1 integer"),
        ({"overlap": "iof"}, "the attribute overlap must be one of iou, ios"),
        ({"overlap": 1}, "the attribute overlap must be a string"),
        ({"inputs": "boxes"}, "the attribute inputs must name each of the 2 inputs"),
        ({"inputs": "boxes, classes"}, "the input scores is missing"),
        ({"inputs": "boxes, boxes"}, "the input boxes must be given once"),
    ],
)
def test_a_bad_attribute_fails_the_session(attributes, message):
    given = {name: x for name, x in ({"iou_threshold": 0.5} | attributes).items() if x is not None}
    with fails(message):
        session_of(nms_model(**given)[0])


def test_wrong_inputs_or_outputs_fail_the_session():
    three = (BOXES, SCORES, np.int64([0, 1, 0]))
    with fails("the inputs must be boxes, scores, unless"):
        session_of(nms_model(three, iou_threshold=0.5)[0])
    with fails("there is no input named 'labels'"):
        session_of(nms_model(three, iou_threshold=0.5, inputs="boxes, scores, labels")[0])
    with fails("must have 2 outputs"):
        session_of(nms_model(three[:2], [np.int64] * 2, iou_threshold=0.5)[0])
    model, _ = nms_model(iou_threshold=0.5)
    del model.graph.node[0].output[1]
    with fails("has output size 1 not in range"):
        session_of(model)


def test_required_indices_are_among_the_default_inputs():
    graph = Graph()
    values, index = graph.input(np.float32([[1], [2], [4]])), graph.input(np.int64([1, 0, 1]))
    sums = graph.node("PointsScatter", [values, index], [np.float32], size=2)
    assert graph.run(sums)[0].tolist() == [[2], [5]]
    del graph.nodes[0].input[1]
    with fails("the inputs must be values, index, unless"):
        session_of(graph.model(sums))


def test_an_input_with_an_empty_name_is_an_error():
    model, feeds = nms_model(iou_threshold=0.5, inputs="boxes, classes, scores")
    model.graph.node[0].input.insert(1, "")
    with pytest.raises(Exception, match=r"absent|empty name"):
        session_of(model).run(None, feeds)


def test_a_refusal_fails_only_that_run():
    model, feeds = nms_model(iou_threshold=0.25)
    session = session_of(model)
    with fails("nms: scores must have shape [R] = [3], got [2]"):
        session.run(None, feeds | {"input1": SCORES[:2]})
    assert session.run(None, feeds)[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (SCORES > 0.6, "tensors must hold floats or integers"),
        (SCORES.astype(str).astype(object), "tensors must hold floats or integers"),
        (SCORES.reshape(3, *[1] * 8), "tensors must have at most 8 axes"),
        (np.float32(1), "scores must have shape [R]"),
    ],
)
def test_a_tensor_that_foveal_has_no_view_of_fails_the_run(scores, message):
    model, feeds = nms_model((BOXES, scores), iou_threshold=0.5)
    with fails(message):
        session_of(model).run(None, feeds)


def test_an_output_that_is_declared_too_narrow_is_not_written():
    graph = Graph(lambda array: None)  # Of unknown rank, so that no inference corrects it.
    outputs = graph.node("BoxIou", [graph.input(BOXES)] * 2, [np.float16])
    with fails("output 0 must be declared as float32, got float16"):
        graph.run(outputs)


def test_a_result_that_is_too_large_fails_the_run():
    graph = Graph()
    values = [graph.input(np.zeros((1, 4, 2, 2), np.float32)), graph.input(np.zeros((4, 5), "f"))]
    with fails("is too large"):
        graph.run(graph.node("RoiAlign", values, [np.float32], output_size=2**30 - 1))


def test_text_gives_an_attribute_the_digits_of_a_float64():
    """The IoU of the first two boxes is 0.5."""
    for threshold, kept in [("0.4999999999", [1, 2]), (0.4999999999, [1, 2, 0])]:
        model, feeds = nms_model((np.float64(BOXES), SCORES), iou_threshold=threshold)
        assert session_of(model).run(None, feeds)[0].tolist() == kept


def test_an_integer_option_may_be_an_input():
    names = "boxes, scores, max_detections"
    model, feeds = nms_model((BOXES, SCORES, np.int64(0)), iou_threshold=1, inputs=names)
    session = session_of(model)
    for count in range(4):
        (kept,) = session.run(None, feeds | {"input2": np.array(count)})
        assert kept.tolist() == [1, 2, 0][:count]


def test_bfloat16():
    graph = Graph()
    narrow = helper.make_node("Cast", [graph.input(BOXES)], ["narrow"], to=TensorProto.BFLOAT16)
    graph.nodes.append(narrow)
    (overlaps,) = graph.node("BoxIou", ["narrow"] * 2, [None])
    graph.nodes.append(helper.make_node("Cast", [overlaps], ["wide"], to=TensorProto.FLOAT))
    graph.types["wide"] = np.float32
    model = graph.model(["wide"])
    model.graph.value_info.append(
        helper.make_tensor_value_info(overlaps, narrow.attribute[0].i, None)
    )
    (got,) = session_of(model).run(None, graph.feeds)
    assert got.tolist() == [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]


def inferred(op_type, shapes, count=1, **attributes):
    """A list is the shape of a float32 input, and a tuple that of an int64 one."""
    graph = Graph()
    outputs = graph.node(
        op_type, [f"x{i}" for i in range(len(shapes))], [None] * count, **attributes
    )
    model = graph.model(outputs)
    for i, shape in enumerate(shapes):
        model.graph.input.append(declared(f"x{i}", "f" if type(shape) is list else "i8", shape))
    found = [output.shape for output in session_of(model).get_outputs()]
    return [[None if str(x).startswith("foveal_") else x for x in shape] for shape in found]


@needs_inference
def test_symbolic_shapes():
    maps = ["N", "C", "H", "W"]
    assert inferred("RoiAlign", [maps, ["R", 5]], output_size=[7, 3]) == [["R", "C", 7, 3]]
    assert inferred("BoxIou", [["M", 4], [None, 4]]) == [["M", None]]
    assert inferred("Nms", [["R", 4], ["S"]], 2, iou_threshold=0.5) == [[None], [0]]
    samples = ["N", "Q", 8, 4, 4]
    attention = [["N", "S", 8, 32], (4, 2), [*samples, 2], samples]
    assert inferred("DeformableAttention", attention) == [["N", "Q", 256]]
    assert inferred("Im2sequence", [["N", 3, 8, 8]], 2, kernel_size=2) == [[None, 12], [None]]
    assert inferred("SparseToDense", [("V", 4), ["V", 16], (4,)]) == [[None, 16, None, None, None]]
    rulebook = inferred("SparseRulebook", [("V", 4), (4,)], 3, kernel_size=3, submanifold=1)
    assert rulebook == [["V", 4], [4], [None]]
    grid = {"voxel_size": [1.0] * 3, "point_range": [0, 0, 0, 8, 8, 8]}
    voxels = inferred("SparseVoxelize", [["P", 5]], 6, **grid)
    assert voxels == [[None, 4], [None, 5], [4], [None], ["P"], [0]]


def sparse_layer(op_type="SparseConv", weight=None, forged=False):
    """A strided layer on example sites, and what its rulebook is if that is an input."""
    graph, x = Graph(lambda array: [None] * array.ndim), Inputs().sites(8)
    rulebook = graph.rulebook(x, kernel_size=3, stride=2, padding=1)[2]
    if forged:
        rulebook = graph.input(graph.run([rulebook])[0])
    values = [
        graph.input(x.coords),
        graph.input(x.values),
        graph.input(np.int64(x.shape)),
        rulebook,
    ]
    if weight is not None:
        values.append(graph.constant(weight))
    return graph, graph.node(op_type, values, [np.float32]), x


@pytest.mark.parametrize("op_type", ["SparseConv", "SparseMaxPool", "SparseAvgPool"])
def test_a_forged_rulebook_is_refused_or_harmless(op_type):
    weight = Inputs().floats(3, 3, 3, 8, 5) if op_type == "SparseConv" else None
    graph, outputs, x = sparse_layer(op_type, weight, forged=True)
    session, good = session_of(graph.model(outputs), threads=2), graph.feeds["input2"]
    (expected,) = session.run(None, graph.feeds)
    pairs = fv.sparse.rulebook(x, 3, stride=2, padding=1).num_pairs

    def is_refused(rulebook):
        try:
            session.run(None, graph.feeds | {"input2": rulebook})
        except Exception as error:
            return bool(re.search("rulebook|kernel", str(error)))
        return False

    def changed(position, value):
        return np.concatenate([good[:position], np.int32([value]), good[position:][1:]])

    for length in [0, 3, 15, 50, len(good) - 1, len(good) + 1]:
        assert is_refused(np.resize(good, length))
    # Targets and then sources end the vector.
    for position in range(-2 * pairs, 0, 37):
        rows = len(expected) if position < -pairs else x.nnz
        for value in [-1, -(2**31), rows, 2**31 - 1]:
            assert is_refused(changed(position, value))
    assert is_refused(changed(-2 * pairs, len(expected) - 1))  # Out of order.
    for position in range(50):
        for value in [-1, 0, 1, 2**16, 2**31 - 1]:
            is_refused(changed(position, value))  # It must return.
    np.testing.assert_array_equal(session.run(None, graph.feeds)[0], expected)


def test_a_rulebook_of_other_sites_is_refused():
    graph, outputs, x = sparse_layer("SparseMaxPool")
    graph.feeds["input2"] = x.coords[::-1].copy()
    with fails("x.coords must be the rulebook's input sites in their order"):
        graph.run(outputs)


def test_a_constant_weight_is_packed_with_the_session_and_any_other_is_read_in_each_run():
    weight = Inputs().floats(3, 3, 3, 8, 5)
    graph, outputs, _ = sparse_layer(weight=weight[0, 0])
    with fails("SparseConv: sparse.pack_weight: weight must have shape"):
        session_of(graph.model(outputs))

    graph, outputs, x = sparse_layer(weight=weight)
    model = graph.model(outputs)
    model.graph.input.append(declared("constant0", np.float32, weight.shape))  # Now a default.
    session, rulebook = session_of(model), fv.sparse.rulebook(x, 3, stride=2, padding=1)
    for given, used in [({}, weight), ({"constant0": -2 * weight}, -2 * weight)]:
        (got,) = session.run(None, graph.feeds | given)
        np.testing.assert_array_equal(got, fv.sparse.conv(x, rulebook, used).values)


def test_many_runs_at_once():
    weight = Inputs().floats(3, 3, 3, 8, 64)
    graph, outputs, x = sparse_layer(weight=weight)
    session = session_of(graph.model(outputs), threads=3)

    def run(count):
        part = fv.sparse.Tensor(x.coords[:count], x.values[:count], x.shape)
        feeds = graph.feeds | {"input0": part.coords, "input2": part.coords, "input3": part.values}
        if count % 5 == 1:
            with fails("one row per site"):
                session.run(None, feeds | {"input3": x.values})
        expected = fv.sparse.conv(part, fv.sparse.rulebook(part, 3, stride=2, padding=1), weight)
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected.values)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(300)))


def test_the_page_lists_every_node():
    assert TABLE.search(PAGE.read_text())[0] == table(), "Run tests/onnx_table.py"

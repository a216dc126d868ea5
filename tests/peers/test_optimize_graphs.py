"""What the rewriter finds in a graph, and what it leaves."""

import copy
import functools
import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper, parser

import foveal.onnx
from onnx_export import exported
from rewritten import (
    IS_THOROUGH,
    assert_runs_the_same,
    assert_same,
    foveal_nodes,
    op_types,
    optimized,
    run,
)
from transformers_copies import transformers

models = transformers.models


class Attention(torch.nn.Module):
    """One of transformers' two forms, on maps whose sizes the graph can read."""

    def __init__(self, points=None, levels=2):
        super().__init__()
        self.points, self.levels = points, levels

    def forward(self, fine, coarse, locations, weights):
        maps = [fine, coarse][: self.levels]
        value = torch.cat([each.flatten(1, 2) for each in maps], 1)
        shapes = [each.shape[1:3] for each in maps]
        if self.points is None:
            attend = models.mask2former.modeling_mask2former.multi_scale_deformable_attention
            return attend(value, shapes, locations, weights)
        attend = models.d_fine.modeling_d_fine.multi_scale_deformable_attention_v2
        return attend(value, shapes, locations.flatten(3, 4), weights.flatten(3, 4), self.points)


def sample(images=2, queries=6, fine=(4, 6), coarse=(3, 2), levels=2):
    """Several sizes are equal or divide each other, so that many wrong reshapes still run."""
    rng = np.random.default_rng(0)
    points = (images, queries, 2, levels, 3)
    return {
        "fine": rng.standard_normal((images, *fine, 2, 6), np.float32),
        "coarse": rng.standard_normal((images, *coarse, 2, 6), np.float32),
        "locations": rng.uniform(-0.2, 1.2, (*points, 2)).astype(np.float32),
        "weights": rng.random(points, np.float32),
    }


AXES = {"fine": [0, 1, 2], "coarse": [0, 1, 2], "locations": [0, 1], "weights": [0, 1]}


@functools.cache
def _export(points, is_dynamic, dynamo, levels, opset):
    module = Attention(points and list(points), levels)
    axes = AXES if is_dynamic else None
    return exported(module, sample(levels=levels), axes, dynamo, opset_version=opset)


def export(points=None, is_dynamic=False, dynamo=False, levels=2, opset=20):
    return copy.deepcopy(_export(points, is_dynamic, dynamo, levels, opset))


def for_model(model, inputs):
    return {each.name: inputs[each.name] for each in model.graph.input}


FORMS = [
    form
    for form in itertools.product([None, (2, 4)], [False, True], [False, True])
    if IS_THOROUGH or form[1] or not form[2]
]
for_each_form = pytest.mark.parametrize(("points", "is_dynamic", "dynamo"), FORMS)


@for_each_form
def test_attention_as_the_exporters_write_it(points, is_dynamic, dynamo):
    samples = [sample(), *([sample(3, 5, (7, 3), (1, 5))] if is_dynamic else [])]
    model = export(points, is_dynamic, dynamo)
    result = assert_runs_the_same(model, *samples, DeformableAttention=1)
    assert not op_types(result).keys() & {"GridSample", "Transpose", "ReduceSum"}
    onnx.checker.check_model(result, full_check=True)


@for_each_form
def test_attention_on_one_level(points, is_dynamic, dynamo):
    if dynamo and not IS_THOROUGH:
        pytest.skip("make test-exports runs it")
    model = export(points and (3,), is_dynamic, dynamo, levels=1, opset=20 if dynamo else 16)
    assert_runs_the_same(model, for_model(model, sample(levels=1)), DeformableAttention=1)


def changes_of_attribute(attribute):
    if attribute.type == attribute.INT:
        return [attribute.i + 1, attribute.i - 1]
    if attribute.type == attribute.STRING:
        return ["nearest", "border"]
    if attribute.type == attribute.INTS:
        return [each.tolist() for each in changes_of_array(np.array(attribute.ints))]
    return [*map(numpy_helper.from_array, changes_of_array(numpy_helper.to_array(attribute.t)))]


def changes_of_array(array):
    changed = [array + 1, array - 1] if array.size == 1 else []
    for pair in itertools.combinations(range(array.size), 2):
        changed.append(array.copy())
        changed[-1][[*pair]] = array[[*pair[::-1]]]
    return [np.asarray(each, array.dtype) for each in changed]


def mutants(model):
    """Each has one attribute or constant changed, or two inputs or outputs of a node swapped."""
    for index, tensor in enumerate(model.graph.initializer):
        for array in changes_of_array(numpy_helper.to_array(tensor)):
            mutant = copy.deepcopy(model)
            mutant.graph.initializer[index].CopyFrom(numpy_helper.from_array(array, tensor.name))
            yield mutant
    for index, node in enumerate(model.graph.node):
        for position, attribute in enumerate(node.attribute):
            for value in changes_of_attribute(attribute):
                mutant = copy.deepcopy(model)
                changed = helper.make_attribute(attribute.name, value)
                mutant.graph.node[index].attribute[position].CopyFrom(changed)
                yield mutant
        for side in ("input", "output"):
            for a, b in itertools.combinations(range(len(getattr(node, side))), 2):
                mutant = copy.deepcopy(model)
                names = getattr(mutant.graph.node[index], side)
                names[a], names[b] = names[b], names[a]
                yield mutant


@for_each_form
def test_a_look_alike_is_left_alone_or_stays_right(points, is_dynamic, dynamo, capfd):
    model, inputs = export(points, is_dynamic, dynamo), sample()
    del model.graph.value_info[:]  # It would be stale.
    model.graph.output[0].type.tensor_type.ClearField("shape")
    step = 1 if IS_THOROUGH else 7
    replaced = []
    for mutant in itertools.islice(mutants(model), 0, None, step):
        try:
            expected = run(mutant, inputs)
        except Exception:
            continue
        result = foveal.onnx.optimize(mutant)
        replaced.append(result != mutant)
        assert_same(run(result, inputs), expected)
    assert set(replaced) == {False, True}


@pytest.mark.parametrize(
    ("name", "value"), [("mode", "nearest"), ("padding_mode", "border"), ("align_corners", 1)]
)
def test_another_way_to_sample_is_left_alone(name, value):
    model = export()
    *_, node = (each for each in model.graph.node if each.op_type == "GridSample")
    (attribute,) = (each for each in node.attribute if each.name == name)
    attribute.CopyFrom(helper.make_attribute(name, value))
    optimized(model)


@pytest.mark.parametrize("op_type", ["GridSample", "ReduceSum", "Sub", "Transpose"])
def test_attention_stays_if_a_value_inside_it_is_used(op_type):
    model = export()
    node = next(each for each in model.graph.node if each.op_type == op_type)
    model.graph.node.append(helper.make_node("Neg", node.output, ["extra"]))
    optimized(model)
    del model.graph.node[-1]
    model.graph.output.append(helper.make_empty_tensor_value_info(node.output[0]))
    optimized(model)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_attention_in_another_type_is_left_alone(dtype):
    optimized(exported(Attention(), {name: x.astype(dtype) for name, x in sample().items()}))


def test_a_constant_that_the_caller_can_override_is_not_relied_on():
    model = export()
    one = next(each for each in model.graph.node if each.op_type == "Sub").input[1]
    model.graph.node.remove(next(each for each in model.graph.node if one in each.output))
    model.graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
    assert not optimized(model, DeformableAttention=1).graph.initializer
    model.graph.input.append(helper.make_tensor_value_info(one, onnx.TensorProto.FLOAT, []))
    optimized(model)


def test_pixels_after_the_last_level_are_not_read():
    for is_dynamic in (False, True):
        model = export(is_dynamic=is_dynamic)
        value = next(n for n in model.graph.node if n.op_type == "Concat" and n.attribute[0].i == 1)
        value.input.append(value.input[0])
        assert_runs_the_same(model, sample(), DeformableAttention=1)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_broadcasts_of_the_locations_are_widened_along_with_the_attention(is_dynamic):
    class Layer(Attention):
        def forward(self, fine, coarse, locations, weights):
            reference = locations[:, :, 0, :, 0][:, :, None, :, None]
            locations = reference + locations / torch.tensor([[[6.0, 4]], [[2, 3]]])
            return super().forward(fine, coarse, locations, weights), locations

    model = exported(Layer(), sample(), AXES if is_dynamic else None)
    result = assert_runs_the_same(model, sample(), DeformableAttention=1)
    assert op_types(result)["Expand"] == op_types(model)["Expand"] + 2
    assert np.array_equal(run(result, sample())[1], run(model, sample())[1])
    grid = next(node for node in model.graph.node if node.op_type == "GridSample").input[1]
    model.graph.output.append(helper.make_empty_tensor_value_info(grid))
    optimized(model)


def test_attention_layers_may_share_nodes():
    model = export()
    nodes, renamed = list(model.graph.node), {"weights": "other"}
    for node in nodes:
        if renamed.keys() & set(node.input):
            renamed[node.output[0]] = f"{node.output[0]}'"
            twin = model.graph.node.add()
            twin.CopyFrom(node)
            twin.name, twin.output[0] = "", renamed[node.output[0]]
            twin.input[:] = [renamed.get(name, name) for name in node.input]
    model.graph.node.insert(0, helper.make_node("Sqrt", ["weights"], ["other"]))
    model.graph.output.append(helper.make_empty_tensor_value_info(twin.output[0]))
    assert_runs_the_same(model, sample(), DeformableAttention=2)
    # If one must stay, the other's GridSamples do.
    model.graph.output.append(helper.make_empty_tensor_value_info(twin.input[0]))
    optimized(model)


def with_body(model, text, body):
    """A model like `model`, in which `body` gains its nodes, whose result is called `attended`."""
    outer = parser.parse_model(f'<ir_version: 8, opset_import: ["": 20, "my": 1]> {text}')
    outer.graph.input.extend(model.graph.input)
    result = helper.make_node("Identity", [model.graph.output[0].name], ["attended"])
    for node in reversed([*model.graph.node, result]):
        body(outer).node.insert(0, node)
    return outer


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_attention_in_a_branch_in_a_loop(is_dynamic):
    text = """g (int64 turns, bool flag) => (float[?, ?, ?, ?] out) {
        out = Loop(turns, "") <body = b (int64 turn, bool go) => (bool more, float[?, ?, ?] item) {
            item = If(flag) <
                then_branch = t () => (float[?, ?, ?] attended) {},
                else_branch = e () => (float[?, ?, ?] none) { none = Constant<value = float[1,1,1] {0}>() }
            >
            more = Identity(go)
        }>
    }"""  # noqa: E501

    def branch(outer):
        return outer.graph.node[0].attribute[0].g.node[0].attribute[0].g

    model = with_body(export(is_dynamic=is_dynamic), text, branch)
    samples = (sample() | {"turns": np.array(2), "flag": np.array(each)} for each in (True, False))
    assert_runs_the_same(model, *samples, DeformableAttention=1)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_attention_in_a_function_that_another_calls(is_dynamic):
    text = """g () => (float[?, ?, ?] out) {
        mid = my.Outer(fine, coarse, locations, weights)
        out = Neg(mid)
    }
    <domain: "my", opset_import: ["": 20]>
    Inner (fine, coarse, locations, weights) => (attended) {}
    <domain: "my", opset_import: ["": 20, "my": 1]>
    Outer (a, b, c, d) => (e) { f = my.Inner(a, b, c, d) e = Neg(f) }"""
    model = with_body(export(is_dynamic=is_dynamic), text, lambda outer: outer.functions[0])
    result = assert_runs_the_same(model, sample(), DeformableAttentionFloat=1)
    assert [each.name for each in result.functions] == ["Inner", "Outer"]
    assert result.graph == model.graph


POOLING = """<ir_version: 8, opset_import: ["": 16, "my": 1]>
g (float[1, 2, H, W] x, float[3, 4] rois, int64[3] images) => (float[?, ?, ?, ?] a, b) {
    a = my.Pool<scale = 0.5, how = "avg">(x, rois, images)
    y = Cast<to = %d>(x)
    boxes = Cast<to = %d>(rois)
    b = my.Pool<scale = 1.0, how = "%s">(y, boxes, images)
}
<domain: "my", opset_import: ["": 16]>
Pool <scale, how> (x, rois, images) => (y) {
    y = RoiAlign<spatial_scale: float = @scale, mode: string = @how>(x, rois, images)
}"""


@pytest.mark.parametrize(
    ("dtype", "mode", "count"), [(1, "avg", 1), (1, "max", 1), (11, "avg", 0), (1, "MAX", 0)]
)
def test_a_function_is_rewritten_if_that_suits_all_of_its_calls(dtype, mode, count):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.random((1, 2, 5, 5), np.float32), "images": np.zeros(3, np.int64)}
    inputs["rois"] = np.float32([[0, 0, 4, 4], [1, 2, 3, 5], [2, 1, 9, 3]])
    model = parser.parse_model(POOLING % (dtype, dtype, mode))
    assert_runs_the_same(model, inputs, **{"OnnxRoiAlign": 1} if count else {})


def test_all_else_stays_as_it_was():
    model = parser.parse_model("""<
        ir_version: 7, opset_import: ["": 11], producer_name: "p", doc_string: "d",
        model_version: 3, metadata_props: ["names": "{0: 'cat'}"]
    >
    g (float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[K, 3] out)
    <int64[1] cap = {5}, float[1] unused = {1}, float[1, N, 4] same> {
        same = Identity(boxes)
        dead = Neg(scores)
        out = NonMaxSuppression(same, scores, cap)
    }""")
    node = model.graph.node[-1]
    node.name, node.doc_string = "the name", "its text"
    node.metadata_props.add(key="k", value="v")
    values, indices = (numpy_helper.from_array(np.array([1]), name) for name in ("sparse", ""))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    absent = model.graph.initializer.add(
        name="absent", dims=[1 << 30], data_type=1, data_location=1
    )
    absent.external_data.add(key="location", value="nowhere.data")

    result = optimized(model, OnnxNonMaxSuppression=1)

    node.op_type, node.domain = "OnnxNonMaxSuppression", "ai.foveal"
    model.opset_import.add(domain="ai.foveal", version=1)
    assert result == model


def test_a_model_that_onnxruntime_saved(tmp_path):
    def saved(model):
        options = foveal.onnx.session_options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(tmp_path / "saved.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)

    result = assert_runs_the_same(saved(export()), sample(), DeformableAttention=1)
    assert_runs_the_same(saved(result), sample(), DeformableAttention=1)


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match=r"model must be an onnx\.ModelProto, got str"):
        foveal.onnx.optimize("model.onnx")
    model = export()
    model.graph.node.append(model.graph.node[-1])
    with pytest.raises(ValueError, match="the model is not valid"):
        foveal.onnx.optimize(model)
    model = foveal.onnx.optimize(export())
    model.opset_import[-1].version = 2
    with pytest.raises(ValueError, match=r"imports ai\.foveal 2"):
        foveal.onnx.optimize(model)
    assert not foveal_nodes(foveal.onnx.optimize(onnx.ModelProto()))

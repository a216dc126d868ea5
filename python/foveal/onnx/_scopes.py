"""A model's graph and functions as onnx-ir graphs, with types and shapes, and without weights.

Matching reads these copies, whose nodes are in the order of the original's. So what ONNX's shape
inference adds, and what onnx-ir cannot represent, never reaches the result.
"""

import contextlib
import graphlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

#: Elements. Larger tensors are weights, whose values decide nothing here.
MAX_CONSTANT_SIZE = 256

#: The domain of a node that shape inference must skip.
_HIDDEN = "hidden."


@dataclass(frozen=True)
class Scope:
    """The main graph, or a function."""

    body: onnx.GraphProto | onnx.FunctionProto
    copy: ir.Model
    #: What the calls of a function give for each of its attributes. None: nothing.
    arguments: dict[str, list[ir.Attr | None]]

    def values_of(self, attribute: ir.Attr | None) -> list[ir.Attr | None]:
        if attribute is None or not attribute.is_ref():
            return [attribute]
        return self.arguments.get(attribute.ref_attr_name, [None])


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """The bodies of an If, Loop or Scan, by attribute."""
    return ((each.name, each.g) for each in node.attribute if each.HasField("g"))


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for _, graph in subgraphs(node):
            yield from all_nodes(graph)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for body in (model.graph, *model.functions) for node in all_nodes(body))


def _outline_tensor(tensor: onnx.TensorProto) -> onnx.TensorProto:
    if math.prod(tensor.dims) <= MAX_CONSTANT_SIZE and tensor.data_location != tensor.EXTERNAL:
        return tensor
    return _without_values(tensor, tensor.dims)


def _without_values(tensor: onnx.TensorProto, dims: Sequence[int]) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.name,
        dims=dims,
        data_type=tensor.data_type,
        data_location=tensor.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="absent")],
    )


def _outline_node(node: onnx.NodeProto) -> onnx.NodeProto:
    outline = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        overload=node.overload,
        input=node.input,
        output=node.output,
    )
    for each in node.attribute:
        if each.HasField("g"):
            outline.attribute.add(name=each.name, type=each.type, g=_outline_graph(each.g))
        elif each.HasField("t"):
            outline.attribute.add(name=each.name, type=each.type, t=_outline_tensor(each.t))
        elif not each.HasField("sparse_tensor"):
            outline.attribute.append(each)
    return outline


def _outline_graph(graph: onnx.GraphProto) -> onnx.GraphProto:
    sparse = (_without_values(each.values, each.dims) for each in graph.sparse_initializer)
    return onnx.GraphProto(
        node=map(_outline_node, graph.node),
        initializer=[*map(_outline_tensor, graph.initializer), *sparse],
        input=graph.input,
        output=graph.output,
        value_info=graph.value_info,
    )


def _common(values: Sequence[Any]) -> Any:
    return values[0] if values and all(each == values[0] for each in values) else None


def _parameter(name: str, arguments: Sequence[ir.Value | None]) -> onnx.ValueInfoProto:
    """What all of a function's callers agree on."""
    parameter = ir.Value(name=name, type=_common([each and each.type for each in arguments]))
    shapes = [each.shape for each in arguments if each and each.shape is not None]
    if parameter.type and len(shapes) == len(arguments) and len(set(map(len, shapes))) == 1:
        parameter.shape = ir.Shape(map(_common, zip(*shapes, strict=True)))
    return ir.to_proto(parameter)


def _arguments(
    function: onnx.FunctionProto, calls: Sequence[tuple[ir.Node, Scope]]
) -> dict[str, list[ir.Attr | None]]:
    defaults = dict.fromkeys(function.attribute)
    defaults |= {each.name: ir.from_proto(each) for each in function.attribute_proto}
    return {
        name: [
            given or default
            for call, caller in calls
            for given in caller.values_of(call.attributes.get(name))
        ]
        for name, default in defaults.items()
    }


def _outline_function(
    function: onnx.FunctionProto,
    calls: Sequence[ir.Node],
    attributes: dict[str, list[ir.Attr | None]],
) -> onnx.GraphProto:
    """The body, with the types and attributes that are the same in all calls."""
    graph = onnx.GraphProto(node=map(_outline_node, function.node), value_info=function.value_info)
    for index, name in enumerate(function.input):
        arguments = [call.inputs[index] if index < len(call.inputs) else None for call in calls]
        graph.input.append(_parameter(name, arguments))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
    for node in all_nodes(graph):
        for attribute in (each for each in node.attribute if each.ref_attr_name):
            name = attribute.name
            given = attributes.get(attribute.ref_attr_name, [])
            value = _common([each and ir.to_proto(each) for each in given])
            if value is not None and not value.HasField("g"):
                attribute.CopyFrom(value)
                attribute.name = name
        if any(each.ref_attr_name for each in node.attribute):
            node.domain = _HIDDEN + node.domain
    return graph


def _inferred(graph: onnx.GraphProto, opsets: Iterable[Any], model: onnx.ModelProto) -> ir.Model:
    outline = onnx.ModelProto(
        ir_version=model.ir_version, graph=graph, opset_import=opsets, functions=model.functions
    )
    hidden = {node.domain for node in all_nodes(graph) if node.domain.startswith(_HIDDEN)}
    outline.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in hidden)
    # Without inference, the model's own annotations remain.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        outline = onnx.shape_inference.infer_shapes(outline, data_prop=True)
    del outline.functions[:]
    for node in all_nodes(outline.graph):
        node.domain = node.domain.removeprefix(_HIDDEN)
    try:
        return ir.from_proto(outline)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ValueError(f"the model is not valid: {cause}") from error


def scopes(model: onnx.ModelProto) -> list[Scope]:
    """The main graph and each function that is called."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    callers_first: graphlib.TopologicalSorter[Any] = graphlib.TopologicalSorter()
    for key, function in functions.items():
        callers_first.add(key)
        for node in all_nodes(function):
            if (callee := (node.domain, node.op_type, node.overload)) in functions:
                callers_first.add(callee, key)

    found = []
    calls = defaultdict(list)

    def add(body: Any, graph: onnx.GraphProto, opsets: Any, arguments: dict[str, Any]) -> None:
        found.append(scope := Scope(body, _inferred(graph, opsets, model), arguments))
        for node in scope.copy.graph.all_nodes():
            calls[node.op_identifier()].append((node, scope))

    try:
        outline = _outline_graph(model.graph)
    except UnicodeDecodeError as error:
        raise ValueError(f"the model is not valid: {error.object!r} is not UTF-8") from error
    add(model.graph, outline, model.opset_import, {})
    for key in callers_first.static_order():
        if calls[key]:
            function = functions[key]
            arguments = _arguments(function, calls[key])
            graph = _outline_function(function, [call for call, _ in calls[key]], arguments)
            add(function, graph, function.opset_import, arguments)
    return found

"""Replacements, which are found in an annotated copy of a graph, and made in the graph itself."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from foveal.onnx._library import DOMAIN
from foveal.onnx._scopes import Scope, subgraphs


class Replacement:
    """A node of foveal's that computes the output of `root`, and the standard nodes around it."""

    def __init__(
        self, kind: str, scope: Scope, root: ir.Node, inner: set[ir.Node] | None = None
    ) -> None:
        #: What is replaced, for people.
        self.kind = kind
        self.is_in_function = isinstance(scope.body, onnx.FunctionProto)
        self.root = root
        #: The other nodes that it stands for. If any stays in use, nothing is replaced.
        self.inner = inner or set()
        #: What the new nodes read of the graph.
        self.inputs: set[ir.Value] = set()
        self.nodes: list[onnx.NodeProto] = []
        #: Replacements by standard nodes alone, which are made only with this one.
        self.companions: list[Replacement] = []
        #: The type of its output, if onnxruntime may be unable to infer that.
        self.declared: onnx.TypeProto | None = None

    def add(self, op_type: str, *inputs: ir.Value | str, **attributes: Any) -> str:
        """Returns the output's name, which lasts until `apply` finds one that is free."""
        self.inputs.update(each for each in inputs if isinstance(each, ir.Value))
        names = [each.name if isinstance(each, ir.Value) else each for each in inputs]
        output = f"\0{len(self.nodes)}"
        options = itertools.starmap(onnx.helper.make_attribute, attributes.items())
        self.nodes.append(
            onnx.NodeProto(op_type=op_type, input=names, output=[output], attribute=options)
        )
        return output

    def constant(self, array: NDArray[Any]) -> str:
        # Not an initializer, which a function cannot have.
        return self.add("Constant", value=onnx.numpy_helper.from_array(array))

    def integers(self, values: Sequence[Any]) -> str:
        return self.constant(np.array(values, np.int64))

    def finish(
        self, op_type: str, dtype: ir.DataType, *inputs: ir.Value | str, **attributes: Any
    ) -> onnx.NodeProto:
        """Adds foveal's node."""
        output = self.add(op_type, *inputs, **attributes)
        node = self.nodes[-1]
        node.domain = DOMAIN
        if self.is_in_function:  # onnxruntime infers a call's types without the plug-in.
            self.add("Cast", output, to=dtype)
        return node


def _unused_after(replacements: Sequence[Replacement]) -> set[ir.Node]:
    """The roots, and the nodes that only they need. What was unused before is not among them."""
    kept = {value for each in replacements for value in each.inputs}
    unused = {each.root for each in replacements}
    pending = list(unused)
    while pending:
        for value in pending.pop().inputs:
            node = value and value.producer()
            if (
                node
                and node not in unused
                and all(_dies(each, unused, kept) for each in node.outputs)
            ):
                unused.add(node)
                pending.append(node)
    return unused


def _dies(value: ir.Value, unused: set[ir.Node], kept: set[ir.Value]) -> bool:
    return not (value in kept or value.is_graph_output()) and unused.issuperset(value.consumers())


def _bodies(body: Any, graph: ir.Graph) -> Iterator[tuple[Any, ir.Graph]]:
    """Each graph with its annotated copy, the innermost first."""
    for node, copy in zip(body.node, graph, strict=True):
        for name, subgraph in subgraphs(node):
            yield from _bodies(subgraph, copy.attributes[name].as_graph())
    yield body, graph


def _remove(items: Any, names: set[str]) -> None:
    for index in reversed(range(len(items))):
        if items[index].name in names:
            del items[index]


def _declare(body: onnx.GraphProto, name: str, declared: onnx.TypeProto | None) -> None:
    if declared is None:
        return
    entries = [each for each in (*body.output, *body.value_info) if each.name == name]
    for entry in entries or [body.value_info.add(name=name)]:
        if not entry.type.tensor_type.elem_type:
            entry.type.CopyFrom(declared)


def _named_nodes(new: Replacement, root: onnx.NodeProto, taken: set[str]) -> list[onnx.NodeProto]:
    """The last node gets the root's output, and foveal's, if any, its name and metadata."""
    free = (name for n in itertools.count() if (name := f"{root.output[0]}/{n}") not in taken)
    names = {node.output[0]: next(free) for node in new.nodes}
    taken.update(names.values())
    heir = next((node for node in new.nodes if node.domain == DOMAIN), new.nodes[-1])
    for node in new.nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.name = node.output[0] = names[node.output[0]]
    heir.name = root.name
    heir.metadata_props.extend(root.metadata_props)
    if root.doc_string:
        heir.doc_string = root.doc_string
    new.nodes[-1].output[0] = root.output[0]
    return new.nodes


def apply(scope: Scope, found: list[Replacement]) -> list[tuple[str, str]]:
    """Edits a graph or a function, and returns the kind and the name of each replacement made."""
    bodies = list(_bodies(scope.body, scope.copy.graph))
    graphs = {id(graph) for _, graph in bodies}  # Not those in a custom node's list of graphs.
    found = [each for each in found if id(each.root.graph) in graphs]
    # Subgraphs may share nodes, so one that must stay can hold back another.
    while True:
        unused = _unused_after(found)
        possible = [each for each in found if each.inner <= unused]
        if len(possible) == len(found):
            break
        found = possible
    if not found:
        return []

    taken = {node.name for proto, _ in bodies for node in proto.node}
    for _, graph in bodies:
        outputs = (value for node in graph for value in node.outputs)
        taken.update(each.name for each in (*graph.inputs, *graph.initializers.values(), *outputs))

    kinds = {each.root: each.kind for each in found}
    kept = {value for each in found for value in each.inputs}
    by_root = {each.root: each for main in found for each in (main, *main.companions)}
    names = {}
    for proto, graph in bodies:
        gone: set[str] = set()
        for index, node in reversed(list(enumerate(graph))):
            if node in by_root:
                names[node] = proto.node[index].name or node.outputs[0].name
                _declare(proto, node.outputs[0].name, by_root[node].declared)
                for new in reversed(_named_nodes(by_root[node], proto.node[index], taken)):
                    proto.node.insert(index + 1, new)
            elif node in unused:
                gone.update(value.name for value in node.outputs)
            if node in unused or node in by_root:
                del proto.node[index]
        for value in graph.initializers.values():
            if value.uses() and not value.is_graph_input() and _dies(value, unused, kept):
                gone.add(value.name)
        _remove(proto.value_info, gone)
        if isinstance(proto, onnx.GraphProto):
            _remove(proto.initializer, gone)
    nodes = scope.copy.graph.all_nodes()
    return [(kinds[node], names[node]) for node in nodes if node in kinds]

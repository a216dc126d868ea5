"""Adds foveal's nodes to the graph that torch's exporter is recording."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir
from onnxscript import evaluator
from onnxscript import opset18 as op

from foveal import _core
from foveal.onnx._library import DOMAIN, OPSET
from foveal.onnx._nodes import inputs_and_attributes, op_type_of

#: An `ir.Value`. A size that is dynamic is one too, where the torch operator has an int.
Value: TypeAlias = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64

_OUTPUT_COUNTS = {each.name: len(each.output_names.split()) for each in _core.operators()}

#: For each operator of torch.ops.foveal, a function of its arguments that records its nodes.
TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(name: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        TRANSLATIONS[name] = function
        return function

    return register


def vector(sizes: Sequence[int | Value]) -> Value:
    """An int64 tensor of sizes, each fixed or dynamic."""
    if all(isinstance(size, int) for size in sizes):
        return op.Constant(value_ints=list(sizes))
    parts = [vector([x]) if isinstance(x, int) else op.Reshape(x, vector([1])) for x in sizes]
    return op.Concat(*parts, axis=0)


def moved(tensor: Value, rank: int, source: int, destination: int) -> Value:
    """`torch.movedim`."""
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(destination % rank, source % rank)
    return op.Transpose(tensor, perm=order)


def record(operator: str, types: Sequence[Any], /, **arguments: Any) -> Any:
    """A new node. Arguments that are values, or lists with any, are its inputs.

    `types` has one for each output but the last ones, which are offsets or absent. None stands for
    the type of the torch operator's result.
    """
    inputs, options = {}, {}
    for name, given in arguments.items():
        items = given if isinstance(given, list | tuple) else [given]
        if not any(isinstance(item, ir.Value) for item in items):
            options[name] = given
        else:
            is_sizes = given is items and any(isinstance(x, int) or x.rank == 0 for x in items)
            inputs[name] = vector(given) if is_sizes else given
    values, attributes = inputs_and_attributes(inputs, options)
    if operator == "sparse.rulebook":  # It has no optional input.
        del attributes["inputs"]
    types = [*types, *[INT64] * (_OUTPUT_COUNTS[operator] - len(types))]
    node = ir.node(
        op_type_of(operator),
        values,
        attributes,
        domain=DOMAIN,
        version=OPSET,
        num_outputs=len(types),
    )
    for output, dtype in zip(node.outputs, types, strict=True):
        if dtype is not None:
            output.dtype = dtype
    evaluator.default().nodes.append(node)
    return node


def results(operator: str, types: Sequence[Any], /, **arguments: Any) -> tuple[Value, ...]:
    """The outputs of a new node, as the kind of value that torch's own translations expect."""
    outputs = record(operator, types, **arguments).outputs
    return tuple(op.Identity(value) for value in outputs[: len(types)])


def result(operator: str, dtype: Any = None, /, **arguments: Any) -> Value:
    return results(operator, [dtype], **arguments)[0]


def declare_types(model: Any) -> None:
    """Gives nodes the types and shapes that torch has found for their results.

    onnxruntime 1.17 infers neither.
    """
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        source = node.inputs[0] if node.op_type == "Identity" else None
        if source is not None and getattr(source.producer(), "domain", None) == DOMAIN:
            source.type = source.type or node.outputs[0].type
            source.shape = node.outputs[0].shape

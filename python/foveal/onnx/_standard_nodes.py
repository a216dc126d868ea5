"""Finds the standard nodes that the plug-in has too, with the same inputs and attributes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from foveal.onnx._edits import Replacement
from foveal.onnx._scopes import Scope

_MAX_SAMPLING_RATIO = 1024

#: Whether the plug-in's node takes an attribute's value. None: any that onnxruntime's takes.
Test = Callable[[Any], bool] | None


def _has_length(length: int) -> Test:
    return lambda values: len(values) == length


@dataclass(frozen=True)
class _Operator:
    #: The versions of the operator, each named by the opset that brought it, that the node follows.
    versions: tuple[int, ...]
    #: The first inputs, which have one type.
    floats: int
    attributes: dict[str, Test]
    #: By position, of the optional inputs that are not float32.
    optional_types: dict[int, Any] = field(default_factory=dict)
    result: ir.DataType = ir.DataType.FLOAT


_OPERATORS = {
    "RoiAlign": _Operator(
        (10, 16, 22),
        2,
        {
            "coordinate_transformation_mode": ("half_pixel", "output_half_pixel").__contains__,
            "mode": ("avg", "max").__contains__,
            "output_height": None,
            "output_width": None,
            "sampling_ratio": lambda ratio: 0 <= ratio <= _MAX_SAMPLING_RATIO,
            "spatial_scale": lambda scale: 0 < scale < math.inf,
        },
    ),
    "NonMaxSuppression": _Operator(
        (10, 11), 0, {"center_point_box": None}, {2: np.int64}, ir.DataType.INT64
    ),
    "DeformConv": _Operator(
        (19, 22),
        5,
        {
            "dilations": _has_length(2),
            "group": None,
            "kernel_shape": _has_length(2),
            "offset_group": None,
            "pads": _has_length(4),
            "strides": _has_length(2),
        },
    ),
}


def _schema(op_type: str, opset: int) -> Any:
    """None for an opset that the installed onnx does not know, which may have changed the node."""
    if opset > onnx.defs.onnx_opset_version() or not onnx.defs.has(op_type, opset):
        return None
    return onnx.defs.get_schema(op_type, opset)


def _fits(node: ir.Node, operator: _Operator, schema: Any, scope: Scope) -> bool:
    floats = [each for each in node.inputs[: operator.floats] if each]
    if floats and {each.dtype for each in (*floats, *node.outputs)} - {None} != {ir.DataType.FLOAT}:
        return False
    for name, attribute in node.attributes.items():
        if name not in schema.attributes:
            return False
        test, kind = operator.attributes[name], int(schema.attributes[name].type)
        for given in filter(None, scope.values_of(attribute)):
            if given.type != kind or (test and not test(given.value)):
                return False
    if node.op_type == "DeformConv":  # It has any number of spatial axes.
        ranks = {len(each.shape) for each in floats[:3] if each.shape is not None}
        has_list = any(map(operator.attributes.get, node.attributes))
        return ranks == {4} or (not ranks and has_list)
    return True


def _inputs(new: Replacement, operator: _Operator) -> list[ir.Value | str]:
    """The plug-in's nodes can only leave out their last inputs, and take empty for absent."""
    inputs = list(new.root.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    return [
        each or new.constant(np.empty(0, operator.optional_types.get(index, np.float32)))
        for index, each in enumerate(inputs)
    ]


def replace_standard_nodes(scope: Scope) -> list[Replacement]:
    found = []
    for node in scope.copy.graph.all_nodes():
        operator = _OPERATORS.get(node.op_type) if node.domain == "" else None
        if operator is None or len(node.outputs) != 1:
            continue
        schema = _schema(node.op_type, scope.copy.opset_imports.get("", 0))
        version = schema and schema.since_version
        if version not in operator.versions or not _fits(node, operator, schema, scope):
            continue
        found.append(new := Replacement(node.op_type, scope, node))
        is_unaligned = node.op_type == "RoiAlign" and version == 10
        implied = {"coordinate_transformation_mode": "output_half_pixel"} if is_unaligned else {}
        made = new.finish(
            f"Onnx{node.op_type}", operator.result, *_inputs(new, operator), **implied
        )
        for each in node.attributes.values():
            if each.is_ref():
                made.attribute.add(name=each.name, type=each.type, ref_attr_name=each.ref_attr_name)
            else:
                made.attribute.append(ir.to_proto(each))
    return found

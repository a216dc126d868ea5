"""Speeds up the two broadcasts that make the locations of deformable attention.

They are `reference + offsets / sizes`, on offsets [N, Q, heads, L, P, 2]. onnxruntime takes those
two numbers at a time, which is several times slower than the attention itself. Expanding the small
operands over the last axes gives it long runs, and changes no bit.
"""

import onnx_ir as ir

from foveal.onnx._edits import Replacement
from foveal.onnx._scopes import Scope


def _repeats_over_points(value: ir.Value) -> bool:
    return value.shape is not None and len(value.shape) >= 2 and value.shape[-2] == 1


def _widened(scope: Scope, node: ir.Node, small: ir.Value, axes: int) -> Replacement:
    new = Replacement(node.op_type, scope, node)
    (large,) = (each for each in node.inputs if each is not small)
    expanded = new.add("Expand", small, new.add("Shape", large, start=-axes))
    new.add(node.op_type, *(expanded if each is small else each for each in node.inputs))
    return new


def widen_broadcasts(scope: Scope, locations: ir.Value) -> list[Replacement]:
    add = locations.producer()
    if not add or add.op_identifier() != ("", "Add", "") or len(add.inputs) != 2:
        return []
    for reference, scaled in (add.inputs, add.inputs[::-1]):
        div = scaled.producer()
        if not div or div.op_identifier() != ("", "Div", "") or len(div.inputs) != 2:
            continue
        offsets, sizes = div.inputs
        if all(map(_repeats_over_points, (reference, sizes))) and not (
            _repeats_over_points(offsets) or reference is scaled
        ):
            return [_widened(scope, div, sizes, 4), _widened(scope, add, reference, 3)]
    return []

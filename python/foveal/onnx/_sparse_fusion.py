"""Merges the nodes that follow a sparse convolution into it, as runtimes do with dense ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from foveal.onnx._library import DOMAIN


def _constants(values: Sequence[Any]) -> list[Any]:
    """In float64, or none at all unless each is constant."""
    tensors = [ir.convenience.get_const_tensor(value) for value in values]
    if any(tensor is None for tensor in tensors):
        return []
    return [tensor.numpy().astype(np.float64) for tensor in tensors]


def _append_input(conv: Any, name: str, value: Any) -> None:
    conv.resize_inputs(len(conv.inputs) + 1)
    conv.replace_input_with(len(conv.inputs) - 1, value)
    conv.attributes.add(ir.AttrString("inputs", f"{conv.attributes.get_string('inputs')}, {name}"))


def _fold_norm(conv: Any, norm: Any) -> bool:
    """Into the weight and the bias, which costs a run nothing."""
    result, dtype = conv.outputs[0], conv.outputs[0].dtype
    constants = _constants([*norm.inputs[1:], *conv.inputs[4:]])
    # A narrower type would round the scaled weights too much.
    if not constants or dtype.itemsize < 4 or len(norm.outputs) != 1:
        return False
    gain, shift, mean, variance, weight, *bias = constants
    scale = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    folded = {"weight": weight * scale, "bias": (sum(bias) - mean) * scale + shift}
    if not bias:
        _append_input(conv, "bias", None)
    for position, (name, array) in enumerate(folded.items(), 4):
        tensor = ir.tensor(array.astype(dtype.numpy()), name=f"{result.name}_{name}")
        value = ir.val(tensor.name, dtype, tensor.shape, const_value=tensor)
        conv.graph.register_initializer(value)
        conv.replace_input_with(position, value)
    return True


def _take_residual(conv: Any, add: Any) -> bool:
    """Unless the sum could broadcast."""
    result = conv.outputs[0]
    (residual,) = (value for value in add.inputs if value is not result)
    if result.shape is None or result.shape.has_unknown_dim() or residual.shape != result.shape:
        return False
    _append_input(conv, "residual", residual)
    return True


def _take_relu(conv: Any, _relu: Any) -> bool:
    conv.attributes.add(ir.AttrInt64("relu", 1))
    return True


#: In the order in which the convolution applies them.
_STEPS = {"BatchNormalization": _fold_norm, "Add": _take_residual, "Relu": _take_relu}


def fuse_into_convolutions(model: Any, *, has_fixed_weights: bool) -> None:
    graph = model.graph
    for conv in [node for node in graph if (node.domain, node.op_type) == (DOMAIN, "SparseConv")]:
        result = conv.outputs[0]
        for op_type, take in _STEPS.items():
            if len(result.uses()) != 1 or result.is_graph_output():
                break
            (user,) = result.consumers()
            is_step = (user.domain, user.op_type) == ("", op_type) and user.graph is graph
            if is_step and (has_fixed_weights or take is not _fold_norm) and take(conv, user):
                # In its place, since a residual may be computed after the convolution.
                graph.remove(conv)
                graph.insert_before(user, conv)
                name = user.outputs[0].name
                ir.convenience.replace_all_uses_with(
                    user.outputs[0], result, replace_graph_outputs=True
                )
                graph.remove(user, safe=True)
                result.name = name
    RemoveUnusedNodesPass()(model)

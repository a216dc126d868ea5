"""Batch normalisation of a sparse layer's features, in an export."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from foveal.onnx._library import DOMAIN


class RowsMayBeEmpty(torch.overrides.TorchFunctionMode):
    """torch's batch_norm asks whether its input is empty, which a trace cannot know of sites."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        options = kwargs or {}
        # It passes its input and statistics by position, and the rest by name.
        if function is not torch.nn.functional.batch_norm or options["training"]:
            return function(*args, **options)
        x, mean, variance = args
        affine, rest = (options["weight"], options["bias"]), (options["momentum"], options["eps"])
        normalize = torch.ops.aten._native_batch_norm_legit_no_training
        return normalize(x, *affine, mean, variance, *rest)[0]


def _constants(values: Sequence[Any]) -> list[Any]:
    """In float64, or none at all unless each is constant."""
    tensors = [ir.convenience.get_const_tensor(value) for value in values]
    if any(tensor is None for tensor in tensors):
        return []
    return [tensor.numpy().astype(np.float64) for tensor in tensors]


def fold_into_convolutions(model: Any) -> None:
    """As runtimes do with dense convolutions."""
    graph = model.graph
    for norm in list(graph):
        conv = norm.inputs[0].producer() if norm.op_type == "BatchNormalization" else None
        if conv is None or (conv.domain, conv.op_type) != (DOMAIN, "SparseConv"):
            continue
        result, dtype = conv.outputs[0], conv.outputs[0].dtype
        is_private = len(result.uses()) == 1 and not result.is_graph_output()
        constants = _constants([*norm.inputs[1:], *conv.inputs[4:]])
        # A narrower type would round the scaled weights too much.
        if not (is_private and constants and dtype.itemsize >= 4 and len(norm.outputs) == 1):
            continue
        gain, shift, mean, variance, weight, *bias = constants
        scale = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        folded = {"weight": weight * scale, "bias": (sum(bias) - mean) * scale + shift}
        conv.resize_inputs(6)
        for position, (name, array) in enumerate(folded.items(), 4):
            tensor = ir.tensor(array.astype(dtype.numpy()), name=f"{result.name}_{name}")
            value = ir.val(tensor.name, dtype, tensor.shape, const_value=tensor)
            graph.register_initializer(value)
            conv.replace_input_with(position, value)
        if not bias:
            names = conv.attributes.get_string("inputs")
            conv.attributes.add(ir.AttrString("inputs", f"{names}, bias"))
        result.name = norm.outputs[0].name
        ir.convenience.replace_all_uses_with(norm.outputs[0], result, replace_graph_outputs=True)
        graph.remove(norm, safe=True)
    RemoveUnusedNodesPass()(model)

"""A torch module as an ONNX model, for the benchmarks and the tests."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch


def exported(
    module: Any,
    inputs: dict[str, Any],
    dynamic_axes: dict[str, Sequence[int]] | None = None,
    dynamo: bool = False,
    **options: Any,
) -> onnx.ModelProto:
    arguments = tuple(map(torch.as_tensor, inputs.values()))
    options |= {"input_names": list(inputs), "dynamo": dynamo, "verbose": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not dynamo:
            file = io.BytesIO()
            torch.onnx.export(module.eval(), arguments, file, dynamic_axes=dynamic_axes, **options)
            return onnx.load_model_from_string(file.getvalue())
        if dynamic_axes:
            axes = (dynamic_axes.get(name, ()) for name in inputs)
            options["dynamic_shapes"] = [
                dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes
            ]
        return torch.onnx.export(module.eval(), arguments, **options).model_proto

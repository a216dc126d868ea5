"""One ONNX operator in onnxruntime, for the benchmarks and the tests."""

from typing import Any


def operator_model(
    operator: str, inputs: dict[str, Any], opset: int = 16, **attributes: Any
) -> Any:
    """A model for arrays like `inputs`, with one output. An input that is None is left out."""
    from onnx import helper

    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
        if a is not None
    ]
    names = ["" if array is None else name for name, array in inputs.items()]
    node = helper.make_node(operator, names, ["out"], **attributes)
    graph = helper.make_graph(
        [node], operator, declared, [helper.make_empty_tensor_value_info("out")]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def model_session(model: Any, threads: int = 0) -> Any:
    """With foveal's plug-in if the model needs it. 0 threads: onnxruntime's choice."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if any(opset.domain == "ai.foveal" for opset in model.opset_import):
        import foveal.onnx

        foveal.onnx.session_options(options)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def operator_session(
    operator: str, inputs: dict[str, Any], threads: int = 0, opset: int = 16, **attributes: Any
) -> Any:
    return model_session(operator_model(operator, inputs, opset, **attributes), threads)

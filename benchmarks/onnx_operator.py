"""One ONNX operator in onnxruntime, for the benchmarks and the tests."""

from typing import Any


def operator_session(
    operator: str, inputs: dict[str, Any], threads: int = 0, opset: int = 16, **attributes: Any
) -> Any:
    """A session for arrays like `inputs`, with one output. 0 threads: onnxruntime's choice."""
    import onnxruntime
    from onnx import helper

    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    ]
    node = helper.make_node(operator, list(inputs), ["out"], **attributes)
    graph = helper.make_graph(
        [node], operator, declared, [helper.make_empty_tensor_value_info("out")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)

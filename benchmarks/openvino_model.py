"""A small graph in OpenVINO's CPU runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inputs import threads

NHWC = np.array([0, 2, 3, 1])


def as_from_a_convolution(ops: Any, maps: Any) -> Any:
    """OpenVINO pools channels-last, many times faster, only maps that a convolution gives.

    These are a constant, so their identity convolution runs once, before the timing.
    """
    identity = np.ones((maps.shape[1], 1, 1, 1, 1), np.float32)
    return ops.group_convolution(maps, identity, [1, 1], [0, 0], [0, 0], [1, 1])


def openvino_call(graph: Callable[..., list[Any]], *arrays: Any) -> Callable[[], Any]:
    """`graph(ops, *nodes)` gives the outputs for the arrays' nodes, and the call the first of them.

    No array is copied, on the way in or out.
    """
    import openvino
    from openvino import opset15 as ops

    parameters = [ops.parameter(array.shape, array.dtype) for array in arrays]
    settings = {
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        # Like the other contenders: on any of the logical cores.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino.Model(graph(ops, *parameters), parameters)
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    for number, array in enumerate(arrays):
        request.set_input_tensor(number, openvino.Tensor(array, shared_memory=True))

    # A request does not keep alive the memory that it shares.
    def call(_shared: Any = arrays) -> Any:
        return request.infer(share_outputs=True)[0]

    return call

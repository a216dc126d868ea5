"""What a call costs as a node of the onnxruntime plug-in, with onnxruntime's own `run`."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

import foveal as fv
import foveal.onnx
from inputs import noise, threads
from workload import Call, Peer, Row
from workloads import deformable, roi_align


def with_node(op_type: str, arrays: Sequence[Any], **attributes: Any) -> Call:
    import onnxruntime
    from onnx import helper

    feeds = {f"input{i}": array for i, array in enumerate(arrays)}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    node = helper.make_node(op_type, list(feeds), ["out"], domain="ai.foveal", **attributes)
    graph = helper.make_graph([node], op_type, inputs, [helper.make_empty_tensor_value_info("out")])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.foveal", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = foveal.onnx.session_options()
    options.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feeds)[0]


def pooling(is_node: bool) -> Call:
    case = roi_align.CASES["A"]
    arrays, options = (noise(*case.shape), case.boxes()), case.options()
    if is_node:
        return with_node("RoiAlign", arrays, output_size=case.bins, **options)
    return partial(fv.roi_align, *arrays, case.bins, **options)


@lru_cache(maxsize=1)
def attention_arrays() -> list[Any]:
    """Both sides read the same memory: a copy without huge pages takes a fifth longer."""
    case = deformable.CASES["decoder"]
    _, value, locations, weights = case.arrays()
    return [value, np.array(case.shapes), locations, weights]


def attention(is_node: bool) -> Call:
    arrays = attention_arrays()
    if is_node:
        return with_node("DeformableAttention", arrays)
    return partial(fv.deformable_attention, *arrays)


def rows() -> list[Row]:
    return [
        Row(
            f"{name}, against the array API",
            partial(setup, True),
            [Peer("the array API", partial(setup, False), is_baseline=True)],
        )
        for name, setup in [
            ("RoiAlign node, A", pooling),
            ("DeformableAttention node, decoder", attention),
        ]
    ]

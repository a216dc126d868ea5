"""The float32 form of a dynamically quantised network, for the benchmarks and the tests."""

from pathlib import Path

import numpy as np


def dequantize(source: Path, folder: str | Path) -> Path:
    """Saves it in the folder. The weights keep their rounding, and the activations lose theirs."""
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(source)
    graph, originals = model.graph, list(model.graph.node)
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    makers = {name: node for node in originals for name in node.output}
    users = {name: node for node in originals for name in node.input}
    unused = []
    for node in originals:
        if node.op_type != "ConvInteger":
            continue
        # DynamicQuantizeLinear, ConvInteger, Cast, and Mul by the product of the two scales.
        quantizer, cast = makers[node.input[0]], users[node.output[0]]
        rescale = users[cast.output[0]]
        scales = makers[rescale.input[1]]
        weight, zero = node.input[1], constants[node.input[3]]
        constants[weight] = (np.float32(constants[weight]) - zero) * constants[scales.input[1]]
        node.op_type = "Conv"
        node.input[:], node.output[:] = [quantizer.input[0], weight], rescale.output
        unused += [quantizer, cast, rescale, scales]
    dropped = set(map(id, unused))
    nodes = [node for node in originals if id(node) not in dropped]
    needed = sorted(constants.keys() & {name for node in nodes for name in node.input})
    weights = [numpy_helper.from_array(constants[name], name) for name in needed]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    target = Path(folder) / source.name.replace("int8", "float32")
    onnx.save(model, target)
    return target

"""Builds ONNX models of foveal's nodes, such as the one for a call of the catalogue."""

from unittest import mock

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import foveal as fv
import foveal.onnx
from cases.call import name_of
from foveal import _core
from foveal.onnx._nodes import inputs_and_attributes, op_type_of
from onnx_table import parameters_of

INFERS_SHAPES = not onnxruntime.__version__.startswith("1.17.")


def session_of(model, threads=1):
    options = foveal.onnx.session_options()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def declared(name, dtype, shape=None):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


class Graph:
    """Values are their names. `axes(array)` gives the shape that an input is declared with."""

    def __init__(self, axes=lambda array: array.shape):
        self.axes, self.feeds, self.nodes, self.constants, self.types = axes, {}, [], [], {}

    def input(self, array):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.array(array, order="C")
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op_type, values, dtypes, /, **attributes):
        """`dtypes` has one for each output, which is None to leave its type to onnxruntime."""
        outputs = [f"{op_type}{len(self.nodes)}_{i}" for i in range(len(dtypes))]
        self.types.update(zip(outputs, dtypes, strict=True))
        self.nodes.append(helper.make_node(op_type, values, outputs, domain="ai.foveal"))
        for name, value in attributes.items():
            kind = {"attr_type": helper.AttributeProto.INTS} if value == [] else {}
            self.nodes[-1].attribute.append(helper.make_attribute(name, value, **kind))
        return outputs

    def model(self, outputs):
        known = {
            name: helper.make_empty_tensor_value_info(name) if t is None else declared(name, t)
            for name, t in self.types.items()
        }
        graph = helper.make_graph(
            self.nodes,
            "graph",
            [declared(name, x.dtype, self.axes(x)) for name, x in self.feeds.items()],
            [known[name] for name in outputs],
            self.constants,
            value_info=[x for n, x in known.items() if n not in outputs and x.HasField("type")],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.foveal", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def run(self, outputs, threads=1):
        return session_of(self.model(outputs), threads).run(None, self.feeds)

    def rulebook(self, x, **options):
        """(coords, shape, rulebook, inverse) for a sparse tensor."""
        sites = [self.input(x.coords), self.input(np.int64(x.shape))]
        dtypes = [x.coords.dtype, np.int64, np.int32, np.int32]
        return self.node("SparseRulebook", sites, dtypes, **options)

    def call(self, call, *, typed=True, without=()):
        """The node of a catalogue call: its outputs, and what the array API gives for them."""
        operator = name_of(call.function)
        native = getattr(_core, operator.replace(".", "_"))
        with mock.patch.object(_core, native.__name__, wraps=native) as spy:
            call()
        annotations = parameters_of(operator)
        named = dict(zip(annotations, spy.call_args.args, strict=True))
        # ONNX's tensors are all contiguous.
        named |= {"channels_last": None, "out": None, "backend": None}
        results = native(*spy.call_args.args)
        results = results if isinstance(results, tuple) else [results]
        expected = [np.int64(x or []) if x is None or type(x) is tuple else x for x in results]

        inputs, options = {}, {}
        for name, value in named.items():
            if isinstance(value, fv.sparse.Rulebook):
                made = call.arguments[name]
                outputs = self.rulebook(**made.arguments)
                inputs[name] = outputs[2 if made.function is fv.sparse.rulebook else 3]
            elif value is not None and "Array" in annotations[name]:
                inputs |= self._inputs_of(name, value)
            elif name not in without:
                options[name] = value
        values, attributes = inputs_and_attributes(inputs, options)
        dtypes = [x.dtype if typed else None for x in expected]
        return self.node(op_type_of(operator), values, dtypes, **attributes), expected

    def _inputs_of(self, name, value):
        if isinstance(value, fv.Ragged):
            return {name: self.input(value.values), f"{name}.offsets": self.input(value.offsets)}
        if isinstance(value, fv.sparse.Tensor):
            parts = {"coords": value.coords, "values": value.values, "shape": np.int64(value.shape)}
            return {f"{name}.{part}": self.input(array) for part, array in parts.items()}
        if isinstance(value, fv.sparse.PackedWeight):
            return {name: self.constant(value.__reduce__()[1][0])}
        if isinstance(value, list | tuple) and isinstance(value[0], np.ndarray):
            return {name: [self.input(item) for item in value]}
        return {name: self.input(value)}

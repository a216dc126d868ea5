"""Symbolic values of the integer arithmetic that exporters write for shapes."""

from typing import Any

import onnx_ir as ir
import sympy

#: An integer, or a sympy expression in unknown sizes.
Size = Any


def constant(value: ir.Value | None) -> list[Any] | None:
    """The elements of a small constant. An initializer that a caller can override is none."""
    if value is None or value.is_graph_input():
        return None
    try:
        tensor = ir.convenience.get_const_tensor(value)
    except ValueError:  # A sparse one.
        return None
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return None
    return list(tensor.numpy().ravel().tolist())


def integer(size: Size) -> int | None:
    return int(size) if isinstance(size, int | sympy.Integer) else None


class Sizes:
    """Equal expressions are equal sizes. Unequal ones may be either."""

    def __init__(self) -> None:
        #: Shapes that take the place of the model's annotations.
        self.assumed: dict[ir.Value, list[Size]] = {}
        self._equal: dict[sympy.Symbol, Size] = {}
        self._unknown: dict[tuple[ir.Value, str, int], sympy.Symbol] = {}

    def _symbol(self, value: ir.Value, kind: str, index: int) -> sympy.Symbol:
        return self._unknown.setdefault((value, kind, index), sympy.Dummy())

    def simplest(self, size: Size) -> Size:
        return sympy.sympify(size, strict=True).xreplace(self._equal)

    def equate(self, a: Size, b: Size) -> bool:
        """Takes two sizes to be equal from now on, and says whether they can be."""
        a, b = self.simplest(a), self.simplest(b)
        if not a.is_Symbol:
            a, b = b, a
        if a.is_Symbol and not b.has(a):
            self._equal = {key: size.xreplace({a: b}) for key, size in self._equal.items()} | {a: b}
        return self.are_equal(a, b)

    def are_equal(self, a: Size, b: Size) -> bool:
        return bool(self.simplest(a) == self.simplest(b))

    def annotated(self, value: ir.Value) -> list[Size] | None:
        """The shape that the model states or ONNX infers. A size's name is never parsed."""
        if value.shape is None:
            return None

        def size(axis: int, dim: int | ir.SymbolicDim) -> Size:
            if isinstance(dim, int):
                return dim if dim >= 0 else self._symbol(value, "axis", axis)
            is_named = dim.value not in (None, "", "?")
            return sympy.Symbol(dim.value) if is_named else self._symbol(value, "axis", axis)

        return [size(axis, dim) for axis, dim in enumerate(value.shape)]

    def shape(self, value: ir.Value) -> list[Size] | None:
        return self.assumed.get(value) or self.annotated(value)

    def elements(self, value: ir.Value, depth: int = 8) -> list[Size] | None:
        """Of an integer scalar or vector. None if even their number is unknown."""
        node = value.producer()
        known = constant(value)
        if known is None and node and node.domain == "" and depth > 0:
            known = self._computed(node, depth - 1)
        if known is not None:
            return known
        length = None if value.shape is None else [*value.shape, 1][0]
        if isinstance(length, int) and len(value.shape) <= 1 and length <= 8:
            return [self._symbol(value, "element", index) for index in range(length)]
        return None

    def _computed(self, node: ir.Node, depth: int) -> list[Size] | None:
        if not node.inputs or any(each.is_ref() for each in node.attributes.values()):
            return None
        first = node.inputs[0]
        options = [constant(each) for each in node.inputs[1:]]
        is_of_shape = getattr(first and first.producer(), "op_type", None) == "Shape"

        def operands() -> list[list[Size] | None]:
            return [self.elements(each, depth) for each in node.inputs]

        match node.op_type, options:
            case "Shape", _ if (shape := self.shape(first)) is not None:
                return shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
            case "Gather", [[index]] if is_of_shape and (shape := self.elements(first, depth)):
                return [shape[index]] if -len(shape) <= index < len(shape) else None
            case "Slice", [[start], [end], *rest] if is_of_shape and rest[1:] in ([], [[1]]):
                return (shape := self.elements(first, depth)) and shape[start:end]
            case "Cast", _ if node.attributes.get_int("to") == first.dtype == ir.DataType.INT64:
                return self.elements(first, depth)
            case (("Identity" | "Reshape" | "Squeeze" | "Unsqueeze"), _):
                size = self.elements(first, depth)
                return size if size and len(size) == 1 else None
            case (("Add" | "Mul"), _):
                match operands():
                    case [[a], [b]]:
                        return [a + b if node.op_type == "Add" else a * b]
            case "Concat", _:
                joined = []
                for each, part in zip(node.inputs, operands(), strict=True):
                    # What is unsqueezed into a vector is a scalar.
                    if part is None and getattr(each.producer(), "op_type", None) != "Unsqueeze":
                        return None
                    joined += [self._symbol(each, "element", 0)] if part is None else part
                return joined
        return None

"""Finds deformable attention in the GridSample subgraphs that torch's exporters write.

With B = N * heads, the subgraph samples each level's map [B, C, H, W] at a grid [B, Q, P, 2], joins
the samples as [B, C, Q, K], sums them with weights [B, 1, Q, K], and returns [N, Q, heads * C].
The patterns fix everything but the targets of the Reshapes, which may be computed at run time. So
each step also notes the shape that its value must have, and those are proved at the end.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import onnx
import onnx_ir as ir
import sympy
from onnxscript.rewriter.pattern import ANY_VALUE, Pattern

from foveal.onnx._broadcasts import widen_broadcasts
from foveal.onnx._edits import Replacement
from foveal.onnx._scopes import Scope
from foveal.onnx._sizes import Size, Sizes, constant, integer

N, S, HEADS, C, Q, K = sympy.symbols("N S heads C Q K", cls=sympy.Dummy)
B = N * HEADS


def _reshaped(op: Any, source: Any, name: str = "reshaped") -> Any:
    return op.Reshape(source, ANY_VALUE, _outputs=[name])


def _weighted_sum(op: Any, samples: Any, weights: Any, axes: Any, order: int) -> Any:
    factors = _reshaped(op, op.Transpose(weights, _outputs=["by_head"]), "factors")
    product = op.Mul(*[samples, factors][::order], _outputs=["product"])
    sums = op.ReduceSum(product, axes, keepdims=0, _outputs=["sums"])
    return op.Transpose(_reshaped(op, sums, "merged"), perm=[0, 2, 1])


def _centred(op: Any, locations: Any, two: Any, one: Any, order: int) -> Any:
    return op.Sub(op.Mul(*[locations, two][::order], _outputs=["doubled"]), one)


def _rows_by_head(op: Any, grid: Any) -> Any:
    return _reshaped(op, op.Transpose(grid, perm=[0, 2, 1, 3, 4], _outputs=["by_head"]))


#: A match binds a pattern's parameters, and the values that it names in `_outputs`.
_PATTERNS: dict[str, Callable[..., Any]] = {
    "weighted sum": lambda op, samples, weights, axes: _weighted_sum(op, samples, weights, axes, 1),
    "weighted sum, commuted": lambda op, samples, weights, axes: _weighted_sum(
        op, samples, weights, axes, -1
    ),
    "centred": lambda op, locations, two, one: _centred(op, locations, two, one, 1),
    "centred, commuted": lambda op, locations, two, one: _centred(op, locations, two, one, -1),
    "reshape": lambda op, source: _reshaped(op, source),
    "unsqueeze": lambda op, source, axes: op.Unsqueeze(source, axes),
    "sample": lambda op, source, grid: op.GridSample(_reshaped(op, source, "map"), grid),
    "matrix transpose": lambda op, source: op.Transpose(source, perm=[0, 2, 1]),
    "pixels last": lambda op, source: op.Transpose(source, perm=[0, 2, 3, 1]),
    "rows by head": _rows_by_head,
    "level": lambda op, source, index: op.Gather(source, index, axis=3),
    "sequence item": lambda op, source, sizes, index: op.SequenceAt(
        op.SplitToSequence(source, sizes, _outputs=["sequence"]), index
    ),
}


class _MismatchError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


def _producer(value: ir.Value, op_type: str) -> ir.Node | None:
    node = value.producer()
    return node if node and node.op_identifier() == ("", op_type, "") else None


def _attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """None if a function's callers give it."""
    return node.attributes[name].value if name in node.attributes else default


def _only(values: Sequence[Any]) -> Any:
    _require(all(each is values[0] for each in values))
    return values[0]


class _Subgraph:
    """One attempt at a match, which raises _MismatchError or gives a replacement."""

    def __init__(self, root: ir.Node, match: Callable[[str, ir.Node], Any]) -> None:
        self._root = root
        self._match = match
        self._sizes = Sizes()
        self._inner: set[ir.Node] = set()
        self._reshaped: list[ir.Value] = []

    def _find(self, value: ir.Value, *patterns: str) -> dict[str, ir.Value] | None:
        node = value.producer()
        for name in patterns if node else ():
            if found := self._match(name, node):
                self._inner.update(found.nodes)
                return dict(found.bindings)
        return None

    def _take(self, value: ir.Value, *patterns: str) -> dict[str, ir.Value]:
        found = self._find(value, *patterns)
        if found is None:
            raise _MismatchError
        return found

    def _expect(self, value: ir.Value, *shape: Size) -> None:
        """Of a value whose shape follows from the matched nodes, unless it is a Reshape's."""
        self._sizes.assumed[value] = list(shape)
        if _producer(value, "Reshape") in self._inner:
            self._reshaped.append(value)

    def _unreshaped(self, value: ir.Value, *shape: Size) -> ir.Value:
        """Skips a Reshape to `shape`, which an exporter may have dropped."""
        found = self._find(value, "reshape")
        if found:
            self._expect(value, *shape)
        return found["source"] if found else value

    def _input(self, value: ir.Value, *shape: Size) -> ir.Value:
        """An input of the new node, which checks at run time that its inputs' sizes agree."""
        annotated = self._sizes.annotated(value)
        _require(annotated is None or len(annotated) == len(shape))
        _require(all(map(self._sizes.equate, annotated or (), shape)))
        self._sizes.assumed[value] = list(shape)
        return value

    def _whole(self, parts: Sequence[ir.Value], axis: int, rank: int) -> tuple[ir.Value, Any]:
        """The value that is cut into `parts`, and where the last ends if they are Slices."""
        axes = (axis, axis - rank)
        if split := _producer(parts[0], "Split"):
            _require(list(split.outputs) == parts and _attribute(split, "axis", 0) in axes)
            self._inner.add(split)
            return split.inputs[0], None
        if _producer(parts[0], "SequenceAt"):
            items = [self._take(part, "sequence item") for part in parts]
            split = _only([item["sequence"] for item in items]).producer()
            _require(
                [constant(item["index"]) for item in items] == [[i] for i in range(len(items))]
            )
            _require(_attribute(split, "axis", 0) in axes and _attribute(split, "keepdims", 1) == 1)
            _require(len(self._sizes.elements(items[0]["sizes"]) or ()) == len(parts) > 1)
            return items[0]["source"], None
        slices = [node for part in parts if (node := _producer(part, "Slice"))]
        if len(parts) == 1 and not slices:
            return parts[0], None
        _require(len(slices) == len(parts) and constant(slices[0].inputs[1]) == [0])
        for node in slices:
            options = [constant(each) for each in node.inputs[3:]]
            _require(options[:1] in [[[each]] for each in axes] and options[1:] in ([], [[1]]))
        for before, after in pairwise(slices):
            end, start = before.inputs[2], after.inputs[1]
            _require(
                end is start or self._sizes.elements(end) == (self._sizes.elements(start) or ())
            )
        self._inner.update(slices)
        return _only([node.inputs[0] for node in slices]), slices[-1].inputs[2]

    def _samples(self, joined: ir.Value) -> tuple[list[ir.Value], list[Size]]:
        """Each level's samples and number of points, from their stack or concatenation."""
        stack = self._unreshaped(joined, B, C, Q, K)
        concat = _producer(stack, "Concat")
        parts = list(concat.inputs) if concat else [stack]
        points = [sympy.Dummy() for _ in parts]
        is_stack = stack is not joined and _producer(parts[0], "Unsqueeze")
        if concat:
            _require(_attribute(concat, "axis") in (3, -2 if is_stack else -1))
            self._inner.add(concat)
        if not is_stack:
            self._expect(stack, B, C, Q, K)
            return parts, points
        found = [self._take(part, "unsqueeze") for part in parts]
        _require(all(constant(each["axes"]) in ([3], [-2]) for each in found))
        self._expect(stack, B, C, Q, len(parts), points[0])
        return [each["source"] for each in found], points[:1] * len(parts)

    def _sample(self, samples: ir.Value) -> dict[str, ir.Value]:
        found = self._take(samples, "sample")
        option = partial(_attribute, samples.producer())
        _require(option("mode", "linear") in ("linear", "bilinear"))
        _require(option("padding_mode", "zeros") == "zeros" and option("align_corners", 0) == 0)
        return found

    def _counts(self, grids: list[ir.Value]) -> list[Size]:
        """The numbers of points in the parts of a grid."""
        split = _producer(grids[0], "Split")
        if split and len(split.inputs) == 2 and (sizes := constant(split.inputs[1])):
            return sizes
        shapes = [self._sizes.annotated(grid) or [] for grid in grids]
        _require(all(len(shape) == 4 for shape in shapes))
        return [shape[2] for shape in shapes]

    def _locations(self, grids: list[ir.Value], points: list[Size]) -> tuple[Any, list[Size]]:
        """Also the shape of their points: [L, P] or [K]."""
        first = self._find(grids[0], "rows by head")
        if first and _producer(first["grid"], "Gather"):
            sources = []
            for index, (grid, count) in enumerate(zip(grids, points, strict=True)):
                rows = self._take(grid, "rows by head")
                level = self._take(rows["grid"], "level")
                _require(
                    constant(level["index"]) == [index] and self._sizes.equate(count, points[0])
                )
                self._expect(rows["grid"], N, Q, HEADS, count, 2)
                self._expect(rows["by_head"], N, HEADS, Q, count, 2)
                sources.append(level["source"])
            centred, axes = _only(sources), [len(grids), points[0]]
        else:
            whole, _ = self._whole(grids, axis=2, rank=4)
            rows = self._take(whole, "rows by head")
            self._expect(whole, B, Q, K, 2)
            self._expect(rows["by_head"], N, HEADS, Q, K, 2)
            _require(all(map(self._sizes.equate, points, self._counts(grids))))
            centred, axes = rows["grid"], [K]
        for grid, count in zip(grids, points, strict=True):
            self._expect(grid, B, Q, count, 2)

        for form in ("centred", "centred, commuted"):
            found = self._take(centred, form)
            if constant(found["two"]) == [2] and constant(found["one"]) == [1]:
                for value in (centred, found["doubled"]):
                    self._expect(value, N, Q, HEADS, *axes, 2)
                return self._input(found["locations"], N, Q, HEADS, *axes, 2), axes
        raise _MismatchError

    def _value(self, levels: list[ir.Value]) -> tuple[ir.Value, ir.Value | None]:
        """Also the end of the last Slice. Each level comes with its pixels on the last axis."""
        if self._find(levels[0], "matrix transpose"):
            parts = []
            for level in levels:
                pixels = sympy.Dummy() if len(levels) > 1 else S
                rows = self._take(level, "matrix transpose")["source"]
                self._expect(level, N, HEADS * C, pixels)
                self._expect(rows, N, pixels, HEADS * C)
                parts.append(self._take(rows, "reshape")["source"])
                self._reshaped.append(rows)
                self._sizes.assumed[parts[-1]] = [N, pixels, HEADS, C]
            value, end = self._whole(parts, axis=1, rank=4)
            _require(value.shape is not None)  # No node on the way fixes its rank.
        else:
            cut = levels[0].producer()
            is_flat = not (cut and cut.inputs and _producer(cut.inputs[0], "Transpose"))
            whole, end = self._whole(levels, *((2, 3) if is_flat else (3, 4)))
            planes = self._unreshaped(whole, B, C, S)
            _require(len(levels) == 1 or is_flat == (planes is not whole))
            self._expect(planes, N, HEADS, C, S)
            value = self._take(planes, "pixels last")["source"]
        return self._input(value, N, S, HEADS, C), end

    def _target(self, reshaped: ir.Value) -> list[list[Size]]:
        """For each axis of a Reshape's result, the sizes that it is known to equal."""
        node = reshaped.producer()
        target = self._sizes.elements(node.inputs[1])
        source = self._sizes.shape(node.inputs[0]) or []
        if target and _attribute(node, "allowzero", 0) == 0:
            target = [
                source[axis] if size == 0 and axis < len(source) else size
                for axis, size in enumerate(target)
            ]
        shapes = [each for each in (target, self._sizes.annotated(reshaped)) if each]
        # A stale annotation does not overrule a number.
        return [
            [first] if (integer(first) or 0) > 0 else [first, *others]
            for first, *others in zip(*shapes, strict=False)
        ]

    def _prove_reshapes(self) -> None:
        for value in self._reshaped:
            expected, target = self._sizes.assumed[value], self._target(value)
            _require(len(target) == len(expected))
            proved = [
                any(self._sizes.are_equal(size, each) for each in sizes)
                for size, sizes in zip(expected, target, strict=True)
            ]
            _require(proved.count(False) <= 1)  # The number of elements decides the last.

    def _check_inputs_can_agree(self, scope: Scope) -> None:
        """Their sizes were taken to be equal, which must not fix one that the caller picks."""
        images, queries = map(self._sizes.simplest, (N, Q))
        _require(images != queries or images.is_Integer)
        for value in scope.copy.graph.inputs:
            sizes = self._sizes.annotated(value) or []
            is_batch_of_queries = sizes and self._sizes.are_equal(sizes[0], Q)
            _require(queries.is_Integer or not is_batch_of_queries)
            for size in sizes[:2] if value in self._sizes.assumed else sizes:
                _require(isinstance(size, int) or not self._sizes.simplest(size).is_Integer)

    def _sides(self, level: ir.Value) -> list[int | None]:
        """A map's height and width, or None for one that its Reshape gets at run time."""
        target = self._target(level)
        # GridSample requires the first axis to be the grid's.
        _require(len(target) == 4 and any(self._sizes.are_equal(C, each) for each in target[1]))
        known = [[integer(self._sizes.simplest(each)) for each in sizes] for sizes in target[2:]]
        sides = [max((each for each in sizes if each is not None), default=None) for sizes in known]
        _require(all(side is None or side > 0 for side in sides))
        return sides

    def replacement(self, scope: Scope) -> Replacement:
        tail = self._take(self._root.outputs[0], "weighted sum", "weighted sum, commuted")
        _require(constant(tail["axes"]) in ([3], [-1]))
        samples, points = self._samples(tail["samples"])
        levels = [self._sample(each) for each in samples]
        locations, axes = self._locations([level["grid"] for level in levels], points)
        value, end = self._value([level["source"] for level in levels])
        weights = self._input(tail["weights"], N, Q, HEADS, *axes)
        order = _attribute(tail["by_head"].producer(), "perm") or ()
        _require(list(order) == [0, 2, 1, *range(3, 3 + len(axes))])
        _require(self._sizes.equate(K, sum(points)))
        for each, count in zip(samples, points, strict=True):
            self._expect(each, B, C, Q, count)
        self._expect(tail["by_head"], N, HEADS, Q, *axes)
        self._expect(tail["factors"], B, 1, Q, K)
        self._expect(tail["product"], B, C, Q, K)
        self._expect(tail["sums"], B, C, Q)
        self._expect(tail["merged"], N, HEADS * C, Q)
        self._prove_reshapes()
        _require(all(node.graph is self._root.graph for node in self._inner))
        self._check_inputs_can_agree(scope)

        new = Replacement("deformable attention", scope, self._root, self._inner)
        new.companions = widen_broadcasts(scope, locations)
        _require(value.dtype == ir.DataType.FLOAT)
        # The TorchScript exporter makes float64 of a constant linspace, and of all that follows.
        if locations.dtype == ir.DataType.DOUBLE:
            locations = new.add("Cast", locations, to=ir.DataType.FLOAT)
        else:
            _require(locations.dtype == ir.DataType.FLOAT)
        if end is not None and not self._reaches_the_end(end):
            value = new.add("Slice", value, new.integers([0]), end, new.integers([1]))
        inputs = [value, self._shapes(new, [level["map"] for level in levels]), locations, weights]
        attributes = {}
        if len(axes) == 1:
            counts = [integer(self._sizes.simplest(count)) for count in points]
            _require(None not in counts)
            inputs.append(new.integers(counts))
            attributes["inputs"] = "value, shapes, locations, weights, points"
        op_type = "DeformableAttentionFloat" if new.is_in_function else "DeformableAttention"
        new.finish(op_type, ir.DataType.FLOAT, *inputs, **attributes)
        if not new.is_in_function:
            shape = [integer(self._sizes.simplest(size)) for size in (N, Q, HEADS * C)]
            new.declared = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
        return new

    def _reaches_the_end(self, end: ir.Value) -> bool:
        (last,) = self._sizes.elements(end) or [None]
        pixels = integer(self._sizes.simplest(S))
        if last is None or integer(last) is None:
            return last is not None and self._sizes.are_equal(last, S)
        return bool(last >= (2**31 - 1 if pixels is None else pixels))

    def _shapes(self, new: Replacement, maps: list[ir.Value]) -> str:
        sides = [self._sides(each) for each in maps]
        if all(None not in each for each in sides):
            return new.integers(sides)
        targets = [each.producer().inputs[1] for each in maps]
        # A -1 or a 0 that only the annotation resolves is not the side.
        for target in targets:
            known = map(integer, (self._sizes.elements(target) or [])[2:])
            _require(all(side is None or side > 0 for side in known))
        columns = new.integers([[4 * level + 2, 4 * level + 3] for level in range(len(maps))])
        return new.add("Gather", new.add("Concat", *targets, axis=0), columns)


def replace_attention(scope: Scope) -> list[Replacement]:
    patterns = {name: Pattern(function) for name, function in _PATTERNS.items()}

    def match(name: str, node: ir.Node) -> Any:
        return patterns[name].match(scope.copy, node.graph, node, check_nodes_are_removable=False)

    found = []
    for node in scope.copy.graph.all_nodes():
        if node.op_type == "Transpose":
            try:
                found.append(_Subgraph(node, match).replacement(scope))
            except _MismatchError:
                continue
    return found

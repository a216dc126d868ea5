"""An entry of the catalogue, and the decorators that declare one."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence

import numpy as np

from cases.call import Args, Call, arrays_in, assert_close, assert_equal, fetched, name_of
from cases.draw import Draw, Inputs
from foveal import _core

OPERATORS = {operator.name: operator for operator in _core.operators()}
FORWARD_OF = {operator.adjoint: name for name, operator in OPERATORS.items() if operator.adjoint}
CASES = {}


@dataclasses.dataclass
class Case:
    function: Callable
    #: `make(draw)` gives random `Args`. A backward has `make(draw, forward, y)`, with the arguments
    #: and result of a forward call, and gives only what it does not share with that call.
    make: Callable
    #: The results are sums of products of these arguments, so rounding errors grow with them.
    factors: Sequence[str] = ()
    #: Where terms are also subtracted, `magnitudes(call)` takes the place of `call.magnitudes`.
    magnitudes: Callable | None = None
    #: `out` is the "first" array of the result, "all" of them, or "all contiguous".
    out: str = "first"
    #: False lets the random non-finite values through to the kernels.
    check_values: bool = True
    examples: list = dataclasses.field(default_factory=list)
    limits: list = dataclasses.field(default_factory=list)

    @property
    def takes_out(self):
        return "out" in inspect.signature(self.function).parameters

    def draw(self, draw):
        if forward := FORWARD_OF.get(name_of(self.function)):
            return self.draw_backward(draw, CASES[forward].draw(draw))
        return Call.bind(self.function, self.make(draw), self.check_values)

    def draw_backward(self, draw, forward):
        y, parameters = forward(), inspect.signature(self.function).parameters
        shared = {name: value for name, value in forward.arguments.items() if name in parameters}
        grad = draw.features(*arrays_in(y)[0].shape)
        own = self.make(draw, forward.arguments, y).keywords
        return Call(self.function, {"grad": grad} | shared | own, self.check_values)

    def fixed_calls(self, dtype):
        return [Call.bind(self.function, make(Inputs(dtype))) for make in self.examples]

    def sample(self, dtype=np.float32):
        """An example, or else the first seeded call with no empty array or result."""
        drawn = (self.draw(Draw(seed, dtypes=[dtype])) for seed in range(100))
        calls = self.fixed_calls(dtype) or drawn
        return next(c for c in calls if all(x.size for x in fetched([*c.arrays().values(), c()])))

    def all_limits(self):
        """The declared limits, and each array argument with 2^40 rows."""
        call, error = self.sample(), f"Error {name_of(self.function)}: "
        return self.limits + [(call.with_rows(name, 2**40), error) for name in call.arrays()]

    def out_like(self, result, new):
        """An `out` argument for a call that gave `result`, made of `new(array)` for each array."""
        if self.out == "first":
            return new(arrays_in(result)[0])
        return tuple(None if part is None else new(arrays_in(part)[0]) for part in result)

    def assert_matches(self, call, got, expected):
        """Compares two backends' results as closely as the operator's description promises."""
        got, expected = fetched(got), fetched(expected)
        if OPERATORS[name_of(self.function)].is_exact:
            for result, wanted in zip(got, expected, strict=True):
                assert_equal(result, wanted)
        else:
            sizes = call.magnitudes(self.factors) if self.factors else [None] * len(got)
            sizes = self.magnitudes(call) if self.magnitudes else sizes
            for result, wanted, magnitude in zip(got, expected, sizes, strict=True):
                assert_close(result, wanted, magnitude)


def case(function, **traits):
    """Makes the decorated function the `Case.make` of an operator."""

    def register(make):
        assert name_of(function) not in CASES
        return CASES.setdefault(name_of(function), Case(function, make, **traits))

    return register


def example(make):
    """Optional: adds a fixed call, `make(Inputs)`, which the devices must match more closely."""

    def add(entry):
        entry.examples.append(make)
        return entry

    return add


def limit(message, *arguments, **keywords):
    """Optional: adds a call past a limit of docs/limits.md, and a part of its error message."""

    def add(entry):
        entry.limits.append((Call.bind(entry.function, Args(*arguments, **keywords)), message))
        return entry

    return add

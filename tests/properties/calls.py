"""What a random call is, and how two results are compared."""

import dataclasses
from collections.abc import Callable

import ml_dtypes
import numpy as np

import foveal as fv
from properties.draw import cast

# docs/operators.md states these.
TOLERANCES = {
    np.float64: 1e-12,
    np.float32: 1e-5,
    np.float16: 2**-10,
    ml_dtypes.bfloat16: 2**-7,
}


@dataclasses.dataclass
class Call:
    """`function(*operands, backend=)`, whose other arguments are fixed."""

    function: Callable
    operands: tuple = ()
    # "exact", "rounded", or "sum" for a sum of terms that are products of the operands.
    kind: str = "rounded"
    takes_out: bool = True

    def __call__(self, **keywords):
        return arrays_in(self.function(*self.operands, **keywords))

    def magnitudes(self):
        """The size of each sum's terms, on which its rounding error depends."""
        operands = [cast(operand, sum_type(operand.dtype)) for operand in self.operands]
        operands = [np.where(np.isfinite(operand), abs(operand), 0) for operand in operands]
        return arrays_in(self.function(*operands, backend="reference"))


@dataclasses.dataclass
class Differentiable:
    """`forward(*inputs)`, and `backward(grad)`, which gives a gradient for each input."""

    inputs: tuple
    forward: Callable
    backward: Callable
    kind: str = "sum"
    takes_out: bool = True

    def forward_call(self):
        return Call(self.forward, self.inputs, self.kind, self.takes_out)

    def backward_call(self, draw):
        grad = draw.features(*self.forward_call()()[0].shape)
        return Call(self.backward, (grad,), "sum", takes_out=len(self.inputs) == 1)


def sum_type(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def arrays_in(result):
    """Every array of a result, the values first."""
    if isinstance(result, fv.Ragged):
        result = (result.values, result.offsets)
    elif isinstance(result, fv.sparse.Tensor):
        result = (result.values, result.coords, np.array(result.shape))
    elif isinstance(result, fv.sparse.Rulebook):
        result = (result.pairs, result.counts, result.output_coords, np.array(result.output_shape))
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_in(part)]
    return [] if result is None else [np.asarray(result)]


def assert_equal(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype.type in TOLERANCES:
        got, expected = cast(got, np.float64), cast(expected, np.float64)
    np.testing.assert_array_equal(got, expected)


def assert_close(got, expected, magnitude=None):
    """NaN matches only NaN, and an infinity itself."""
    if got.dtype.type not in TOLERANCES:
        return assert_equal(got, expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    dtype, got, expected = got.dtype, cast(got, np.float64), cast(expected, np.float64)
    allowed = TOLERANCES[dtype.type] * np.maximum(1, abs(expected))
    if magnitude is not None:
        allowed = np.maximum(allowed, TOLERANCES[sum_type(dtype)] * cast(magnitude, np.float64))
    with np.errstate(invalid="ignore"):
        close = np.isfinite(expected) & (abs(got - expected) <= allowed)
    np.testing.assert_array_equal(np.where(close, expected, got), expected)
    return None

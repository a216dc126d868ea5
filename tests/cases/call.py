"""A call of an operator as data, and how two results are compared."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable

import numpy as np

import foveal as fv

# docs/operators.md states these.
TOLERANCES = {"float32": 1e-5, "float64": 1e-12, "float16": 2**-10, "bfloat16": 2**-7}


class Args:
    def __init__(self, *positional, **keywords):
        self.positional, self.keywords = positional, keywords


@dataclasses.dataclass
class Call:
    """An argument may itself be a Call, such as a rulebook's, which runs on the same backend."""

    function: Callable
    arguments: dict
    check_values: bool = True

    @classmethod
    def bind(cls, function, args, check_values=True):
        bound = inspect.signature(function).bind(*args.positional, **args.keywords)
        return cls(function, bound.arguments, check_values)

    def __call__(self, backend=None, **changes):
        arguments = {
            name: value(backend) if isinstance(value, Call) else value
            for name, value in (self.arguments | changes).items()
        }
        with contextlib.nullcontext() if self.check_values else fv.context(check_values=False):
            return self.function(**arguments, backend=backend)

    def map(self, convert):
        """The same call with `convert(array)` for each of its NumPy arrays."""
        arguments = {name: map_arrays(convert, value) for name, value in self.arguments.items()}
        return dataclasses.replace(self, arguments=arguments)

    def to(self, device):
        return self.map(lambda array: fv.to(array, device))

    def arrays(self):
        """The arguments that are plain arrays."""
        return {name: x for name, x in self.arguments.items() if isinstance(x, np.ndarray)}

    def with_rows(self, name, rows):
        """The same call with an array's first row broadcast to so many rows."""
        x = self.arguments[name]
        changed = {name: np.broadcast_to(x[:1], (rows, *x.shape[1:]))}
        return dataclasses.replace(self, arguments=self.arguments | changed)

    def magnitudes(self, factors):
        """For each element of the results, the sum of the absolute values of its terms."""
        wide = self.map(lambda x: x if x.dtype.kind in "iu" else cast(x, sum_type(x.dtype)))
        sizes = {name: map_arrays(finite_abs, wide.arguments.get(name)) for name in factors}
        return fetched(wide(**sizes, backend="reference"))


def name_of(function):
    """Such as "sparse.conv"."""
    return f"{function.__module__}.{function.__name__}".partition(".")[2]


def map_arrays(convert, value):
    if isinstance(value, fv.Ragged):
        return fv.Ragged(convert(value.values), value.offsets)
    if isinstance(value, fv.sparse.Tensor):
        return fv.sparse.Tensor(convert(value.coords), convert(value.values), value.shape)
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(convert, item) for item in value)
    if isinstance(value, Call):
        return value.map(convert)
    return convert(value) if isinstance(value, np.ndarray) else value


def parts_of(result):
    """Every array and number of a result, the values first."""
    if isinstance(result, fv.Ragged):
        result = (result.values, *result.offsets)
    elif isinstance(result, fv.Masks):
        result = result.__reduce__()[1]
    elif isinstance(result, fv.sparse.Tensor):
        result = (result.values, result.coords, result.shape)
    elif isinstance(result, fv.sparse.Rulebook):
        result = (result.pairs, result.counts, result.output_coords, result.output_shape)
    elif isinstance(result, fv.sparse.PackedWeight):
        result = result.__reduce__()[1]
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in parts_of(part)]
    return [] if result is None else [result]


def arrays_in(result):
    return [part for part in parts_of(result) if not np.isscalar(part)]


def fetched(result):
    """`parts_of(result)` as NumPy arrays."""
    return [np.array(x) if np.isscalar(x) else fv.to(x, "cpu") for x in parts_of(result)]


def bits_of(result):
    return tuple((array.shape, array.tobytes()) for array in fetched(result))


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def finite_abs(array):
    return np.where(np.isfinite(array), abs(array), 0)


def sum_type(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def assert_equal(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype.name in TOLERANCES:
        got, expected = cast(got, np.float64), cast(expected, np.float64)
    np.testing.assert_array_equal(got, expected)


def assert_close(got, expected, magnitude=None):
    """NaN matches only NaN, and an infinity only itself."""
    if got.dtype.name not in TOLERANCES:
        return assert_equal(got, expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    dtype, got, expected = got.dtype, cast(got, np.float64), cast(expected, np.float64)
    allowed = TOLERANCES[dtype.name] * np.maximum(1, abs(expected))
    if magnitude is not None:
        of_terms = TOLERANCES[sum_type(dtype).name] * cast(magnitude, np.float64)
        allowed = np.maximum(allowed, of_terms)
    with np.errstate(invalid="ignore"):
        close = np.isfinite(expected) & (abs(got - expected) <= allowed)
    return np.testing.assert_array_equal(np.where(close, expected, got), expected)


def assert_same_dot_product(left, right):
    """Each side is a list of pairs of arrays, and stands for the sum of their dot products."""
    terms = [
        np.concatenate([(cast(a, np.float64) * cast(b, np.float64)).ravel() for a, b in side])
        for side in (left, right)
    ]
    # Rounding errors add up like the root of a sum of squares, so one wrong term shows.
    allowed = TOLERANCES[left[0][0].dtype.name] * max(1, *map(np.linalg.norm, terms))
    assert abs(terms[0].sum() - terms[1].sum()) <= allowed

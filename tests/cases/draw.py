"""Sources of arguments: `Draw` for random calls, and `Inputs` for fixed examples."""

import contextlib

import numpy as np

import foveal as fv
from cases.call import cast

FLOATS = [np.float32, np.float64, np.float16]
with contextlib.suppress(ImportError):
    import ml_dtypes

    FLOATS.append(ml_dtypes.bfloat16)
BOX_FORMATS = ["xyxy", "xywh", "cxcywh"]
NOT_FINITE = [np.nan, np.inf, -np.inf]
TINY = [0.0, -0.0, 1e-7, 1e-40, -1e-40, 5e-324]  # Each float type has a denormal among them.
SPECIALS = [*NOT_FINITE, *TINY, 1e30, -1e30]
LAYOUTS = ["contiguous", "channels last", "permuted", "reversed", "padded", "strided", "misaligned"]


def vast(*shape, dtype=np.float32):
    """Zeros that take no memory."""
    return np.broadcast_to(dtype(0), shape)


class Draw:
    """Chooses shapes, types and options, and fills arrays from a NumPy generator.

    Args:
        source: A seed, or Hypothesis's `st.data()`, which can shrink a failing call.
        large: Makes enough work for several threads.
        linear: Keeps features finite, and to options under which a backward is the adjoint.
    """

    def __init__(self, source, *, large=False, linear=False, dtypes=FLOATS):
        self.large, self.linear = large, linear
        self._data = None if isinstance(source, int) else source
        self.rng = np.random.default_rng(source if self._data is None else self._choose(0, 2**32))
        self.dtype = self.one_of(*dtypes)

    def _choose(self, low, high):
        from hypothesis import strategies

        return self._data.draw(strategies.integers(low, high))

    def one_of(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self):
        return self.one_of(False, True)

    def integer(self, low, high):
        # There are few large calls, and Hypothesis would spend them on the simplest arguments.
        if self.large or self._data is None:
            return int(self.rng.integers(low, high + 1))
        return self._choose(low, high)

    def several(self, count, *choices):
        return tuple(self.one_of(*choices) for _ in range(count))

    def size(self, small, large):
        return self.one_of(*(large if self.large else small))

    def channels(self):
        """Around the widths of SIMD vectors, and of blocks of them."""
        return self.size([1, 2, 3, 4, 7, 8, 15, 16, 17, 32, 33, 64, 70, 0], [3, 17, 32, 64, 70])

    def map_shape(self):
        sides = (self.size([1, 2, 5, 16, 17, 35], [40, 67]) for _ in range(2))
        return (self.integer(1, 3), self.channels(), *sides)

    def ragged(self, values, items=None):
        items = items or self.integer(1, 4)
        inner = np.sort(self.rng.integers(0, len(values) + 1, items - 1))
        return fv.Ragged(values, self.indices([0, *inner, len(values)]))

    def indices(self, values):
        return self.laid_out(cast(values, self.one_of(np.int32, np.int64)))

    def with_specials(self, values, specials=SPECIALS):
        """With none, a few or many of the values replaced by special ones."""
        count = min(self.one_of(0, 1, 5, values.size // 8), values.size)
        values = np.array(values, np.float64)
        chosen = self.rng.choice(specials, count)
        values.flat[self.rng.integers(0, max(values.size, 1), count)] = chosen
        return values

    def features(self, *shape, specials=SPECIALS):
        values = self.rng.standard_normal(shape)
        if self.flag():
            values = values.round()  # Ties and zeros.
        return self.array(values if self.linear else self.with_specials(values, specials))

    def boxes(self, count, extent):
        """float64 corners around [0, extent]: small and large, inverted, or on half pixels."""
        start = self.rng.uniform(-0.2, 1.1, (count, 2)) * extent
        low, high = self.one_of((0.05, 0.5), (0.01, 0.05), (0.001, 3))
        sides = np.exp(self.rng.uniform(np.log(low), np.log(high), (count, 2))) * extent
        sides *= self.rng.choice([1, 0, -1], (count, 2), p=[0.92, 0.04, 0.04])
        corners = np.hstack([start, start + sides])
        return (corners * 2).round() / 2 if self.flag() else corners

    def rotated_boxes(self, count, extent, columns):
        """The same, with any angle, and with 7 columns also at any height."""
        corners, heights = self.boxes(count, extent), self.boxes(count, extent / 8)[:, ::2]
        low, high = (
            np.c_[corners[:, i : i + 2], heights[:, i // 2]][:, : columns // 2] for i in (0, 2)
        )
        angles = self.rng.uniform(-4, 4, count) * self.one_of(1, 1, 0, 1e4)
        angles = angles.round() * np.pi / 4 if self.flag() else angles
        return np.c_[(low + high) / 2, high - low, angles]

    def array(self, values, dtype=None):
        return self.laid_out(cast(values, dtype or self.dtype))

    def laid_out(self, array):
        """The same values with random strides, in memory that is otherwise NaN or -1."""
        layout, shape = self.one_of("contiguous", *LAYOUTS), np.array(array.shape, int)
        order = np.arange(array.ndim)
        if layout == "channels last" and array.ndim > 2:
            order = np.array([0, *order[2:], 1])
        elif layout == "permuted":
            order = self.rng.permutation(order)
        steps = np.ones_like(shape)
        if layout == "reversed":
            steps = self.rng.choice([1, -1], array.ndim)
        elif layout == "strided":
            steps[-1:] = 2
        allocated = shape * abs(steps) + (layout == "padded")
        shift = int(layout == "misaligned")
        memory = np.full(allocated.prod() * array.itemsize + shift, 0xFF, np.uint8)[shift:]
        view = memory.view(array.dtype).reshape(allocated[order]).transpose(np.argsort(order))
        view = view[(*(slice(None, None, step) for step in steps), ...)]
        view = view[(*map(slice, shape), ...)]
        view[...] = array
        return view


class Inputs:
    """Makes the same finite, contiguous arrays each time, and passes each through `put`."""

    def __init__(self, dtype=np.float32, put=np.asarray):
        self.dtype, self.put = dtype, put
        self._rng = np.random.default_rng(0)

    def floats(self, *shape, low=-1.0, high=1.0):
        return self.put(self._rng.uniform(low, high, shape).astype(self.dtype))

    def boxes(self, count, side=24.0):
        corners = self._rng.uniform(-2, side, (count, 2))
        sizes = self._rng.uniform(1, side / 3, (count, 2))
        return self.put(np.hstack([corners, corners + sizes]).astype(self.dtype))

    def rotated_boxes(self, count, columns, side=24.0):
        fields = self._rng.uniform(1, side / 3, (count, columns))
        fields[:, :2] *= 3
        return self.put(fields.astype(self.dtype))

    def ragged(self, *lengths, side=24.0):
        return fv.Ragged.from_lengths(self.boxes(sum(lengths), side), lengths)

    def image(self, height, width):
        return self.put(self._rng.integers(256, size=(height, width, 3), dtype=np.uint8))

    def sites(self, channels=20):
        shape = (2, 6, 9, 11)
        cells = self._rng.permutation(np.prod(shape))[:300]
        coords = np.stack(np.unravel_index(cells, shape), axis=1).astype(np.int32)
        return fv.sparse.Tensor(self.put(coords), self.floats(300, channels), shape)

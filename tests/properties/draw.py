"""Random arguments. Hypothesis picks shapes, types and options, and NumPy fills the arrays."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
NOT_FINITE = [np.nan, np.inf, -np.inf]
TINY = [0.0, -0.0, 1e-7, 1e-40, -1e-40, 5e-324]  # Each float type has a denormal among them.
ODD = [*NOT_FINITE, *TINY, 1e30, -1e30]
PLACEMENTS = ["dense", "channels last", "permuted", "reversed", "padded", "strided", "misaligned"]


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


class Draw:
    """With `large`, there is enough work for several threads. With `finite`, features are plain."""

    def __init__(self, data, *, large=False, finite=False, dtypes=FLOATS):
        self._data, self.large, self._finite = data, large, finite
        self.rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
        self.dtype = self.one_of(*dtypes)

    def one_of(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self):
        return self.one_of(False, True)

    def integer(self, least, most):
        # There are few large calls, and Hypothesis would spend them on the simplest arguments.
        if self.large:
            return int(self.rng.integers(least, most + 1))
        return self._data.draw(st.integers(least, most))

    def several(self, count, *choices):
        return tuple(self.one_of(*choices) for _ in range(count))

    def size(self, small, large):
        return self.one_of(*(large if self.large else small))

    def channels(self):
        """Around the widths of vectors and of blocks of them."""
        return self.size([1, 2, 3, 4, 7, 8, 15, 16, 17, 32, 33, 64, 70, 0], [3, 17, 32, 64, 70])

    def offsets(self, items, rows):
        inner = np.sort(self.rng.integers(0, rows + 1, items - 1))
        return self.indices(np.concatenate([[0], inner, [rows]]))

    def indices(self, values):
        return self.placed(cast(values, self.one_of(np.int32, np.int64)))

    def sprinkled(self, values, odd=ODD):
        """With none, a few or many of the values replaced by odd ones."""
        count = min(self.one_of(0, 1, 5, values.size // 8), values.size)
        values = np.array(values, np.float64)
        values.flat[self.rng.integers(0, max(values.size, 1), count)] = self.rng.choice(odd, count)
        return values

    def features(self, *shape, odd=ODD):
        values = self.rng.standard_normal(shape)
        if self.flag():
            values = values.round()  # Ties and zeros.
        return self.array(values if self._finite else self.sprinkled(values, odd))

    def boxes(self, count, extent):
        """float64 corners around [0, extent]: small and large, inverted, or on half pixels."""
        start = self.rng.uniform(-0.2, 1.1, (count, 2)) * extent
        least, most = self.one_of((0.05, 0.5), (0.01, 0.05), (0.001, 3))
        sides = np.exp(self.rng.uniform(np.log(least), np.log(most), (count, 2))) * extent
        sides *= self.rng.choice([1, 0, -1], (count, 2), p=[0.92, 0.04, 0.04])
        corners = np.hstack([start, start + sides])
        return (corners * 2).round() / 2 if self.flag() else corners

    def array(self, values, dtype=None):
        return self.placed(cast(values, dtype or self.dtype))

    def placed(self, array):
        """The same values, somewhere in memory that is otherwise NaN or -1."""
        placement, shape = self.one_of("dense", *PLACEMENTS), np.array(array.shape, int)
        order = np.arange(array.ndim)
        if placement == "channels last" and array.ndim > 2:
            order = np.array([0, *order[2:], 1])
        elif placement == "permuted":
            order = self.rng.permutation(order)
        steps = np.ones_like(shape)
        if placement == "reversed":
            steps = self.rng.choice([1, -1], array.ndim)
        elif placement == "strided":
            steps[-1:] = 2
        room = shape * abs(steps) + (placement == "padded")
        shift = int(placement == "misaligned")
        memory = np.full(room.prod() * array.itemsize + shift, 0xFF, np.uint8)[shift:]
        view = memory.view(array.dtype).reshape(room[order]).transpose(np.argsort(order))
        view = view[(*(slice(None, None, step) for step in steps), ...)]
        view = view[(*map(slice, shape), ...)]
        view[...] = array
        return view

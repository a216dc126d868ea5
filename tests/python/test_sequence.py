import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import foveal as fv


@pytest.mark.parametrize(
    ("padding", "sides"), [(1, (1, 1, 1, 1)), ((2, 1), (2, 1, 2, 1)), ((0, 1, 2, 3), (0, 1, 2, 3))]
)
def test_im2sequence_is_a_sliding_window(padding, sides, backend):
    x = np.arange(2 * 3 * 5 * 6, dtype=np.int16).reshape(2, 3, 5, 6)
    padded = np.pad(x, [(0, 0), (0, 0), sides[::2], sides[1::2]])
    expected = sliding_window_view(padded, (2, 3), (2, 3))[:, :, ::2].transpose(0, 2, 3, 1, 4, 5)
    sequences = fv.im2sequence(x, (2, 3), stride=(2, 1), padding=padding, backend=backend)
    assert np.array_equal(list(sequences), expected.reshape(2, -1, 18))


def test_im2sequence_backward_takes_the_batch_or_its_values(backend):
    options = {"sizes": [[3, 2]], "backend": backend}
    out = np.empty((2, 8), np.float32)
    sequences = fv.im2sequence(np.ones((1, 2, 4, 4), np.float32), 2, out=out, **options)
    assert sequences.values is out
    counts = [[1, 1, 0, 0], [2, 2, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    for grad in (sequences, out):
        dx = fv.im2sequence_backward(grad, (1, 2, 4, 4), 2, channels_last=True, **options)
        assert dx.transpose(0, 2, 3, 1).flags.c_contiguous
        assert dx.tolist() == [[counts, counts]]

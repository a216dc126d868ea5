"""How arrays and arguments cross into the extension, and back."""

import gc
import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import foveal as fv

BOXES = np.array([[-3, 10, 400, 260], [1, 2, 3, 4]], np.float32)
CLIPPED = [[0, 10, 127, 63], [1, 2, 3, 4]]
SIZE = (64, 128)


class OnlyDlpack:
    """Speaks DLPack as it was before version 1.0, and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OwnKind(OnlyDlpack):
    def __array_namespace__(self):
        return OwnKind

    @staticmethod
    def from_dlpack(exported):
        return OwnKind(np.from_dlpack(exported))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_result_has_the_inputs_type(dtype, backend):
    clipped = fv.box_clip(BOXES.astype(dtype), SIZE, backend=backend)
    assert clipped.dtype == dtype
    assert clipped.astype(float).tolist() == CLIPPED


def unaligned(array):
    return np.ndarray(array.shape, array.dtype, bytearray(1) + array.tobytes(), offset=1)


def record_field(array):
    records = np.zeros(len(array), [("flag", np.uint8), ("box", np.float32, 4)])
    records["box"] = array
    return records["box"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
        lambda array: array.astype(">f4"),
        lambda array: array.tolist(),
        unaligned,
        record_field,
        read_only,
        memoryview,
        OnlyDlpack,
    ],
)
def test_any_kind_of_array_is_accepted(convert, backend):
    assert fv.box_clip(convert(BOXES), SIZE, backend=backend).tolist() == CLIPPED


def test_result_is_the_kind_that_went_in():
    clipped = fv.box_clip(OwnKind(BOXES), SIZE)
    gc.collect()
    assert isinstance(clipped, OwnKind)
    assert clipped.array.tolist() == CLIPPED


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack])
def test_inputs_and_outputs_are_not_copied(wrap):
    memory = np.full((100_000, 8), 999, np.float32)
    boxes = wrap(memory[:, ::2])
    tracemalloc.start()
    assert fv.box_clip(boxes, SIZE, out=boxes) is boxes
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000
    assert memory[-1].tolist() == [127, 999, 63, 999] * 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"boxes": "0,0,1,1"}, TypeError, "box_clip: boxes: expected floats or integers"),
        ({"boxes": None}, TypeError, "box_clip: boxes: expected a NumPy or DLPack array"),
        ({"boxes": BOXES.astype(complex)}, TypeError, "boxes: .* got complex128"),
        ({"boxes": BOXES.astype(bool)}, TypeError, "boxes: .* got bool"),
        ({"boxes": [[1.0, 2], [3]]}, ValueError, "box_clip: boxes: "),
        ({"boxes": np.zeros([1] * 8 + [4])}, ValueError, "boxes: .* at most 8 axes"),
        ({"inclusive": "no"}, TypeError, "inclusive must be True or False, got 'no'"),
        ({"backend": 1}, TypeError, "backend must be a string"),
        ({"backend": "\udc80"}, ValueError, "backend must be one of .*udc80"),
        ({"backend": "gpu"}, ValueError, "backend must be one of .* got 'gpu'"),
        ({"out": read_only(BOXES)}, ValueError, "out: expected a writable array"),
        ({"out": BOXES.astype(">f4")}, ValueError, "out: expected native byte order"),
        ({"out": BOXES.tolist()}, TypeError, "out: expected a NumPy or DLPack array"),
        ({"out": BOXES.astype(float)}, TypeError, "out must be float32, got float64"),
        ({"out": BOXES[:1].copy()}, ValueError, r"out must have shape \[2, 4\], got \[1, 4\]"),
    ],
)
def test_refusal_names_the_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        fv.box_clip(**{"boxes": BOXES, "im_info": SIZE, **arguments})


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [
        (2.5, TypeError, "output_size must be an integer, got 2.5"),
        ((1, 2, 3), ValueError, "output_size must be 1 or 2 integers"),
        (1 << 70, ValueError, "output_size must be a 64-bit integer"),
        (0, ValueError, "output_size must be at least 1"),
        (1 << 22, MemoryError, "roi_align: cannot allocate .* for the result"),
    ],
)
def test_bad_size(size, error, message):
    with pytest.raises(error, match=message):
        fv.roi_align(np.zeros((1, 1, 4, 4), np.float32), [BOXES], size)


def busy_call():
    x = np.random.default_rng(0).random((1, 32, 60, 60), np.float32)
    return fv.roi_align(x, [np.tile(np.float32([3, 3, 50, 50]), (100, 1))], 7).tobytes()


def test_the_gil_is_released():
    """This thread sees the output half written, which it could not if the call held the GIL."""
    x = np.ones((1, 4, 300, 300), np.float32)

    def is_seen_halfway():
        out = np.zeros((298 * 298, 36), np.float32)
        call = threading.Thread(target=lambda: fv.im2sequence(x, 3, out=out, backend="reference"))
        call.start()
        seen = False
        while call.is_alive():
            seen |= bool(out[0, 0] == 1 and out[-1, -1] == 0)
        return seen

    assert any(is_seen_halfway() for _ in range(20))


def test_many_threads_and_a_forked_child_get_the_same_bits():
    expected = busy_call()
    with ThreadPoolExecutor(4) as pool:
        assert {job.result() for job in [pool.submit(busy_call) for _ in range(8)]} == {expected}
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(busy_call()))
    child.start()
    assert ours.poll(120)
    assert ours.recv() == expected
    child.join()

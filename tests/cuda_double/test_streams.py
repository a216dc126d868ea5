"""Arrays that pass between streams, graphs and libraries.

The double runs only the work that the host waits for, so a missing dependency reads memory that
nothing has written.
"""

import gc
import sys
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import cuda_double
import foveal as fv
from cuda_double import Graph, Stream, counted
from cuda_double.exchange import Exporter, address_of

TO_DEVICE, TO_HOST = 1, 2
BOXES = np.float32([[1, 2, 30, 40], [5, 6, 7, 80]])


def clipped(boxes, limit, stream, **options):
    with fv.context(stream=stream.handle):
        return fv.box_clip(boxes, [limit, limit], inclusive=False, **options)


def assert_holds(array, limit, stream):
    with fv.context(stream=stream.handle):
        np.testing.assert_array_equal(fv.to(array, "cpu"), BOXES.clip(0, limit))


@pytest.fixture
def boxes():
    return fv.to(BOXES, "cuda")


class ForeignArray:
    """An array of a library that, like JAX, works on a stream of its own."""

    stream = None

    def __init__(self, exporter):
        self.exporter = exporter

    def __array_namespace__(self):
        return sys.modules[__name__]

    def __dlpack_device__(self):
        return self.exporter.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.exporter.__dlpack__(**options)


def from_dlpack(exporter):
    exporter.__dlpack__(stream=ForeignArray.stream.handle)
    return ForeignArray(exporter)


def read_on(stream, array):
    """Copies an array as another library would: on its stream, without telling foveal."""
    values = np.empty(array.shape, array.dtype)
    source = address_of(array)
    cuda_double.call(
        "cudaMemcpyAsync", values.ctypes.data, source, values.nbytes, TO_HOST, stream.handle
    )
    stream.synchronize()
    return values


def test_another_stream_waits_for_a_result_and_the_host_does_not(boxes):
    producer, consumer = Stream(), Stream()
    with counted() as calls:
        result = clipped(clipped(boxes, 20, producer)[:], 30, consumer)
    assert not calls.waits
    assert_holds(result, 20, consumer)


def test_another_stream_waits_for_out(boxes):
    producer, consumer = Stream(), Stream()
    clipped(boxes, 20, producer, out=boxes)
    assert_holds(boxes, 20, consumer)


def test_a_result_outlives_its_stream(boxes):
    producer = Stream()
    result = clipped(boxes, 20, producer)
    producer.destroy()
    successor = Stream()
    assert successor.handle == producer.handle
    assert_holds(result, 20, successor)


def test_a_new_stream_does_not_inherit_the_memory_of_one_with_its_handle(boxes):
    old = Stream()
    address = address_of(clipped(boxes, 20, old))  # Freed, with its write still queued.
    old.destroy()
    new = Stream()
    assert new.handle == old.handle
    assert address_of(clipped(boxes, 30, new)) != address


def test_a_result_is_ready_on_the_stream_of_the_library_that_gets_it(boxes):
    ForeignArray.stream = Stream()
    with counted() as calls:
        result = fv.box_clip(ForeignArray(boxes), [20, 20], inclusive=False)
    assert not calls.waits
    np.testing.assert_array_equal(read_on(ForeignArray.stream, result.exporter), BOXES.clip(0, 20))


def test_such_a_librarys_input_is_kept_until_it_has_been_read(boxes):
    ForeignArray.stream = Stream()
    array = ForeignArray(Exporter(address_of(boxes), BOXES.shape, BOXES.dtype))
    is_alive = weakref.ref(array.exporter)
    fv.box_clip(array, [20, 20])
    del array
    gc.collect()
    assert is_alive() is not None
    fv.synchronize()
    assert is_alive() is None


@pytest.mark.parametrize("is_same_stream", [False, True])
def test_a_graph_waits_for_an_array_that_is_first_used_in_its_capture(boxes, is_same_stream):
    producer, graph, replayer = Stream(), Graph(), Stream()
    captured = producer if is_same_stream else Stream()
    pending = clipped(boxes, 20, producer)
    with counted() as calls, graph.capture(captured):
        result = clipped(pending, 30, captured)
    assert not calls.waits
    graph.replay(replayer)
    assert_holds(result, 20, replayer)
    graph.destroy()


def test_a_capture_forks_to_the_stream_that_uses_its_result(boxes):
    origin, branch, graph = Stream(), Stream(), Graph()
    with graph.capture(origin):
        result = clipped(clipped(clipped(boxes, 40, origin), 20, branch), 30, origin)
    graph.replay()
    assert_holds(result, 20, origin)
    graph.destroy()


def test_a_graph_that_is_captured_again_reuses_the_memory_of_the_last(boxes):
    stream = Stream()
    for _ in range(2):
        graph = Graph()
        with counted() as calls, graph.capture(stream):
            clipped(boxes, 20, stream)
        graph.destroy()
    assert not calls.allocations


def test_each_replay_reports_its_own_bad_boxes():
    x = fv.to(np.ones((1, 1, 4, 4), np.float32), "cuda")
    good = np.float32([[0, 1, 1, 3, 3]] * 3)
    rois, stream, graph = fv.to(good, "cuda"), Stream(), Graph()
    with fv.context(stream=stream.handle, check_values="deferred"), graph.capture(stream):
        fv.roi_align(x, rois, 1)
    for bad in (2, None, 0):
        values = good.copy()
        if bad is not None:
            values[bad, 0] = 7
        arguments = address_of(rois), values.ctypes.data, values.nbytes, TO_DEVICE, stream.handle
        cuda_double.call("cudaMemcpyAsync", *arguments)
        graph.replay()
        with nullcontext() if bad is None else pytest.raises(ValueError, match=f"box {bad}"):
            fv.synchronize()
    graph.destroy()


def test_a_rulebook_counts_its_pairs_after_its_stream_is_gone():
    x = fv.sparse.Tensor(np.int32([[0, 0, 0], [0, 0, 1]]), BOXES, (1, 1, 2))
    x, stream = fv.to(x, "cuda"), Stream()
    with fv.context(stream=stream.handle, check_values=False):
        rulebook = fv.sparse.rulebook(x, 3, submanifold=True)
    stream.destroy()
    assert rulebook.num_pairs == 4

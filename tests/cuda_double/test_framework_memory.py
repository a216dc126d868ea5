"""Calls on torch's tensors take memory from torch. This has a model of the little that they use."""

import gc
import math
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import cuda_double
import foveal as fv
from cases import CASES
from cases.call import arrays_in, bits_of
from cases.draw import Inputs
from cuda_double import Stream, counted
from cuda_double.exchange import Exporter
from foveal import _core
from operator_table import listed_operators

DTYPES = "float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
state = SimpleNamespace()


class OutOfMemoryError(RuntimeError):
    pass


class Storage:
    """Never used again, so that the double sees a read of what no kernel wrote."""

    def __init__(self, nbytes):
        if nbytes > state.limit:
            raise OutOfMemoryError(f"Tried to allocate {nbytes} bytes")
        self.address = cuda_double.made_by("cudaMalloc", nbytes) or 0
        self.place, self.live = (state.device, state.stream), state.live
        self.live.add(id(self))
        state.made.append(nbytes)

    def __del__(self):
        getattr(self, "live", set()).discard(id(self))


class Tensor(Exporter):
    __module__ = "torch"
    requires_grad = False

    def __init__(self, shape, strides, dtype, storage=None, offset=0):
        size = np.dtype(dtype).itemsize
        self.storage = storage or Storage(math.prod(shape) * size)
        super().__init__(self.storage.address + offset * size, shape, dtype, strides, state.device)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, rows):
        return self.as_strided(np.asarray(self)[rows].shape, None, 0)

    def data_ptr(self):
        return self.address

    def as_strided(self, shape, strides, offset):
        return Tensor(shape, strides, self.dtype, self.storage, offset)


@contextmanager
def using(**settings):
    with mock.patch.multiple(state, **settings):
        yield


def on_torch(values):
    values = np.ascontiguousarray(values)
    tensor = Tensor(values.shape, None, values.dtype)
    if values.size:
        cuda_double.call("cudaMemcpyAsync", tensor.address, values.ctypes.data, values.nbytes, 1, 0)
        cuda_double.synchronize()
    return tensor


@pytest.fixture(scope="module", autouse=True)
def _torch():
    module = SimpleNamespace(
        **{name: name for name in DTYPES.split()},
        __name__="torch",
        Tensor=Tensor,
        OutOfMemoryError=OutOfMemoryError,
        from_dlpack=None,
        utils=SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=Tensor.__dlpack__)),
        cuda=SimpleNamespace(
            device=lambda index: using(device=index),
            stream=lambda handle: using(stream=handle),
            ExternalStream=lambda handle, _device: handle,
            default_stream=lambda _device: 0,
        ),
        _C=SimpleNamespace(
            _cuda_getDevice=lambda: state.device,
            _cuda_getCurrentRawStream=lambda _device: state.stream,
            _dynamo=SimpleNamespace(guards=SimpleNamespace(_empty_strided_cuda=Tensor)),
        ),
    )
    with mock.patch.dict(sys.modules, torch=module):
        yield


@pytest.fixture(autouse=True)
def _fresh_state():
    vars(state).update(device=0, stream=0, limit=1 << 30, live=set(), made=[])


@pytest.mark.parametrize("name", listed_operators())
def test_all_memory_is_the_frameworks_and_goes_back_to_it(name):
    sample = CASES[name].sample()
    expected = bits_of(sample.to("cuda")())
    fv.release_device_memory()
    with counted() as calls:
        call = sample.map(on_torch)
        got = call()
    assert calls.allocations == [str(nbytes) for nbytes in state.made if nbytes]
    assert {type(array) for array in arrays_in(got)} == {Tensor}
    assert bits_of(got) == expected
    del call, got
    gc.collect()
    assert not state.live


def test_small_scratch_arrays_share_allocations():
    call = CASES["nms_padded"].sample()
    ours, theirs = call.to("cuda"), call.map(on_torch)
    fv.release_device_memory()
    with counted() as separate:
        ours()
    with counted() as shared:
        theirs()
    assert len(shared.allocations) < len(separate.allocations)


def test_memory_belongs_to_the_stream_of_the_call():
    boxes, current, given = Inputs(put=on_torch).boxes(3), Stream(), Stream()
    assert fv.box_clip(boxes, [9, 9]).storage.place == (0, 0)
    with using(stream=current.handle):
        assert fv.box_clip(boxes, [9, 9]).storage.place == (0, current.handle)
        with fv.context(stream=given.handle):
            assert fv.box_clip(boxes, [9, 9]).storage.place == (0, given.handle)
            with _core.GpuAdapterScope():
                assert fv.box_clip(boxes, [9, 9]).storage.place == (0, current.handle)
    with using(device=1):
        assert fv.box_clip(boxes, [9, 9]).storage.place == (0, 0)


@pytest.mark.parametrize("is_current", [False, True])
def test_an_input_is_kept_until_another_stream_has_read_it(is_current):
    boxes, given = Inputs(put=on_torch).boxes(3), Stream()
    storage = id(boxes.storage)
    with using(stream=given.handle if is_current else 0), fv.context(stream=given.handle):
        fv.box_clip(boxes, [9, 9])
    del boxes
    gc.collect()
    assert (storage in state.live) != is_current
    fv.synchronize()
    assert storage not in state.live


def test_running_out_is_an_error_of_both_libraries():
    boxes = Inputs(put=on_torch).boxes(300)
    with using(limit=1000), pytest.raises(OutOfMemoryError, match="Tried to") as caught:
        fv.box_iou(boxes, boxes)
    assert isinstance(caught.value, MemoryError)
    assert fv.box_iou(boxes, boxes).shape == (300, 300)


def test_threads_can_allocate_and_drop_each_others_rulebooks():
    x, shared = Inputs(put=on_torch).sites(), []

    def work():
        for _ in range(3):
            shared[:] = [fv.sparse.rulebook(x, 3, submanifold=True)]
            fv.sparse.max_pool(x, shared[0])

    threads = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    before = len(state.live)
    shared.clear()
    assert len(state.live) < before

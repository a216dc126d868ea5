"""As much of `torch.cuda` as foveal and its tests use."""

import ctypes
from contextlib import ExitStack, contextmanager

import torch

import cuda_double
from cuda_double import call, made_by

backend = None
never_freed = []


def current_device():
    return made_by("cudaGetDevice") or 0


def index_of(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return current_device() if index is None else index


@contextmanager
def device(which):
    previous = current_device()
    call("cudaSetDevice", index_of(which))
    try:
        yield
    finally:
        call("cudaSetDevice", previous)


class ExternalStream:
    def __init__(self, handle, device=None):
        self.cuda_stream = self.handle = handle
        self.device = torch.device("cuda", index_of(device))

    def __eq__(self, other):
        return (self.handle, self.device) == (other.handle, other.device)

    def call(self, function, *arguments):
        with device(self.device):
            call(function, self.handle, *arguments)

    def synchronize(self):
        self.call("cudaStreamSynchronize")

    def wait_event(self, event):
        self.call("cudaStreamWaitEvent", event.handle, 0)

    def wait_stream(self, other):
        event = Event()
        event.record(other)
        self.wait_event(event)


class Stream(ExternalStream):
    def __init__(self, which=None):
        with device(which):
            super().__init__(cuda_double.Stream().handle)


class Event:
    def record(self, stream=None):
        stream = stream or current_stream()
        with device(stream.device):
            self.handle = made_by("cudaEventCreateWithFlags", 0)
            call("cudaEventRecord", self.handle, stream.handle)


def current_stream(device=None):
    return ExternalStream(backend.get_current_stream(index_of(device)), device)


def default_stream(device=None):
    return ExternalStream(0, device)


@contextmanager
def stream(chosen):
    previous = current_stream(chosen.device)
    backend.set_current_stream(chosen.device.index, ctypes.c_int64(chosen.handle))
    try:
        with device(chosen.device):
            yield
    finally:
        backend.set_current_stream(chosen.device.index, ctypes.c_int64(previous.handle))


def synchronize(which=None):
    with device(which):
        cuda_double.synchronize()


def is_current_stream_capturing():
    status = ctypes.c_int()
    current_stream().call("cudaStreamIsCapturing", ctypes.byref(status))
    return status.value != 0


class CUDAGraph(cuda_double.Graph):
    def capture_begin(self):
        self._capturing = ExitStack()
        self._capturing.enter_context(self.capture(current_stream()))

    def capture_end(self):
        self._capturing.close()

    def replay(self):
        super().replay(current_stream())


@contextmanager
def graph(target, **options):
    synchronize()
    side = options.get("stream") or Stream()
    with stream(side), target.capture(side):
        yield


def empty_strided_cuda(shape, strides, dtype):
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def replace_work_stream():
    """Points the last entry of DLPack's exchange table at the backend, in a copy of the table."""
    api, name = ctypes.pythonapi, b"dlpack_exchange_api"
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    api.PyCapsule_New.restype = ctypes.py_object
    address = api.PyCapsule_GetPointer(
        ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__), name
    )
    words = ctypes.c_void_p * 7
    table = words(
        *words.from_address(address)[:-1], ctypes.cast(backend.current_work_stream, ctypes.c_void_p)
    )
    torch.Tensor.__dlpack_c_exchange_api__ = api.PyCapsule_New(table, name, None)
    never_freed.extend([table, name])


def install(library):
    global backend
    backend = library
    backend.get_current_stream.restype = ctypes.c_int64
    # These read torch.cuda when they are imported, and would expect the rest of it.
    import torch._dynamo

    for each in (
        *(current_device, device, current_stream, default_stream, stream, synchronize, graph),
        *(is_current_stream_capturing, ExternalStream, Stream, Event, CUDAGraph),
    ):
        setattr(torch.cuda, each.__name__, each)
    for name in ("memory_allocated", "max_memory_allocated", "reset_peak_memory_stats"):
        setattr(torch.cuda, name, getattr(backend, name))
    torch.Tensor.record_stream = lambda tensor, _stream: never_freed.append(tensor)
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count = lambda: made_by("cudaGetDeviceCount")
    # Streams are as late as they can be in any case.
    torch.cuda._sleep = torch.cuda._lazy_init = lambda *_: None
    # Random numbers come from the host's generator.
    torch.cuda.get_rng_state = torch.get_rng_state
    torch.cuda.set_rng_state = torch.cuda.manual_seed_all = lambda *_: None
    torch.version.cuda = "double"
    torch._C._cuda_getDevice = current_device
    torch._C._cuda_getCurrentRawStream = backend.get_current_stream
    torch._C._dynamo.guards._empty_strided_cuda = empty_strided_cuda
    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):  # Older versions lack it.
        replace_work_stream()

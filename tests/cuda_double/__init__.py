"""Drives the test double of the CUDA runtime, in a process whose foveal is linked to it."""

import ctypes
from contextlib import contextmanager
from dataclasses import dataclass, field

from foveal import _core

# A symbol is also looked for in the libraries that the extension links to.
library = ctypes.CDLL(_core.__file__)
is_linked = hasattr(library, "cuda_double_take_calls")
if is_linked:
    library.cuda_double_take_calls.restype = ctypes.c_char_p
    library.cuda_double_take_fault.restype = ctypes.c_char_p
    library.cuda_double_has_context.restype = ctypes.c_bool
    library.cudaGetErrorString.restype = ctypes.c_char_p


class CudaError(RuntimeError):
    pass


def call(function, *arguments):
    """Calls a function of the CUDA runtime. An integer is passed as a word of 64 bits."""
    words = [ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments]
    if status := getattr(library, function)(*words):
        library.cudaGetLastError()
        raise CudaError(f"{function}: {library.cudaGetErrorString(status).decode()}")


def made_by(function, *arguments):
    """The handle that a function of the runtime returns through its first parameter."""
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle.value


@dataclass
class Calls:
    """See control.h."""

    launches: list = field(default_factory=list)
    copies: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    allocations: list = field(default_factory=list)


@contextmanager
def counted():
    """Gives `Calls`, which on leaving holds what the block asked of the runtime. Does not nest."""
    calls = Calls()
    library.cuda_double_take_calls()
    yield calls
    for line in library.cuda_double_take_calls().decode().splitlines():
        kind, entry = line.split(" ", 1)
        getattr(calls, kind).append(entry)


def take_fault():
    return library.cuda_double_take_fault().decode()


def has_context(device):
    return library.cuda_double_has_context(device)


def synchronize():
    call("cudaDeviceSynchronize")


class Stream:
    """A stream of the current device. Like torch's, it is not ordered with the default stream."""

    def __init__(self, blocking=False):
        self.handle = made_by("cudaStreamCreateWithFlags", 0 if blocking else 1)

    def synchronize(self):
        call("cudaStreamSynchronize", self.handle)

    def destroy(self):
        call("cudaStreamDestroy", self.handle)


class Graph:
    @contextmanager
    def capture(self, stream):
        """Captures in the strictest mode, as torch does. Raises if anything spoiled the capture."""
        self.stream, graph = stream, ctypes.c_void_p()
        call("cudaStreamBeginCapture", stream.handle, 0)
        try:
            yield self
        except BaseException:
            library.cudaStreamEndCapture(ctypes.c_void_p(stream.handle), ctypes.byref(graph))
            library.cudaGraphDestroy(graph)
            library.cudaGetLastError()
            raise
        call("cudaStreamEndCapture", stream.handle, ctypes.byref(graph))
        self.handle = made_by("cudaGraphInstantiateWithFlags", graph, 0)
        call("cudaGraphDestroy", graph)

    def replay(self, stream=None):
        """Queues the graph, by default on the stream that it was captured on."""
        call("cudaGraphLaunch", self.handle, (stream or self.stream).handle)

    def destroy(self):
        call("cudaGraphExecDestroy", self.handle)

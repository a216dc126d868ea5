"""Fast, deterministic operators for detection, OCR and LiDAR networks.

Arrays are NumPy's or anything that speaks DLPack, taken without a copy, and results are of the kind
that went in. Bad values raise ValueError, bad types TypeError, and too large a result MemoryError.
"""

from foveal import (
    _boxes,
    _core,
    _nms,
    _publish,
    _roi,
    _runtime,
    _sequence,
    _yolo_heads,
    io,
    sparse,
    yolo,
)
from foveal._boxes import *
from foveal._device_array import DeviceArray
from foveal._nms import *
from foveal._ragged import Ragged
from foveal._roi import *
from foveal._runtime import (
    BackendInfo,
    backends,
    cached_bytes,
    context,
    describe_backends,
    get_cache_limit,
    get_num_threads,
    release_device_memory,
    set_cache_limit,
    set_num_threads,
)
from foveal._sequence import *
from foveal._to import to
from foveal._yolo_heads import *

__version__: str = _core.version

__all__ = [
    "BackendInfo",
    "DeviceArray",
    "Ragged",
    "backends",
    "cached_bytes",
    "context",
    "describe_backends",
    "get_cache_limit",
    "get_num_threads",
    "io",
    "release_device_memory",
    "set_cache_limit",
    "set_num_threads",
    "sparse",
    "to",
    "yolo",
]
__all__ += _boxes.__all__
__all__ += _nms.__all__
__all__ += _roi.__all__
__all__ += _sequence.__all__
__all__ += _yolo_heads.__all__

_publish.publish(globals())
_runtime.warn_if_slow()

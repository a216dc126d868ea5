"""Fast, deterministic operators for detection, OCR and LiDAR networks.

Arrays are NumPy's or anything that speaks DLPack, taken without a copy, and results are of the kind
that went in. Bad values raise ValueError, bad types TypeError, and too large a result MemoryError.
"""

from foveal import _core, _publish, _runtime, io, sparse, yolo
from foveal._box_clip import box_clip
from foveal._boxes import box_convert, box_decode, box_encode, box_iou
from foveal._device_array import DeviceArray
from foveal._nms import nms, nms_padded
from foveal._ragged import Ragged
from foveal._roi import (
    multi_scale_roi_align,
    multi_scale_roi_align_backward,
    roi_align,
    roi_align_backward,
)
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
from foveal._sequence import im2sequence, im2sequence_backward
from foveal._to import to
from foveal._yolo_box import yolo_box
from foveal._yolo_decode import yolo_decode

__version__ = _core.version

__all__ = [
    "BackendInfo",
    "DeviceArray",
    "Ragged",
    "backends",
    "box_clip",
    "box_convert",
    "box_decode",
    "box_encode",
    "box_iou",
    "cached_bytes",
    "context",
    "describe_backends",
    "get_cache_limit",
    "get_num_threads",
    "im2sequence",
    "im2sequence_backward",
    "io",
    "multi_scale_roi_align",
    "multi_scale_roi_align_backward",
    "nms",
    "nms_padded",
    "release_device_memory",
    "roi_align",
    "roi_align_backward",
    "set_cache_limit",
    "set_num_threads",
    "sparse",
    "to",
    "yolo",
    "yolo_box",
    "yolo_decode",
]

_publish.publish(globals())
_runtime.warn_if_slow()

"""Pre- and post-processing for YOLO detectors.

preset = fv.yolo.preset("yolov8")
batch, letterbox = fv.yolo.preprocess(photo, preset)
(found,) = fv.yolo.postprocess(network(batch), preset, letterbox)
"""

from foveal import _publish
from foveal.yolo._postprocess import Detections, PaddedDetections, postprocess, postprocess_padded
from foveal.yolo._preprocess import Letterbox, preprocess
from foveal.yolo._preset import Preset, preset

__all__ = [
    "Detections",
    "Letterbox",
    "PaddedDetections",
    "Preset",
    "postprocess",
    "postprocess_padded",
    "preprocess",
    "preset",
]

_publish.publish(globals())

"""Pre- and post-processing for YOLO detectors.

preset = fv.yolo.preset("yolov8")
batch, letterbox = fv.yolo.preprocess(photo, preset)
(found,) = fv.yolo.postprocess(network(batch), preset, letterbox)
"""

from foveal import _publish
from foveal.yolo._masks import *
from foveal.yolo._postprocess import *
from foveal.yolo._preprocess import *
from foveal.yolo._preset import *

_publish.publish(globals())

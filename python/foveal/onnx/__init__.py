"""foveal's operators inside onnxruntime, as nodes of the domain `ai.foveal`."""

from foveal import _publish
from foveal.onnx._export import *
from foveal.onnx._library import *
from foveal.onnx._optimize import *

_publish.publish(globals())

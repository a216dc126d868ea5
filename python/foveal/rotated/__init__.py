"""Rotated boxes: (cx, cy, w, h, angle), in radians. A positive angle turns +x towards +y."""

from foveal import _publish
from foveal.rotated._overlap import *
from foveal.rotated._points import *
from foveal.rotated._roi_align import *

_publish.publish(globals())

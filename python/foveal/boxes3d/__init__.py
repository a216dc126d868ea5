"""3D boxes: (x, y, z, dx, dy, dz, yaw), about their centres. A positive yaw turns +x towards +y."""

from foveal import _publish
from foveal.boxes3d._overlap import *
from foveal.boxes3d._points import *

_publish.publish(globals())

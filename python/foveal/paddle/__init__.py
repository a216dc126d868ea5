"""foveal's operators for Paddle's dynamic graphs, under Paddle's names and signatures.

This is pure Python over DLPack, so nothing links to Paddle.
"""

from foveal import _extras, _publish

_extras.require("paddle", "foveal.paddle", extra="paddle")

from foveal.paddle._deform_conv import DeformConv2D, deform_conv2d
from foveal.paddle._dense import box_clip, im2sequence, matrix_nms, nms, roi_align, yolo_box
from foveal.paddle._roi_pool import PSRoIPool, RoIPool, psroi_pool, roi_pool
from foveal.paddle._sparse import max_pool3d

__all__ = [
    "DeformConv2D",
    "PSRoIPool",
    "RoIPool",
    "box_clip",
    "deform_conv2d",
    "im2sequence",
    "matrix_nms",
    "max_pool3d",
    "nms",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "yolo_box",
]

_publish.publish(globals())

"""foveal's operators for Paddle's dynamic graphs, under Paddle's names and signatures.

This is pure Python over DLPack, so nothing links to Paddle.
"""

from foveal import _extras, _publish

_extras.require("paddle", "foveal.paddle", extra="paddle")

from foveal.paddle._deform_conv import DeformConv2D, deform_conv2d
from foveal.paddle._dense import (
    RoIAlign,
    box_clip,
    im2sequence,
    matrix_nms,
    nms,
    roi_align,
    yolo_box,
)
from foveal.paddle._priors import box_coder, prior_box
from foveal.paddle._proposals import distribute_fpn_proposals, generate_proposals
from foveal.paddle._roi_pool import PSRoIPool, RoIPool, psroi_pool, roi_pool
from foveal.paddle._sparse import max_pool3d

__all__ = [
    "DeformConv2D",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "box_clip",
    "box_coder",
    "deform_conv2d",
    "distribute_fpn_proposals",
    "generate_proposals",
    "im2sequence",
    "matrix_nms",
    "max_pool3d",
    "nms",
    "prior_box",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "yolo_box",
]

_publish.publish(globals())

"""foveal's operators for PyTorch, under torchvision's and spconv's names and signatures.

This is pure Python over `torch.library`, so one build of foveal serves every version of torch.
"""

from foveal import _extras, _publish

_extras.require("torch", "foveal.torch", extra="torch")

from foveal.torch._boxes import batched_nms, box_iou, clip_boxes_to_image, nms
from foveal.torch._im2sequence import im2sequence
from foveal.torch._multi_scale import MultiScaleRoIAlign
from foveal.torch._patch import TorchvisionPatch, patch_torchvision
from foveal.torch._roi_align import RoIAlign, roi_align
from foveal.torch._sparse_checkpoints import convert_spconv_state_dict
from foveal.torch._sparse_containers import SparseModule, SparseSequential, ToDense
from foveal.torch._sparse_layers import (
    SparseConv2d,
    SparseConv3d,
    SparseConvolution,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SubMConv2d,
    SubMConv3d,
)
from foveal.torch._sparse_tensor import SparseConvTensor

__all__ = [
    "MultiScaleRoIAlign",
    "RoIAlign",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "TorchvisionPatch",
    "batched_nms",
    "box_iou",
    "clip_boxes_to_image",
    "convert_spconv_state_dict",
    "im2sequence",
    "nms",
    "patch_torchvision",
    "roi_align",
]

_publish.publish(globals())

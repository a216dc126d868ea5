"""Stands in for mmcv's compiled part. Each module of operators adds itself to `_registry`."""

from foveal.torch._mmcv import _attention as _attention
from foveal.torch._mmcv import _deform_conv as _deform_conv
from foveal.torch._mmcv import _focal_loss as _focal_loss
from foveal.torch._mmcv import _kitti as _kitti
from foveal.torch._mmcv import _nms as _nms
from foveal.torch._mmcv import _point_features as _point_features
from foveal.torch._mmcv import _point_search as _point_search
from foveal.torch._mmcv import _roi as _roi
from foveal.torch._mmcv import _rotated as _rotated
from foveal.torch._mmcv import _sparse as _sparse
from foveal.torch._mmcv import _voxels as _voxels
from foveal.torch._mmcv import _windows as _windows
from foveal.torch._mmcv._patch import MmcvPatch, patch_mmcv

__all__ = ["MmcvPatch", "patch_mmcv"]

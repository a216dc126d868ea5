"""Stands in for mmcv's compiled part. Each module of operators adds itself to `_registry`."""

from foveal.torch._mmcv import _nms as _nms
from foveal.torch._mmcv._patch import MmcvPatch, patch_mmcv

__all__ = ["MmcvPatch", "patch_mmcv"]

"""Stands in for the kernels of torchvision's compiled operators."""

from foveal.torch._torchvision._patch import TorchvisionPatch, patch_torchvision

__all__ = ["TorchvisionPatch", "patch_torchvision"]

"""Stands in for the deformable attention of Hugging Face transformers."""

from foveal.torch._transformers._patch import TransformersPatch, patch_transformers

__all__ = ["TransformersPatch", "patch_transformers"]

"""Multi-scale deformable attention."""

import inspect
import sys
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._bridge import resizable_result
from foveal.torch._deformable import _new_attended
from foveal.torch._mmcv._registry import call, extension, wrapper
from foveal.torch._transformers._patch import uncompiled_attend


@wrapper("multi_scale_deform_attn", "multi_scale_deformable_attn_pytorch")
def multi_scale_deformable_attn_pytorch(
    value: Tensor,
    value_spatial_shapes: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Any:
    """What the layer calls on a CPU: the same use of `grid_sample` as in transformers."""
    if torch.compiler.is_compiling():
        return NotImplemented
    module = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    original = inspect.unwrap(module.multi_scale_deformable_attn_pytorch)

    def theirs(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return original(value, value_spatial_shapes, locations, weights)

    tensors = (value, sampling_locations, attention_weights)
    attended = uncompiled_attend()(theirs, *tensors, value_spatial_shapes)
    return NotImplemented if attended is None else attended


def _are_packed(shapes: Tensor, starts: Tensor) -> bool:
    """Whether each level starts where the one before it ends."""
    sizes = shapes.prod(1)
    return starts.tolist() == (sizes.cumsum(0) - sizes).tolist()


@extension
def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Any:
    if not _are_packed(value_spatial_shapes, value_level_start_index):
        return NotImplemented
    out = _new_attended(resizable_result, value, sampling_locations)
    arguments = (value, value_spatial_shapes, sampling_locations, attention_weights)
    call(fv.deformable_attention, *arguments, out=out)
    return out


@extension
def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> Any:
    if not _are_packed(value_spatial_shapes, value_level_start_index):
        return NotImplemented
    arguments = (value, value_spatial_shapes, sampling_locations, attention_weights)
    out = (grad_value, grad_sampling_loc, grad_attn_weight)
    call(fv.deformable_attention_backward, grad_output, *arguments, out=out)
    return None

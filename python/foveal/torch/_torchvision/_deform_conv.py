"""Deformable convolution under torchvision's schemas, by the rules of `_cpu`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal.torch._arguments import ArgumentValueError
from foveal.torch._bridge import as_array, execution_context, resizable_result, sum_of
from foveal.torch._deform_conv import window_options


@np.errstate(all="ignore")
def _is_supported(tensors: Sequence[Tensor], groups: int, offset_groups: int) -> bool:
    """The tensors are the input, the weight, the offset, and others that are read."""
    x, weight, offset = tensors[:3]
    if any(each.dim() != 4 for each in tensors[:3]):
        return False
    if any(each.dtype != x.dtype or each.numel() == 0 for each in tensors):
        return False
    if x.shape[1] != groups * weight.shape[1]:
        return False
    if offset.shape[1] != offset_groups * 2 * weight.shape[2] * weight.shape[3]:
        return False
    # At the edge of a map, torchvision skips some products with zero, which would spread NaN.
    if x.dtype in (torch.float32, torch.float64) and math.isfinite(sum(map(sum_of, tensors))):
        return True
    if (
        x.dtype in (torch.float16, torch.float32, torch.float64)
        and np.isnan(as_array(offset)).any()
    ):
        # torchvision would turn it into an index, and read outside the map.
        raise ArgumentValueError("deform_conv2d: offset must not hold NaN")
    return False


def deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor | None:
    *window, groups, offset_groups, use_mask = options
    if not _is_supported([x, weight, offset, bias, *[mask] * use_mask], groups, offset_groups):
        return None
    with suppress(ValueError), execution_context(x):
        out = resizable_result(x, (x.shape[0], weight.shape[0], *offset.shape[2:]))
        fv.deform_conv2d(
            *map(as_array, (x, offset, weight, bias)),
            mask=as_array(mask) if use_mask else None,
            out=as_array(out),
            **window_options(window),
        )
        return out
    return None


def deform_conv2d_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *options: Any,
) -> tuple[Tensor, ...] | None:
    *window, groups, offset_groups, use_mask = options
    if bias.dtype != x.dtype or mask.dtype != x.dtype:
        return None
    if not _is_supported([x, weight, offset, grad, *[mask] * use_mask], groups, offset_groups):
        return None
    grads = [resizable_result(each, each.shape) for each in (x, offset, weight, bias, mask)]
    out = [as_array(each) for each in grads]
    if not use_mask:
        out[4][...] = 0
    with suppress(ValueError), execution_context(x):
        fv.deform_conv2d_backward(
            *map(as_array, (grad, x, offset, weight)),
            mask=as_array(mask) if use_mask else None,
            out=out,
            **window_options(window),
        )
        dx, doffset, dweight, dbias, dmask = grads
        return dx, dweight, doffset, dmask, dbias
    return None

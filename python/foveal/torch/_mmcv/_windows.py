"""Operators on a map's windows that are plain torch: CARAFE and masked convolution."""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from foveal.torch._mmcv._registry import extension, wrapper


@wrapper("carafe", "carafe")
@wrapper("carafe", "carafe_naive")
def carafe(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Any:
    """Upsampling: a new pixel sums the window around its source, with weights of its own."""
    count, channels, height, width = features.shape
    shape = (count, group_size * kernel_size**2, height * scale_factor, width * scale_factor)
    if masks.shape != shape or channels % group_size or kernel_size % 2 == 0:
        return NotImplemented  # mmcv has the errors.
    # Both have the axes (image, group, channel, new pixel, y, x), after the taps are picked.
    padded = pad(features, [kernel_size // 2] * 4).unflatten(1, (group_size, -1, 1))
    weights = pixel_unshuffle(masks.to(features.dtype), scale_factor)
    taps = weights.unflatten(1, (group_size, 1, kernel_size**2, -1)).unbind(3)
    out = features.new_zeros(*padded.shape[:3], scale_factor**2, height, width)
    for tap, (y, x) in zip(taps, product(range(kernel_size), repeat=2), strict=True):
        out.addcmul_(padded[..., y : y + height, x : x + width], tap)
    return pixel_shuffle(out.flatten(1, 3), scale_factor)


@extension
def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    padded = pad(im[0], (pad_w, kernel_w, pad_h, kernel_h))
    rows = torch.arange(kernel_h, device="cpu")[:, None, None] + mask_h_idx
    columns = torch.arange(kernel_w, device="cpu")[:, None] + mask_w_idx
    col.copy_(padded[:, rows, columns].flatten(0, 2))


@extension
def masked_col2im_forward(
    col: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    im: Tensor,
    height: int,
    width: int,
    channels: int,
) -> None:
    im[0][:, mask_h_idx, mask_w_idx] = col.to(im.dtype)

from collections.abc import Sequence
from typing import Any, Literal

from foveal import _core
from foveal._images import checked_images, per_channel, type_name
from foveal._types import Array, ArrayT
from foveal.yolo._preprocess import Letterbox, letterbox_fields

__all__ = ["find_lines", "preprocess"]


def preprocess(
    images: Array,
    *,
    min_side: int = 736,
    max_side: int = 2000,
    multiple: int = 32,
    channel_order: Literal["rgb", "bgr"] = "rgb",
    network_order: Literal["rgb", "bgr"] = "bgr",
    mean: float | Sequence[float] = 127.5,
    std: float | Sequence[float] = 127.5,
    dtype: Any = "float32",
    out: Array | None = None,
    backend: str | None = None,
) -> tuple[Array, list[Letterbox]]:
    """Resizes, reorders and normalises images into a text detector's input, in one pass.

    Args:
        images: One uint8 image, a list of them or a stack, as for `yolo.preprocess`.
        min_side: An image is enlarged until its shorter side is this long.
        max_side: It is enlarged less, or shrunk, so that no side is longer than this.
        multiple: Each side is then stretched to the nearest multiple of this, or padded to it.
        channel_order: The channel order of `images`: "rgb" from Pillow, "bgr" from OpenCV.
        network_order: The channel order that the network takes.
        mean: The network gets (pixel - mean) / std, with pixels from 0 to 255.
        std: Like `mean`, one number, or one per channel in the network's order.
        dtype: The batch's float type, or its name.
        out: An array for the batch. Its type must be `dtype`.

    Returns:
        The batch [N, 3, H, W], in which smaller images are padded right and below, and a
        `yolo.Letterbox` for each image, to pass to `find_lines`.
    """
    given = checked_images("ocr.preprocess", images)
    colours = (channel_order, network_order, per_channel(mean), per_channel(std), type_name(dtype))
    batch, placements = _core.ocr_preprocess(
        given, min_side, max_side, multiple, *colours, out, backend
    )
    return batch, [Letterbox(*placement) for placement in placements]


def find_lines(
    probability: ArrayT,
    letterbox: Letterbox | Sequence[Letterbox] | None = None,
    *,
    threshold: float = 0.3,
    score_threshold: float = 0.5,
    unclip_ratio: float = 1.6,
    min_size: int = 3,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """The lines of text in the probability map of a DB (differentiable binarisation) detector.

    Args:
        probability: Floats [H, W], which may have leading axes of size 1. NaN is background.
        letterbox: The image's, from `preprocess`, or a list of that one. Boxes are then in the
            image's pixels, and otherwise in the map's.
        threshold: Pixels above this form regions.
        score_threshold: Keeps only regions whose mean probability is above this.
        unclip_ratio: Each side of a region's rectangle moves out by this times its area over its
            perimeter.
        min_size: Drops regions that are thinner, in the map's pixels.

    Returns:
        float32 rotated boxes [K, 5] and scores [K], in reading order. The text runs along w.
    """
    if isinstance(letterbox, list | tuple):
        if len(letterbox) != 1:
            raise ValueError(f"ocr.find_lines: letterbox must be one image's, got {len(letterbox)}")
        (letterbox,) = letterbox
    if letterbox is not None and not isinstance(letterbox, Letterbox):
        raise TypeError(
            f"ocr.find_lines: letterbox must be a Letterbox, got {type(letterbox).__name__}"
        )
    fields = None if letterbox is None else letterbox_fields(letterbox)
    options = (threshold, score_threshold, unclip_ratio, min_size)
    return _core.ocr_find_lines(probability, fields, *options, backend)

from collections.abc import Sequence

from foveal import _core
from foveal._masks import Masks
from foveal._types import Array, ArrayT, Sizes
from foveal.yolo._preprocess import Letterbox, letterbox_fields

__all__ = ["assemble_masks"]


def assemble_masks(
    prototypes: ArrayT,
    coefficients: Array,
    boxes: Array,
    letterbox: Letterbox | Sequence[Letterbox] | None = None,
    *,
    input_size: Sizes | None = None,
    backend: str | None = None,
) -> Masks[ArrayT]:
    """One image's masks from the outputs of a segmentation model, after an NMS of your own.

    A mask's logits are a weighted sum of the prototypes, resampled bilinearly. Pixel (x, y) is set
    if its logit is positive, x1 <= x < x2 and y1 <= y < y2.

    Args:
        prototypes: [M, h, w] or [1, M, h, w], which cover the network's input.
        coefficients: [K, M], the weights of each mask.
        boxes: [K, 4], in the same pixels as the masks. One that is not finite gives an empty mask.
        letterbox: What `preprocess` returned for the image. The masks are then in its pixels.
        input_size: In place of a letterbox, the (height, width) of the network's input. The masks
            are then in the network's pixels.
    """
    if (letterbox is None) == (input_size is None):
        raise TypeError("yolo.assemble_masks: give either letterbox or input_size")
    given = letterbox[0] if isinstance(letterbox, Sequence) and len(letterbox) == 1 else letterbox
    if given is not None and not isinstance(given, Letterbox):
        raise TypeError(
            "yolo.assemble_masks: letterbox must be one image's Letterbox, "
            f"got {type(letterbox).__name__}"
        )
    fields = None if given is None else letterbox_fields(given)
    return _core.yolo_assemble_masks(prototypes, coefficients, boxes, fields, input_size, backend)

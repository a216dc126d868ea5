from typing import Any, overload

from foveal import _core
from foveal._ragged import Ragged, values_like, with_values
from foveal._types import Array, ArrayT


@overload
def box_clip(
    boxes: Ragged[ArrayT],
    im_info: Array,
    *,
    inclusive: bool = True,
    out: Ragged[ArrayT] | ArrayT | None = None,
    backend: str | None = None,
) -> Ragged[ArrayT]: ...
@overload
def box_clip(
    boxes: ArrayT,
    im_info: Array,
    *,
    inclusive: bool = True,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT: ...
def box_clip(
    boxes: Any,
    im_info: Array,
    *,
    inclusive: bool = True,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Clips (x1, y1, x2, y2) boxes to their images. NaN stays NaN.

    Args:
        boxes: Floats or integers [R, 4], [R, K, 4] or [R, 4K]: a Ragged, or one image's array.
        im_info: A row an image, (height, width, scale) or (height, width). The image measures
            round(height / scale) by round(width / scale), halves away from zero.
        inclusive: Clips to size - 1, as Paddle does. False clips to the size, like torchvision.
        out: Where to write; it may be `boxes`.
        backend: Forces a backend.

    Returns:
        The clipped boxes in their own type, as a Ragged if `boxes` is one.
    """
    if not isinstance(boxes, Ragged):
        return _core.box_clip(boxes, None, im_info, inclusive, out, backend)
    offsets = boxes.offsets
    out = values_like("box_clip", "out", out, offsets)
    result = _core.box_clip(boxes.values, offsets, im_info, inclusive, out, backend)
    return with_values(boxes, result[0] if out is None else result)

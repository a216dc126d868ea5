from collections.abc import Sequence
from typing import Any, Literal

from foveal import _core
from foveal._images import check_mode, per_channel, type_name
from foveal._ragged import Ragged, trusted_ragged
from foveal._types import Array, ArrayT

__all__ = ["crop_lines", "ctc_decode"]


def crop_lines(
    image: Array,
    boxes: Array,
    *,
    height: int = 48,
    min_width: int = 320,
    max_width: int = 4096,
    channel_order: Literal["rgb", "bgr"] = "rgb",
    network_order: Literal["rgb", "bgr"] = "bgr",
    mean: float | Sequence[float] = 127.5,
    std: float | Sequence[float] = 127.5,
    dtype: Any = "float32",
    out: Array | None = None,
    backend: str | None = None,
) -> tuple[Array, Array]:
    """Resamples lines of text from an image, upright, into a recogniser's input.

    Args:
        image: uint8 [H, W, 3], [H, W, 4] or grey. Its edge is repeated beyond it.
        boxes: Finite rotated boxes [K, 5]. One with a side that is not positive gets the width 0.
        height: Of the batch. Each line keeps its aspect ratio.
        min_width: Of the batch, unless `max_width` is less.
        max_width: A line that would be wider is squeezed to this.
        channel_order: This and the next four are as for `preprocess`.
        out: An array for the batch, whose shape is known in advance if the two widths are equal.

    Returns:
        The batch [K, 3, height, W], with zeros to the right of each line, and int64 widths [K].
    """
    check_mode("ocr.crop_lines", "image", image)
    kind: Any = type_name(dtype)
    colours = (channel_order, network_order, per_channel(mean), per_channel(std), kind)
    return _core.ocr_crop_lines(image, boxes, height, min_width, max_width, *colours, out, backend)


def ctc_decode(
    scores: ArrayT,
    *,
    lengths: Array | None = None,
    blank: int = 0,
    logits: bool = False,
    sums_to_one: bool = False,
    backend: str | None = None,
) -> tuple[Ragged[ArrayT], ArrayT]:
    """Greedy CTC decoding: takes each step's best class, merges repeats, and drops blanks.

    The lowest class wins a tie. NaN and -inf never win, and a step with nothing else is a blank.

    Args:
        scores: Floats [N, T, C], for N items, T steps and C classes.
        lengths: Integers [N]: the steps of each item that count. None: all.
        blank: The blank's class. A negative one counts from the end.
        logits: Whether confidences need a softmax first, as for logits and log-probabilities.
        sums_to_one: Promises that each step's scores are a softmax's. The first class above one
            half then wins, and the scores after it are not read.

    Returns:
        A Ragged of int64 classes with N items, and confidences [N] of the scores' type. An item's
        confidence is the mean of its tokens' probabilities, each at its first step, or 0.
    """
    tokens, offsets, confidences = _core.ocr_ctc_decode(
        scores, lengths, blank, logits, sums_to_one, backend
    )
    return trusted_ragged(tokens, offsets), confidences

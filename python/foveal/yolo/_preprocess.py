import dataclasses
import operator
from typing import Any, Literal

import numpy as np

from foveal import _core
from foveal._images import checked_images, type_name
from foveal._types import Array, ArrayT
from foveal.yolo._preset import Preset, fields_of

__all__ = ["Letterbox", "preprocess"]


@dataclasses.dataclass(frozen=True)
class Letterbox:
    """Where an image lies in the network's input: input x = image x * scale_x + left.

    Sizes are (height, width). A scale is the resized size over the original size, so rounding to
    whole pixels makes the two differ a little. `left` and `top` are the padding that was applied.
    """

    image_size: tuple[int, int]
    resized_size: tuple[int, int]
    input_size: tuple[int, int]
    scale_x: float
    scale_y: float
    left: int
    top: int

    @property
    def scale(self) -> float:
        """The scale of an image whose aspect ratio was kept, before its sides were rounded."""
        if self.scale_x == self.scale_y:
            return self.scale_x
        image, resized = np.array(self.image_size), np.array(self.resized_size)
        # It is the scale at which one side fills the input.
        for scale in sorted(self.input_size / image, reverse=True):
            if (abs(image * scale - resized) <= 1).all():
                return float(scale)
        raise ValueError("the image was stretched, so it has a scale_x and a scale_y")

    def to_image(self, points: ArrayT) -> ArrayT:
        """Maps points [..., 2] of (x, y), on the host, from the network's input to the image.

        They are not clipped. The result is float64 for float64 and integers, and else float32.
        """
        return _core.yolo_to_image(letterbox_fields(self), points)

    def to_input(self, points: ArrayT) -> ArrayT:
        """The reverse of `to_image`."""
        return _core.yolo_to_input(letterbox_fields(self), points)


#: Gives a letterbox as the extension takes it.
letterbox_fields = operator.attrgetter(*(field.name for field in dataclasses.fields(Letterbox)))


def preprocess(
    images: Array,
    preset: Preset,
    *,
    channel_order: Literal["rgb", "bgr"] = "rgb",
    dtype: Any = "float32",
    out: Array | None = None,
    backend: str | None = None,
) -> tuple[Array, list[Letterbox]]:
    """Resizes, pads, reorders and normalises images into a network's input, in one pass.

    Args:
        images: One uint8 image, a list of them of any sizes, or a stack [N, H, W, C]. An image is
            [H, W, 3], grey [H, W] or [H, W, 1], or [H, W, 4], whose last channel is ignored.
        preset: The network's conventions.
        channel_order: The channel order of `images`: "rgb" from Pillow, "bgr" from OpenCV.
        dtype: The batch's float type, or its name.
        out: An array for the batch. Its type must be `dtype`.

    Returns:
        The batch [N, 3, H, W], and a `Letterbox` for each image, to pass to `postprocess`.
    """
    given = checked_images("yolo.preprocess", images)
    fields = fields_of("yolo.preprocess", preset)
    batch, placements = _core.yolo_preprocess(
        given, fields, channel_order, type_name(dtype), out, backend
    )
    return batch, [Letterbox(*placement) for placement in placements]

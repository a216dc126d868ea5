"""The scales of a feature pyramid, from the sizes of its maps and of the unpadded images.

Sizes are only compared, multiplied and divided, so they may be symbolic under `torch.compile`.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

# torchvision's detectors, Detectron2 and MMDetection pad a batch to a multiple of this.
_SIZE_DIVISOR = 32
_USUAL_LEVEL = 2  # Of a pyramid's finest map.


def _log2_ratio(length: int, cells: int) -> int:
    """round(log2(length / cells))."""
    exponent = 0
    while length * length > 2 * cells * cells:
        cells, exponent = cells * 2, exponent + 1
    while cells * cells > 2 * length * length:
        length, exponent = length * 2, exponent - 1
    return exponent


def _level(size: Sequence[int], image: Sequence[int]) -> int:
    """log2 of a map's stride. Padding can double a small image, so it has to be recognised."""
    # Padding only enlarges a map, so the less padded axis gives the greater stride.
    level = max(_log2_ratio(image[axis], size[axis]) for axis in range(2))

    def fits(sides: Sequence[int], level: int, rounds_down: bool = False) -> bool:
        """Whether convolutions would give this map. Padded ones round up."""
        stride = 2**level
        lowest = 1 - stride if rounds_down else 0
        return all(lowest <= size[i] * stride - sides[i] < stride for i in range(2))

    # A padded image at the usual stride can give the same map as an unpadded one at half of it.
    if fits(image, level, rounds_down=level >= _USUAL_LEVEL):
        return level
    canvas = [(side + _SIZE_DIVISOR - 1) // _SIZE_DIVISOR * _SIZE_DIVISOR for side in image]
    if fits(canvas, padded := max(_log2_ratio(canvas[axis], size[axis]) for axis in range(2))):
        return padded
    # Convolutions without padding lose some cells, but not a fifth of the image.
    is_short = any(5 * size[i] * 2**level < 4 * image[i] for i in range(2))
    is_canvas = all(cells * 2 ** (level + 1) % _SIZE_DIVISOR == 0 for cells in size)
    return level + 1 if is_short and is_canvas else level


def pyramid_scales(sizes: Sequence[Sequence[int]], image: Sequence[int]) -> list[float]:
    """A power of two for each map's (height, width), from the finest map to the coarsest."""
    sizes = [[max(side, 1) for side in size] for size in sizes]
    # Rounding matters least along the longer side, and in the finest map.
    axis = 0 if sizes[0][0] >= sizes[0][1] else 1
    steps = [_log2_ratio(finer[axis], coarser[axis]) for finer, coarser in pairwise(sizes)]
    return [2.0**-level for level in accumulate([_level(sizes[0], image), *steps])]

"""The scales of a feature pyramid, from the sizes of its maps and of the unpadded images.

Sizes are only compared and multiplied, so they may be a compiler's symbols.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

# torchvision's detectors, Detectron2 and MMDetection pad a batch to a multiple of this.
_SIZE_DIVISOR = 32


def _octaves(length: int, cells: int) -> int:
    """round(log2(length / cells))."""
    octaves = 0
    while length * length > 2 * cells * cells:
        cells, octaves = cells * 2, octaves + 1
    while cells * cells > 2 * length * length:
        length, octaves = length * 2, octaves - 1
    return octaves


def _level(size: Sequence[int], image: Sequence[int], axis: int) -> int:
    """log2 of a map's stride. Padding can double a small image, so it has to be recognised."""
    canvas = [(side + _SIZE_DIVISOR - 1) // _SIZE_DIVISOR * _SIZE_DIVISOR for side in image]
    unpadded, padded = (_octaves(sides[axis], size[axis]) for sides in (image, canvas))
    if padded == unpadded:
        return unpadded

    def fits(sides: Sequence[int], level: int) -> bool:
        """Whether padded convolutions, which round up, would give this map."""
        stride = 2**level
        return all(0 <= size[i] * stride - sides[i] < stride for i in range(2))

    return padded if fits(canvas, padded) and not fits(image, unpadded) else unpadded


def pyramid_scales(sizes: Sequence[Sequence[int]], image: Sequence[int]) -> list[float]:
    """A power of two for each map's (height, width), from the finest map to the coarsest."""
    sizes = [[max(side, 1) for side in size] for size in sizes]
    # Padding and rounding matter least along the longer side, and in the finest map.
    axis = 0 if image[0] >= image[1] else 1
    steps = [_octaves(finer[axis], coarser[axis]) for finer, coarser in pairwise(sizes)]
    return [2.0**-level for level in accumulate([_level(sizes[0], image, axis), *steps])]

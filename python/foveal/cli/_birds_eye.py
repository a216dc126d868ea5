from typing import Any

import numpy as np
from numpy.typing import NDArray

import foveal as fv

LONGEST_SIDE = 1600  # pixels
BACKGROUND = (12, 14, 20)
LOW_TO_HIGH = np.array([(50, 90, 200), (40, 190, 190), (240, 220, 70), (250, 90, 60)])


def birds_eye_view(voxels: fv.sparse.Tensor[NDArray[Any]]) -> NDArray[np.uint8]:
    """RGB [H, W, 3] with x to the right and y up, coloured by each pixel's highest voxel."""
    rows, columns = voxels.shape[-2:]
    cells_per_pixel = -(-max(rows, columns) // LONGEST_SIDE)
    shape = (1, -(-rows // cells_per_pixel), -(-columns // cells_per_pixel))
    pixels = voxels.coords[:, [0, -2, -1]] // cells_per_pixel
    tops = fv.sparse.coalesce(fv.sparse.Tensor(pixels, voxels.values[:, 2:3], shape), "max")

    picture = np.full((*shape[1:], 3), BACKGROUND, np.uint8)
    if tops.nnz > 0:
        heights = tops.values[:, 0]
        # A few stray returns would otherwise take up the whole scale.
        low, high = np.percentile(heights, [2, 98]).tolist()
        stops = np.linspace(low, high, len(LOW_TO_HIGH))
        colours = np.stack([np.interp(heights, stops, part) for part in LOW_TO_HIGH.T], axis=1)
        picture[-1 - tops.coords[:, 1], tops.coords[:, 2]] = colours
    pixels_per_cell = max(LONGEST_SIDE // 2 // max(rows, columns), 1)
    return picture.repeat(pixels_per_cell, axis=0).repeat(pixels_per_cell, axis=1)

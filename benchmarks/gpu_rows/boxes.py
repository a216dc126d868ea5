from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import foveal as fv
from gpu_rows.row import Row, put
from inputs import noise


def rows() -> Iterator[Row]:
    boxes, low, high = put(900 * noise(10**6, 4)), put(np.zeros(4, "f")), put(np.full(4, 799, "f"))
    ours, theirs = partial(fv.box_clip, boxes, (800, 800)), partial(torch.clamp, boxes, low, high)
    yield Row("box_clip, 1M boxes", ours, "torch.clamp", theirs, 2 * boxes.nbytes)

from collections.abc import Iterator
from functools import partial

import torchvision

import foveal as fv
from gpu_rows.row import Row, put
from workloads import nms


def rows() -> Iterator[Row]:
    for count in (1000, 5000, 30000):
        scene = (*map(put, nms.clustered(count)), 0.5)
        ours, theirs = partial(fv.nms, *scene), partial(torchvision.ops.nms, *scene)
        yield Row(f"nms, {count:,} boxes", ours, "torchvision", theirs, tolerance=0)

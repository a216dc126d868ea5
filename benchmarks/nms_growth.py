"""Prints how the time of NMS grows with ten times the boxes, for each layout and threshold.

PYTHONPATH=python python benchmarks/nms_growth.py [--rotated] [--overlap ios] [BOXES]
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import foveal as fv
from box_layouts import LAYOUTS, Floats
from rotated_layouts import ROTATED_LAYOUTS

THRESHOLDS = (0, 0.0001, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999)
#: By the number of columns.
OPERATORS: dict[int, Callable[..., object]] = {
    4: fv.nms,
    5: fv.rotated.nms,
    7: partial(fv.boxes3d.nms, bev=False),
}


def seconds(boxes: Floats, threshold: float, overlap: str) -> list[float]:
    """With scores that are random, and that decrease with the index."""
    count, nms = len(boxes), partial(OPERATORS[boxes.shape[1]], overlap=overlap)
    calls = [
        partial(nms, boxes.astype(np.float32), order.astype(np.float32), threshold)
        for order in (np.random.default_rng(1).permutation(count), -np.arange(count))
    ]
    return [min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=3)) for call in calls]


def main(count: int, rotated: bool, overlap: str) -> None:
    print(
        f"| Layout | Max ms for {10 * count:,} boxes | Max growth from {count:,} | At threshold |"
    )
    print("|---|--:|--:|--:|")
    for layout in ROTATED_LAYOUTS if rotated else LAYOUTS:
        few, many = (
            np.array(
                [seconds(layout(np.random.default_rng(0), size), t, overlap) for t in THRESHOLDS]
            )
            for size in (count, 10 * count)
        )
        growth = (many / few).max(axis=1)
        name, worst = layout.__name__.replace("_", " "), THRESHOLDS[growth.argmax()]
        print(f"| {name} | {many.max() * 1e3:.3g} | {growth.max():.1f} | {worst} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=15_000, metavar="BOXES")
    parser.add_argument("--rotated", action="store_true", help="rotated and 3D boxes")
    parser.add_argument("--overlap", choices=("iou", "ios"), default="iou")
    main(**vars(parser.parse_args()))

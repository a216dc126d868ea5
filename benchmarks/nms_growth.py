"""Prints how the time of NMS grows with ten times the boxes, for each layout and threshold.

PYTHONPATH=python python benchmarks/nms_growth.py [BOXES]
"""

import sys
import time
import timeit
from functools import partial

import numpy as np

import foveal as fv
from box_layouts import LAYOUTS, Floats

THRESHOLDS = (0, 0.0001, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999)


def seconds(boxes: Floats, threshold: float) -> list[float]:
    """With scores that are random, and that decrease with the index."""
    count = len(boxes)
    calls = [
        partial(fv.nms, boxes.astype(np.float32), order.astype(np.float32), threshold)
        for order in (np.random.default_rng(1).permutation(count), -np.arange(count))
    ]
    return [min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=3)) for call in calls]


def main(count: int = 15_000) -> None:
    print(f"| Layout | Max ms for {10 * count:,} boxes | Max growth from {count:,} | At IoU |")
    print("|---|--:|--:|--:|")
    for layout in LAYOUTS:
        few, many = (
            np.array([seconds(layout(np.random.default_rng(0), size), t) for t in THRESHOLDS])
            for size in (count, 10 * count)
        )
        growth = (many / few).max(axis=1)
        name, worst = layout.__name__.replace("_", " "), THRESHOLDS[growth.argmax()]
        print(f"| {name} | {many.max() * 1e3:.3g} | {growth.max():.1f} | {worst} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Times the demo's calls."""

import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def step(name: str, call: Callable[[], T], describe: Callable[[Any], object] = np.shape) -> T:
    """Prints a call's median time, and what it gave."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    print(f"  {name:<28}{statistics.median(times) * 1e3:8.3f} ms   {describe(result)}")
    return result

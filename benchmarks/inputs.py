"""Inputs and peer set-up that several workloads share."""

import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx_operator import operator_session
from workload import Peer

Floats = NDArray[np.float32]

DATA = Path(os.environ.get("FOVEAL_DATA") or Path(__file__).resolve().parents[2] / "shared/data")


def has_data(name: str) -> bool:
    """Whether a data file exists. Warns if it does not, since its rows are then skipped."""
    if not (DATA / name).exists():
        print(f"Leaving out the rows on {DATA / name}: set FOVEAL_DATA", file=sys.stderr)
    return (DATA / name).exists()


def threads() -> int:
    return int(os.environ["BENCH_THREADS"])


@lru_cache(maxsize=3)
def _drawn(shape: tuple[int, ...], seed: int) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def noise(*shape: int, seed: int = 0) -> Floats:
    return _drawn(shape, seed).copy()


def channels_last(array: Floats) -> Floats:
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def copy_of(floats: int) -> Peer:
    """A copy into preallocated memory, on the benchmark's threads."""

    def setup() -> Callable[[], Any]:
        import torch

        source, target = noise(floats), noise(floats)
        if threads() == 1:
            return partial(np.copyto, target, source)
        return partial(torch.from_numpy(target).copy_, torch.from_numpy(source))

    return Peer("a copy", setup, lambda result: None, is_baseline=True)


def onnx_call(operator: str, inputs: dict[str, Any], **attributes: Any) -> Callable[[], Any]:
    """A call of one ONNX operator in onnxruntime."""
    session = operator_session(operator, inputs, threads(), **attributes)
    return lambda: session.run(None, inputs)[0]

"""Inputs and peer set-up that several workloads share."""

import os
import sys
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx_operator import operator_session
from workload import Call, Peer, Row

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


def against_a_copy(row: Row, shape: tuple[int, ...]) -> Row:
    """foveal's call beside a copy of its result's size, both into preallocated memory."""

    def with_foveal() -> Call:
        return partial(row.foveal(), out=np.empty(shape, np.float32))

    def copy() -> Call:
        import torch

        source, target = noise(prod(shape)), noise(prod(shape))
        if threads() == 1:
            return partial(np.copyto, target, source)
        return partial(torch.from_numpy(target).copy_, torch.from_numpy(source))

    peers = [Peer("a copy", copy, lambda result: None, is_baseline=True)]
    return replace(row, name=f"{row.name}, against a copy", foveal=with_foveal, peers=peers)


def onnx_call(operator: str, inputs: dict[str, Any], **attributes: Any) -> Call:
    """A call of one ONNX operator in onnxruntime."""
    session = operator_session(operator, inputs, threads(), **attributes)
    return lambda: session.run(None, inputs)[0]

"""Runs a model on sample inputs, and compares the outputs of two."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foveal.cli._session import failures_as, open_session

#: After the first run, a model runs at least twice, and until it reaches one of these.
_MAX_SECONDS = 1
_MAX_RUNS = 200


def _in_native_order(array: Any) -> Any:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_samples(path: Path) -> dict[str, Any]:
    with failures_as(f"cannot read {path} as a .npz file"), path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("write it with numpy.savez, with an array named like each input")
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
        # onnxruntime ignores an array's byte order.
        return {name: _in_native_order(np.asarray(each)) for name, each in arrays.items()}


@dataclass(frozen=True)
class Trial:
    outputs: dict[str, Any]
    #: Of the fastest run.
    seconds: float


def _check_types(session: Any, samples: dict[str, Any]) -> None:
    """Of floats, which NumPy makes float64 by default. onnxruntime's error names no input."""
    for each in session.get_inputs():
        given = samples.get(each.name)
        if each.type == "tensor(float)" and given is not None and given.dtype != np.float32:
            raise ValueError(f"{each.name} must be float32, got {given.dtype}")


def try_model(path: Path, name: object, samples: dict[str, Any]) -> Trial:
    session = open_session(path, "foveal optimize --inputs", name)
    with failures_as(f"{name} failed on the sample inputs"):
        _check_types(session, samples)
        names = [each.name for each in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, samples), strict=True))
        times: list[float] = []
        while len(times) < 2 or (sum(times) < _MAX_SECONDS and len(times) < _MAX_RUNS):
            start = time.perf_counter()
            session.run(None, samples)
            times.append(time.perf_counter() - start)
    return Trial(outputs, min(times))


def difference(before: Any, after: Any) -> float:
    """The largest, relative to each value or to the mean magnitude if that is more.

    It is infinite if anything but finite floats differs. A float may be off by its last digit.
    """
    if isinstance(before, list):  # A sequence.
        is_as_long = len(before) == len(after)
        return max(map(difference, before, after), default=0) if is_as_long else math.inf
    before, after = np.asarray(before), np.asarray(after)
    if before.shape != after.shape or before.dtype.kind != "f":
        return 0 if np.array_equal(before, after) else math.inf
    finite = np.isfinite(before) & np.isfinite(after)
    if not np.array_equal(before[~finite], after[~finite], equal_nan=True):
        return math.inf
    last_digit = float(np.finfo(before.dtype).eps)
    before, after = before[finite].astype(np.float64), after[finite].astype(np.float64)
    error, size = np.abs(after - before), np.abs(before)
    differs = error > last_digit * size
    if not differs.any():
        return 0
    return float((error / np.maximum(size, size.mean()))[differs].max()) if size.any() else math.inf

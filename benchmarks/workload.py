"""The definition of a benchmark row."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[..., Any]
#: Makes its inputs, in the layout that suits it best, and returns the call to time.
Setup = Callable[[], Call]

#: These start the names of the rows on whole models, and of those of the sweep for cliffs.
MODEL = "model: "
SWEEP = "sweep: "

#: Interpreters for `Peer.helper`. Paddle cannot share a process with torch, and mmcv needs another
#: version of torch, which `make bench` installs beside this environment.
PADDLE = Path(sys.executable)
MMCV = Path(sys.prefix).parent / "mmcv/bin/python"


def to_numpy(result: Any) -> Any:
    is_bfloat16_tensor = str(getattr(result, "dtype", "")) == "torch.bfloat16"
    return np.asarray(result.float() if is_bfloat16_tensor else result)


def assert_close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, np.reshape(theirs, np.shape(ours)), rtol=1e-4, atol=1e-4)


@dataclass(frozen=True)
class Peer:
    name: str
    setup: Setup
    #: Turns the call's result into what `Row.check` takes. Not timed.
    result: Callable[[Any], Any] = to_numpy
    #: The interpreter of the helper process that makes its calls, if this process cannot.
    helper: Path | None = None
    #: A point of comparison that does different work, so its result is not checked.
    is_baseline: bool = False


@dataclass(frozen=True)
class Row:
    """Building a row must be cheap: inputs are made in the setups."""

    #: The operator, a comma, and the case.
    name: str
    foveal: Setup
    #: Neighbouring rows that share one list object are timed together, and share the peers' times.
    peers: list[Peer]
    #: The unavoidable work, for the floor; evaluated after the setups have run.
    read_bytes: Callable[[], float] = lambda: 0
    written_bytes: Callable[[], float] = lambda: 0
    flops: Callable[[], float] = lambda: 0
    #: Raises unless foveal's result agrees with a peer's.
    check: Callable[[Any, Any], None] = assert_close
    #: Whether to time foveal's call with an earlier result as `out=`, too.
    takes_out: bool = False
    #: The interpreter for foveal's call, if that has to be a peer's. It gets a process of its own.
    helper: Path | None = None
    #: Set on discovery. A helper imports only this one, since it may lack what the others need.
    module: str = ""

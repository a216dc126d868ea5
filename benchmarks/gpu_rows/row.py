from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workload import Call


@dataclass(frozen=True)
class Row:
    name: str
    ours: Call
    peer: str
    theirs: Call
    moved_bytes: int = 0
    flops: int = 0
    #: The largest difference from the peer's result, as a share of its largest magnitude.
    tolerance: float = 1e-4


def put(array: Any) -> Any:
    return torch.from_numpy(np.ascontiguousarray(array)).cuda()

"""How much of their speed the operators keep inside a torch model, whose idle threads spin.

Each call is timed in a training step, and then repeated through the array API with torch asleep.
"""

import argparse
import statistics
import time
import timeit
from collections import defaultdict
from functools import partial
from typing import Any
from unittest import mock

import foveal as fv
from contenders import configure
from page import duration
from workload import Call
from workloads import models

TORCH_FALLS_ASLEEP = 0.5  # seconds

#: An operator's name, its call, and the seconds that it took.
Record = tuple[str, Call, float]


def calls_in(step: Call, module: Any, names: list[str]) -> list[Record]:
    records: list[Record] = []

    def record(name: str, operator: Call, *arguments: Any, **keywords: Any) -> Any:
        call = partial(operator, *arguments, **keywords)
        start = time.perf_counter()
        result = call()
        records.append((name, call, time.perf_counter() - start))
        return result

    recorders: dict[str, Any] = {
        name: partial(record, name, getattr(module, name)) for name in names
    }
    with mock.patch.multiple(module, **recorders):
        step()
    return records


def report(title: str, step: Call, module: Any, names: list[str], rounds: int) -> None:
    inside: dict[str, list[float]] = defaultdict(lambda: [0.0] * rounds)
    alone: dict[str, list[float]] = defaultdict(lambda: [0.0] * rounds)
    step()
    for number in range(rounds):
        records = calls_in(step, module, names)
        time.sleep(TORCH_FALLS_ASLEEP)
        for name, call, seconds in records:
            call()
            repeated = timeit.timeit(call, number=1)
            for key in (name, "all"):
                inside[key][number] += seconds
                alone[key][number] += repeated
    for name in [*names, "all"]:
        slow, fast = statistics.median(inside[name]), statistics.median(alone[name])
        print(f"| {title}: {name} | {duration(slow)} | {duration(fast)} | {fast / slow:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=fv.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    configure(options.threads)
    print(f"{options.threads} thread(s)\n")
    print("| Operator | Inside the model | Alone | Speed kept |\n|---|--:|--:|--:|")
    dense = ["roi_align", "roi_align_backward", "nms"]
    report("Mask R-CNN", models.patched("train_step"), fv, dense, options.rounds)
    sparse = ["rulebook", "conv", "conv_backward"]
    report("SECOND", models.second(True).train_step, fv.sparse, sparse, options.rounds)


if __name__ == "__main__":
    main()

"""Times foveal beside torchvision and torch on a CUDA GPU, and prints a Markdown table."""

import argparse
import pkgutil
import statistics
import sys
import time
import traceback
from collections import Counter
from functools import partial
from importlib import import_module

import torch
import torchvision
from torch.autograd import DeviceType

import foveal as fv
import gpu_rows
from gpu_rows.row import Row
from workload import Call

ROUND_SECONDS = 0.005
MAX_REPEATS = 50
PROFILED_CALLS = 3
#: The patch comes last, since torchvision's calls pass through it even after it is undone.
FAMILIES = sorted(
    (each.name for each in pkgutil.iter_modules(gpu_rows.__path__) if each.name != "row"),
    key=lambda name: name == "patch",
)


def seconds(call: Call, repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def repeats_of(call: Call) -> int:
    return max(2, min(round(ROUND_SECONDS / seconds(call, 2)), MAX_REPEATS))


def medians(calls: list[Call], rounds: int) -> list[float]:
    runs = [(call, repeats_of(call)) for call in calls]
    times = [[seconds(*run) for run in runs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def kernel_seconds(call: Call) -> Counter[str]:
    """The time that a call's kernels and copies take on the device, by name."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(call, PROFILED_CALLS)
    found: Counter[str] = Counter()
    for event in profile.events():
        if event.device_type == DeviceType.CUDA:
            name = event.name.partition("(")[0].rpartition("::")[2]
            found[name] += event.device_time / 1e6 / PROFILED_CALLS
    return found


def ceilings() -> tuple[float, float]:
    """The bandwidth of a copy in bytes per second, and the FLOP/s of a float32 matmul."""
    source, target = torch.randn(2, 8192, 8192, device="cuda")
    copy, product = medians([partial(target.copy_, source), partial(torch.mm, source, source)], 3)
    return 2 * source.nbytes / copy, 2 * 8192**3 / product


def agrees(row: Row) -> bool:
    ours, theirs = (r if isinstance(r, tuple) else (r,) for r in (row.ours(), row.theirs()))
    return all(
        a.shape == b.shape and (a - b).abs().max() <= row.tolerance * b.abs().max()
        for a, b in zip(ours, theirs, strict=True)
    )


def shown(time: float) -> str:
    return f"{time * 1e6:,.0f} us" if time >= 5e-7 else ""


def cells_of(row: Row, rounds: int, bandwidth: float, flops: float) -> list[str]:
    ours, theirs = medians([row.ours, row.theirs], rounds)
    kernels = kernel_seconds(row.ours)
    return [
        row.name,
        shown(ours),
        shown(kernels.total()),
        shown(max(row.moved_bytes / bandwidth, row.flops / flops)),
        f"{row.peer}, {shown(theirs)}",
        shown(kernel_seconds(row.theirs).total()),
        f"{theirs / ours:.3g}x",
        ", ".join(f"{name} {time * 1e6:.0f}" for name, time in kernels.most_common(12)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--kernels", action="store_true", help="add a column of each kernel's time")
    options = parser.parse_args()
    bandwidth, flops = ceilings()
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, torchvision "
        f"{torchvision.__version__}. A copy moves {bandwidth / 1e12:.2f} TB/s, and a float32 "
        f"product does {flops / 1e12:.0f} TFLOP/s.\n"
    )
    print("| Workload | Call | Kernels | Floor | Peer's call | Peer's kernels | Ratio |")
    print("|---|--:|--:|--:|---|--:|--:|")
    problems = []
    for family in options.families or FAMILIES:
        try:
            for row in import_module(f"gpu_rows.{family}").rows():
                if not agrees(row):
                    problems.append(f"{row.name} differs from its peer")
                cells = cells_of(row, options.rounds, bandwidth, flops)
                print(f"| {' | '.join(cells if options.kernels else cells[:-1])} |", flush=True)
        except Exception:  # The other families are still worth their time on the GPU.
            traceback.print_exc()
            problems.append(f"{family} lost rows")
    if problems:
        sys.exit(f"Failed: {'; '.join(problems)}")


if __name__ == "__main__":
    # As foveal.torch does by default. The peers check no values at all.
    with fv.context(check_values="deferred"):
        main()

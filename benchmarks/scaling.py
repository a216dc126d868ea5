"""Measures how time and memory grow from a usual size to ten times that, on one thread.

A run of every row rewrites the table in docs/scaling.md. It needs Linux, and the `cli` extra.
"""

import argparse
import ctypes
import os
import re
import resource
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np

import foveal as fv
import page
from scaled_calls import Call, Rows, rows_in

PAGE = Path(__file__).resolve().parents[1] / "docs/scaling.md"
HEADER = ["Operator: the size that grows", "ms", "Growth", "Cold", "Faults", "MiB", "Growth"]
M_MMAP_THRESHOLD = -3


class Cost(NamedTuple):
    seconds: float
    cold_seconds: float
    faults: int
    mebibytes: float


def cache_evictor() -> Call:
    """A read of three times the largest cache, on pages small enough to replace the TLB too."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kibibytes = max((int(size.read_text().rstrip("K\n")) for size in sizes), default=1 << 16)
    return np.frombuffer(b"1" * (3 * 1024 * kibibytes), np.int64).max


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def resident_mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_mebibytes(call: Call) -> float:
    limit = fv.get_cache_limit()
    fv.set_cache_limit(0)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mebibytes("VmRSS")
    call()
    peak = resident_mebibytes("VmHWM") - before
    fv.set_cache_limit(limit)
    return peak


def measure(call: Call, evict: Call) -> Cost:
    """Times are minima."""
    peak = peak_mebibytes(call)
    repeats = int(np.clip(0.15 / timeit.timeit(call, number=1), 3, 30))
    before = page_faults()
    warm = min(timeit.repeat(call, number=1, repeat=repeats))
    faults = (page_faults() - before) // repeats
    cold = min(timeit.repeat(call, setup=evict, number=1, repeat=min(repeats, 6)))
    return Cost(warm, cold, faults, peak)


def cells(usual: Cost, large: Cost) -> list[str]:
    return [
        f"{usual.seconds * 1e3:.3g}",
        f"{large.seconds / usual.seconds:.1f}",
        f"{large.cold_seconds / usual.cold_seconds:.1f}",
        f"{large.faults:,}" if large.faults else "",
        f"{usual.mebibytes:.1f}",
        f"{large.mebibytes / usual.mebibytes:.1f}" if usual.mebibytes > 0.5 else "",
    ]


def mark_calls(rows: Rows) -> None:
    """Makes each call between two of a system call, at which callgrind writes its count."""
    for make in rows.values():
        for call in make(1), make(10):
            os.getppid()
            call()
            os.getppid()


def print_instructions(rows: Rows, words: list[str], folder: Path) -> None:
    """Their growth is the algorithm's, whatever the caches and the branch predictor do."""
    options = ["--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={folder}/count"]
    program = [sys.executable, __file__, "--mark", *words]
    subprocess.run(["valgrind", "--quiet", *options, *program], check=True)
    for number, name in enumerate(rows):
        dumps = ((folder / f"count.{4 * number + part}").read_text() for part in (2, 4))
        usual, large = (int(re.findall(r"^totals: (\d+)", dump, re.M)[0]) for dump in dumps)
        print(f"{name} | {usual:,} instructions | {large / usual:.1f}")


def measured(rows: Rows) -> list[list[str]]:
    # Otherwise malloc would keep the small size's memory, and fault in only the large one's.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 17)
    evict, table = cache_evictor(), []
    print(*HEADER, sep=" | ")
    for name, make in rows.items():
        table.append([name, *cells(measure(make(1), evict), measure(make(10), evict))])
        print(*table[-1], sep=" | ", flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="substrings of the names of rows to print")
    parser.add_argument("--instructions", action="store_true", help="count those, with valgrind")
    parser.add_argument("--mark", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    fv.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        rows = rows_in(Path(folder))
        if options.only:
            rows = {name: rows[name] for name in rows if any(w in name for w in options.only)}
        if not rows:
            parser.error(f"no row is named like {options.only}")
        if options.mark:
            return mark_calls(rows)
        if options.instructions:
            return print_instructions(rows, options.only, Path(folder))
        table = measured(rows)
    if not options.only:
        page.write_into(PAGE, page.table(HEADER, "lrrrrrr", table), "make scaling")


if __name__ == "__main__":
    main()

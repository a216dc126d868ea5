"""Measures how time and memory grow from a usual size to ten times that, on one thread.

A run of every row rewrites the table in docs/scaling.md. It needs Linux, and the `cli` extra.
"""

import argparse
import ctypes
import re
import resource
import tempfile
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np

import foveal as fv
import page
from scaled_calls import Call, rows_in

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="substrings of the names of rows to print")
    words = parser.parse_args().only
    fv.set_num_threads(1)
    # Otherwise malloc would keep the small size's memory, and fault in only the large one's.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 17)
    evict, rows = cache_evictor(), []
    print(*HEADER, sep=" | ")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in rows_in(Path(folder)).items():
            if not words or any(word in name for word in words):
                rows.append([name, *cells(measure(make(1), evict), measure(make(10), evict))])
                print(*rows[-1], sep=" | ", flush=True)
    if not rows:
        parser.error(f"no row is named like {words}")
    if not words:
        page.write_into(PAGE, page.table(HEADER, "lrrrrrr", rows), "make scaling")


if __name__ == "__main__":
    main()

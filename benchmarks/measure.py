"""Times rows at this process's thread count."""

import os
import statistics
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import foveal as fv
import workloads
from contenders import LocalPeer, RemotePeer, foveal_as_peer, sample_foveal, shutdown_helpers
from machine import Peaks
from page import duration
from results import Timing
from workload import SWEEP, Row

DROP_FACTOR = 2.0  # A peer this many times slower than the best one is dropped.
RETRY_SECONDS = 0.5  # But one that takes less than this always gets a second round.
SHORT_CALL_SECONDS = 0.005  # Calls shorter than this get a warm-up before each sample.


class Budget(NamedTuple):
    """Runs `min_rounds`, then continues up to `max_rounds` until `seconds` have passed."""

    min_rounds: int
    max_rounds: int
    seconds: float
    sample_seconds: float


FOR_WORKLOADS = Budget(3, 15, 2, 0.02)
FOR_SWEEP = Budget(5, 15, 0.15, 0.002)
FOR_CLIFFS = Budget(9, 45, 1, 0.005)

#: A row's name and a field of Timing, or PEER and a peer's name.
Key = tuple[str, str]
PEER = ""
#: Repeats a call for at least so many seconds, and gives the seconds per call.
Contender = Callable[[float], float]


def set_up(rows: list[Row], alone: bool) -> dict[Key, Contender]:
    """Sets up the contenders of rows that share their peers, and compares their results."""
    threads = fv.get_num_threads()
    contenders: dict[Key, Contender] = {}
    results = []
    for row in rows:
        if row.helper:
            remote = RemotePeer(row.helper, row, foveal_as_peer(row))
            results.append(remote.result())
            contenders[row.name, "foveal"] = remote.sample
            continue
        call = row.foveal()
        results.append(call())
        contenders[row.name, "foveal"] = partial(sample_foveal, call, threads)
        if row.takes_out:
            with_out = partial(call, out=call())
            contenders[row.name, "with_out"] = partial(sample_foveal, with_out, threads)
        if row.name.startswith(SWEEP) and threads > 1:
            contenders[row.name, "on_one_thread"] = partial(sample_foveal, call, 1)
    for peer in [] if alone else rows[0].peers:
        contender = RemotePeer(peer.helper, rows[0], peer) if peer.helper else LocalPeer(peer)
        contenders[PEER, peer.name] = contender.sample
        theirs = contender.result()
        for row, ours in zip(rows, results, strict=True):
            if not peer.is_baseline:
                row.check(ours, theirs)
    return contenders


def time_interleaved(contenders: dict[Key, Contender], budget: Budget) -> dict[Key, float]:
    """Each contender's median seconds per call, over interleaved rounds."""
    samples: dict[Key, list[float]] = {key: [] for key in contenders}
    ours = [key for key in contenders if key[0] != PEER]
    peers = [key for key in contenders if key[0] == PEER]
    deadline = time.perf_counter() + budget.seconds
    for number in range(budget.max_rounds):
        if number >= budget.min_rounds and time.perf_counter() > deadline:
            break
        for key in ours + peers:
            # The other contenders have evicted the caches, which matters only to a short call.
            if number > 0 and samples[key][0] < SHORT_CALL_SECONDS:
                contenders[key](budget.sample_seconds)
            samples[key].append(contenders[key](budget.sample_seconds))
        ours.append(ours.pop(0))  # Rotate which one runs right after the peers.
        best = min((min(samples[key]) for key in peers), default=0)
        # A first sample may be mostly page faults.
        limit = max(DROP_FACTOR * best, RETRY_SECONDS if number == 0 else 0)
        peers = [key for key in peers if min(samples[key]) < limit]
    return {key: statistics.median(times) for key, times in samples.items()}


def timing_of(row: Row, medians: dict[Key, float], peaks: Peaks) -> Timing:
    def of(owner: str) -> dict[str, float]:
        return {what: seconds for (whose, what), seconds in medians.items() if whose == owner}

    ours = of(row.name)
    return Timing(
        foveal=ours["foveal"],
        floor=peaks.floor(row.read_bytes(), row.written_bytes(), row.flops()),
        peers=of(PEER),
        with_out=ours.get("with_out", 0),
        on_one_thread=ours.get("on_one_thread", 0),
        share_of_peak=row.flops() / peaks.flops / ours["foveal"],
    )


def progress_line(name: str, timing: Timing) -> str:
    line = f"{name:<64}{duration(timing.foveal):>10}"
    if timing.peers:
        line += f"{timing.ratio:8.3g}x {timing.fastest_peer}"
    if timing.on_one_thread:
        line += f"; {timing.on_one_thread / timing.foveal:.2f}x one thread"
    if name.startswith(SWEEP) and timing.cliffs():
        line += f"  CLIFF: {', '.join(timing.cliffs())}"
    return line


def time_together(rows: list[Row], peaks: Peaks, rounds: int | None, alone: bool) -> list[Timing]:
    contenders = set_up(rows, alone)

    def timings(budget: Budget) -> list[Timing]:
        medians = time_interleaved(contenders, budget)
        return [timing_of(row, medians, peaks) for row in rows]

    is_of_sweep = rows[0].name.startswith(SWEEP)
    budget = FOR_SWEEP if is_of_sweep else FOR_WORKLOADS
    if rounds is not None:
        return timings(budget._replace(min_rounds=rounds, max_rounds=rounds))
    found = timings(budget)
    return timings(FOR_CLIFFS) if is_of_sweep and any(t.cliffs() for t in found) else found


def measure(
    names: list[str], rounds: int | None, alone: bool
) -> tuple[Peaks, dict[str, Timing | None]]:
    """A row that fails is reported and gets None, so that the others' times are not lost."""
    # LLVM's OpenMP would spin for 200 ms after each sample. This still bridges a peer's calls.
    os.environ["KMP_BLOCKTIME"] = "5"
    peaks = Peaks.measure(fv.get_num_threads())
    timings: dict[str, Timing | None] = dict.fromkeys(names)
    chosen = [row for row in workloads.rows() if row.name in timings]
    for _, group in groupby(chosen, key=lambda row: id(row.peers)):
        rows = list(group)
        try:
            for row, timing in zip(rows, time_together(rows, peaks, rounds, alone), strict=True):
                timings[row.name] = timing
                print(progress_line(row.name, timing), flush=True)
        except Exception:
            print(f"{rows[0].name} FAILED\n{traceback.format_exc()}", flush=True)
    shutdown_helpers()
    return peaks, timings

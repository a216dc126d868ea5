"""Timed calls, in this process or in a helper process."""

import ctypes
import ctypes.util
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import foveal as fv
import workloads
from workload import Call, Peer


def configure(threads: int) -> None:
    """Sets this process's thread counts, before any peer is imported."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BENCH_THREADS"):
        os.environ[name] = str(threads)
    os.environ["OPENCV_FOR_THREADS_NUM"] = os.environ["RAYON_NUM_THREADS"] = str(threads)
    fv.set_num_threads(threads)
    if sys.platform == "linux":
        # Keep freed memory, so that page faults count on neither side.
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(ctypes.util.find_library("c"))
        libc.mallopt(m_trim_threshold, -1)
        libc.mallopt(m_mmap_max, 0)


def fresh_process(threads: int) -> ProcessPoolExecutor:
    """Peers read their thread count once, at import."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), configure, (threads,))


def wait_for_idle_threads() -> None:
    """OpenMP's threads spin for a while after a call, on the next contender's cores."""
    for _ in range(100 if fv.get_num_threads() > 1 else 0):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def seconds_per_call(call: Call, min_seconds: float) -> float:
    """The mean over enough calls to be measurable."""
    calls, elapsed = 0, 0.0
    while elapsed < min_seconds:
        batch = max(calls // 2, 1)
        start = time.perf_counter()
        for _ in range(batch):
            call()
        elapsed += time.perf_counter() - start
        calls += batch
    return elapsed / calls


def sample_foveal(call: Call, threads: int, min_seconds: float) -> float:
    usual = fv.get_num_threads()
    fv.set_num_threads(threads)
    try:
        return seconds_per_call(call, min_seconds)
    finally:
        fv.set_num_threads(usual)


class LocalPeer:
    def __init__(self, peer: Peer) -> None:
        self._call = peer.setup()
        self._convert = peer.result

    def result(self) -> Any:
        result = self._convert(self._call())
        wait_for_idle_threads()
        return result

    def sample(self, min_seconds: float) -> float:
        seconds = seconds_per_call(self._call, min_seconds)
        wait_for_idle_threads()
        return seconds


@cache
def _helper() -> ProcessPoolExecutor:
    return fresh_process(fv.get_num_threads())


@lru_cache(maxsize=1)
def _peer_named(row_name: str, peer_name: str) -> LocalPeer:
    (row,) = (row for row in workloads.rows() if row.name == row_name)
    (peer,) = (peer for peer in row.peers if peer.name == peer_name)
    return LocalPeer(peer)


def _serve(row_name: str, peer_name: str, method: str, *arguments: Any) -> Any:
    os.dup2(2, 1)  # What a peer prints must stay out of the results.
    return getattr(_peer_named(row_name, peer_name), method)(*arguments)


class RemotePeer:
    """A peer in the helper process, which sleeps while the others are timed."""

    def __init__(self, row_name: str, peer: Peer) -> None:
        self._serve = partial(_serve, row_name, peer.name)

    def result(self) -> Any:
        return _helper().submit(self._serve, "result").result()

    def sample(self, min_seconds: float) -> float:
        return float(_helper().submit(self._serve, "sample", min_seconds).result())


def shutdown_helper() -> None:
    _helper().shutdown()
    _helper.cache_clear()

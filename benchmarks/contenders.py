"""Timed calls, in this process or in a helper process."""

import ctypes
import ctypes.util
import multiprocessing
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from pathlib import Path
from subprocess import PIPE
from typing import Any

import foveal as fv
import workloads
from workload import Call, Peer, Row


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


def foveal_as_peer(row: Row) -> Peer:
    return Peer("foveal", row.foveal, lambda result: result)


@lru_cache(maxsize=1)
def _peer_named(module: str, row_name: str, peer_name: str) -> LocalPeer:
    (row,) = (row for row in workloads.rows(module) if row.name == row_name)
    (peer,) = (peer for peer in [foveal_as_peer(row), *row.peers] if peer.name == peer_name)
    return LocalPeer(peer)


def _serve() -> None:
    """A helper answers the pickled requests on its input, until that is closed."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a peer prints must stay out of the replies.
    configure(int(os.environ["BENCH_THREADS"]))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        names, method, *arguments = pickle.load(sys.stdin.buffer)
        reply = getattr(_peer_named(*names), method)(*arguments)
        pickle.dump(reply, replies)
        replies.flush()


#: By interpreter, and by whether it makes foveal's calls.
_helpers: dict[tuple[Path, bool], Any] = {}


class RemotePeer:
    """A peer in a helper process, which sleeps while the others are timed."""

    def __init__(self, python: Path, row: Row, peer: Peer) -> None:
        self._key, self._names = (python, peer.name == "foveal"), (row.module, row.name, peer.name)
        if self._key not in _helpers:
            _helpers[self._key] = subprocess.Popen([python, __file__], stdin=PIPE, stdout=PIPE)

    def _ask(self, *request: Any) -> Any:
        helper = _helpers[self._key]
        try:
            pickle.dump((self._names, *request), helper.stdin)
            helper.stdin.flush()
            return pickle.load(helper.stdout)
        except (EOFError, BrokenPipeError):
            # It has printed why. The next row gets a new one.
            status = _helpers.pop(self._key).wait()
            raise RuntimeError(f"{self._names[-1]}'s helper ended with status {status}") from None

    def result(self) -> Any:
        return self._ask("result")

    def sample(self, min_seconds: float) -> float:
        return float(self._ask("sample", min_seconds))


def shutdown_helpers() -> None:
    while _helpers:
        _helpers.popitem()[1].communicate()


if __name__ == "__main__":
    _serve()

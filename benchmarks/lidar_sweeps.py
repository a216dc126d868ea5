"""The time per sweep of mmdet3d's LiDAR detectors at their real size, and foveal's share of it.

That share is all the time in `foveal.torch`'s operators and in the functions of `patch_mmcv`.
"""

import argparse
import statistics
import sys
import time
import timeit
from pathlib import Path
from types import FrameType
from typing import Any

import foveal as fv
from contenders import configure
from page import duration

SSD_POINTS = 16384  # As its test pipeline samples.


class ShareTimer:
    """A profile function that adds up the time from entering foveal to leaving it."""

    def __init__(self) -> None:
        self.folder = str(Path(fv.__file__).parent)
        self.entry: FrameType | None = None
        self.seconds = 0.0

    def __call__(self, frame: FrameType, event: str, _argument: Any) -> None:
        code = frame.f_code
        if event == "call" and self.entry is None:
            # A container runs torch's own layers.
            if code.co_filename.startswith(self.folder) and "containers" not in code.co_filename:
                self.entry = frame
                self.seconds -= time.perf_counter()
        elif event == "return" and frame is self.entry:
            self.entry = None
            self.seconds += time.perf_counter()


def report(name: str, rounds: int) -> None:
    from lidar_detectors import LidarDetector

    detector = LidarDetector(name)
    if name == "3DSSD":
        detector.clouds = [detector.clouds[0][:SSD_POINTS]]
    detector.calibrate()
    totals, shares = [], []
    for _ in range(rounds):
        totals.append(timeit.timeit(detector.infer, number=1))
        timer = ShareTimer()  # In a run of its own, since it slows Python down.
        sys.setprofile(timer)
        detector.infer()
        sys.setprofile(None)
        shares.append(timer.seconds)
    total, share = statistics.median(totals), statistics.median(shares)
    points = len(detector.clouds[0])
    print(f"| {name} | {points:,} | {duration(total)} | {duration(share)} | {share / total:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=fv.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    configure(options.threads)

    from foveal.torch import patch_mmcv, patch_spconv
    from lidar_detectors import DETECTORS

    print(f"{options.threads} thread(s)\n")
    print("| Detector | Points | Per sweep | In foveal | Share |\n|---|--:|--:|--:|--:|")
    with patch_mmcv(), patch_spconv():
        for name in DETECTORS:
            report(name, options.rounds)


if __name__ == "__main__":
    main()

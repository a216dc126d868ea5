"""Real models, photos and sweeps, which live outside the repository."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("FOVEAL_DATA") or Path(__file__).resolve().parents[2] / "shared/data")
#: The files in lidar/.
SWEEPS = [
    "kitti_000000_360.bin",
    "kitti_000008_front.bin",
    "nuscenes_lidar_top.pcd.bin",
    "small_gicp_source.ply",
]


def real_data(name):
    """The path of a file there. Without it the test is skipped, or in CI fails."""
    path = FOLDER / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent: set FOVEAL_DATA")
    return path

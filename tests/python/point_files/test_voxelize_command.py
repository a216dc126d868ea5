from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from foveal.cli import main
from point_writers import FILES, las
from real_data import real_data

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_the_command_reports_and_draws(capsys):
    np.save("a.npy", [[0.5, 0.5, 0], [0.6, 0.5, 0], [3.5, 1.5, 0], [9, 0, 0], [np.nan, 0, 0]])
    grid = ["--voxel-size", "1", "--range", "0", "0", "-1", "4", "2", "1", "--max-points", "1"]
    assert main(["voxelize", "a.npy", *grid, "-o", "a.png"]) == 0
    report = capsys.readouterr().out
    assert "4 x 2 x 2 cells" in report
    assert "dropped: 3 (1 outside the range, 1 not finite, 1 over a cap)" in report
    assert "voxels:  2," in report
    cells = np.asarray(Image.open("a.png").resize((4, 2), Image.Resampling.NEAREST))
    assert (cells != cells[0, 0]).any(axis=2).tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]


@pytest.mark.parametrize("name", ["a.pcd", "b.txt", "absent/b.png"])
def test_the_command_refuses_a_bad_output_and_leaves_no_file(capsys, name):
    Path("a.pcd").write_bytes(FILES["binary.PCD"])
    assert main(["voxelize", "a.pcd", "-o", name]) == 1
    assert name in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().iterdir()] == [FILES["binary.PCD"]]


def test_the_command_has_presets_and_names_a_bad_file(capsys):
    Path("cut.bin").write_bytes(bytes(18))
    assert main(["voxelize", "cut.bin"]) == 1
    assert "truncated" in capsys.readouterr().err
    sweep = real_data("lidar/kitti_000008_front.bin")
    assert main(["voxelize", str(sweep), "--preset", "SECOND"]) == 0
    assert "voxels:  13,092" in capsys.readouterr().out
    assert Image.open(f"{sweep.name}.png").size == (1408, 1600)


@pytest.mark.parametrize("bounds", ["", "--range 500000 5400000 0 500001 5400010 1"])
def test_the_command_keeps_a_utm_clouds_detail(capsys, bounds):
    line = [500_000.05, 5_400_000.05, 0.05] + np.arange(100)[:, None] * [0, 0.1, 0]
    Path("a.laz").write_bytes(las(line, compress=True))
    assert main(["voxelize", "a.laz", "--voxel-size", "0.1", *bounds.split()]) == 0
    assert "dropped: 0\nvoxels:  100," in capsys.readouterr().out


def test_the_command_does_not_draw_over_a_sweep_behind_a_link(capsys):
    Path("a.png").write_bytes(FILES["binary.PCD"])
    Path("a.pcd").symlink_to("a.png")
    assert main(["voxelize", "a.pcd", "-o", "a.png"]) == 1
    assert "the sweep itself" in capsys.readouterr().err
    assert Path("a.png").read_bytes() == FILES["binary.PCD"]


def test_the_command_escapes_a_name(capsys):
    Path("\x1b[2J.xyz").write_text("1 2 1\n")
    assert main(["voxelize", "\x1b[2J.xyz"]) == 0
    assert r"picture: \x1b[2J.xyz.png" in capsys.readouterr().out

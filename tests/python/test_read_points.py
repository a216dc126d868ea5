import json
import struct

import lzf
import numpy as np
import pytest
from PIL import Image

import foveal as fv
from foveal.cli import main
from real_data import real_data

POINTS = np.float32([[1.5, -2, 3, 0.25], [4, 5, -6.5, 0.5], [7, 8, 9, 0.75]])


def pcd(encoding, body, fields="intensity x y z", types="F F F F", counts="1 1 1 1"):
    sizes = " ".join("4" for _ in fields.split())
    return (
        f"# made by a test\nVERSION 0.7\nFIELDS {fields}\nSIZE {sizes}\nTYPE {types}\n"
        f"COUNT {counts}\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA {encoding}\n"
    ).encode() + body


def compressed(raw):
    packed = lzf.compress(raw, 2 * len(raw))
    return struct.pack("<II", len(packed), len(raw)) + packed


def ply(encoding, body):
    properties = "".join(f"property float {name}\n" for name in ("intensity", "x", "y", "z"))
    return f"ply\nformat {encoding} 1.0\nelement vertex 3\n{properties}end_header\n".encode() + body


def text(rows, separator=" ", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


STORED = np.roll(POINTS, 1, axis=1)
FILES = {
    "sweep.bin": POINTS.tobytes(),
    "ascii.pcd": pcd("ascii", text(STORED)),
    "windows.PCD": pcd("ascii", text(STORED, "\t", " \n")).replace(b"\n", b"\r\n"),
    "binary.pcd": pcd("binary", STORED.tobytes()),
    "compressed.pcd": pcd("binary_compressed", compressed(STORED.T.tobytes())),
    "ascii.ply": ply("ascii", text(STORED)),
    "little.ply": ply("binary_little_endian", STORED.tobytes()),
    "big.ply": ply("binary_big_endian", STORED.astype(">f4").tobytes()),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, data, **options):
        (tmp_path / name).write_bytes(data)
        return fv.io.read_points(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize("name", FILES)
def test_reads_each_format_with_the_position_first(read, name):
    points = read(name, FILES[name])
    assert (points.dtype, points.flags.writeable) == (np.float32, True)
    np.testing.assert_array_equal(points, POINTS)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_anywhere_is_refused(read, name):
    data = FILES[name]
    # A cut inside the last number of a text, or between the points of a .bin, leaves a valid file.
    for length in range(len(data.rstrip()) - 2):
        if not (name.endswith(".bin") and length % 16 == 0):
            with pytest.raises(ValueError, match=f"{name}: .*truncated"):
                read(name, data[:length])


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.pcd", pcd("ascii", text(STORED[:, :3])), "says 4 columns, and point 1 has 3"),
        ("a.ply", ply("ascii", text(np.tile(STORED, 2))), "says 4 columns, and point 1 has 8"),
        ("a.pcd", pcd("ascii", text(STORED) * 2), "says 3 points, and 6 follow"),
        ("a.pcd", pcd("binary", STORED.tobytes() * 2), "says 48 bytes of data, and 96 follow"),
        ("a.pcd", pcd("ascii", text(STORED).replace(b".", b",")), "damaged"),
        ("a.ply", ply("ascii", text(STORED).replace(b".", b",")), "damaged"),
        ("a.pcd", pcd("binary_compressed", struct.pack("<II", 2, 48) + b"\xff\xff"), "damaged"),
        ("a.pcd", pcd("binary", b"", counts="1 1 1"), "disagree on the number of columns"),
        ("a.pcd", pcd("binary", b"", counts="1 1 1 999999999"), "COUNT"),
        ("a.pcd", pcd("ascii", text(STORED), fields="a b c d"), "fields x, y and z"),
        ("a.bin", np.random.default_rng(0).random((99, 4)).tobytes(), "not little-endian float32"),
        ("a.las", b"", "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_file_is_refused_with_the_cause(read, name, data, words):
    with pytest.raises(ValueError, match=words):
        read(name, data)


def test_pcd_colours_padding_and_fields_of_several_numbers(read):
    colours = np.uint32([0xFF102030, 0xFFFFFFFF, 1])
    pairs = np.float32([[1, 2], [3, 4], [5, 6]])
    raw = POINTS[:, :3].T.tobytes() + colours.tobytes() + bytes(12) + pairs.tobytes()
    layout = {"fields": "x y z rgb _ pair", "types": "F F F F U F", "counts": "1 1 1 1 1 2"}
    points = read("a.pcd", pcd("binary_compressed", compressed(raw), **layout))
    assert points[:, 3:].tolist() == [[0x102030, 1, 2], [0xFFFFFF, 3, 4], [1, 5, 6]]


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    for array in (np.asfortranarray(POINTS, ">f8"), np.rec.fromarrays(STORED.T, names="i,x,y,z")):
        np.save(path, array)
        np.testing.assert_array_equal(fv.io.read_points(path), POINTS)
    with pytest.raises(ValueError, match="has 4 columns, not the 5"):
        fv.io.read_points(path, columns=5)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        fv.io.read_points(path)
    for shape, words in [((3, 100), "transpose"), ((12,), r"\[P, F\]")]:
        np.save(path, np.zeros(shape))
        with pytest.raises(ValueError, match=words):
            fv.io.read_points(path)


@pytest.mark.parametrize("name", ["lamppost", "colored_cloud", "car6", "milk_color"])
def test_real_pcd_files(name):
    stats = json.loads(real_data("expected/pointcloud_stats.json").read_text())[f"{name}.pcd"]
    points = fv.io.read_points(real_data(f"pointclouds/{name}.pcd"))
    assert points.shape == (stats["points"], len(stats["fields"]))
    xyz = points[:, :3]
    found = {"first": xyz[0], "last": xyz[-1], "min": xyz.min(axis=0), "max": xyz.max(axis=0)}
    for key, value in found.items():
        np.testing.assert_array_equal(value, np.float32(stats[f"{key}_xyz"]))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "sweep",
    [
        "kitti_000000_360.bin",
        "kitti_000008_front.bin",
        "nuscenes_lidar_top.pcd.bin",
        "small_gicp_source.ply",
    ],
)
def test_a_bin_whose_name_and_columns_disagree_is_refused(read, sweep, shuffled):
    rng = np.random.default_rng(0)
    points = fv.io.read_points(real_data(f"lidar/{sweep}"))[:12000]
    points = np.hstack([points, rng.random((len(points), 2), np.float32)])
    points = rng.permutation(points) if shuffled else points
    for columns in (3, 4, 5, 6):
        data = points[:, :columns].tobytes()
        period = columns if shuffled else ""  # Lasers that alternate can double it.
        for name, meant in [("a.bin", 4), ("a.pcd.bin", 5)]:
            assert read(name, data, columns=columns).shape == (12000, columns)
            if columns == meant:
                assert read(name, data).shape == (12000, columns)
            else:
                with pytest.raises(ValueError, match=f"means {meant} columns.*every {period}"):
                    read(name, data)


def test_the_command_reports_and_draws(tmp_path, capsys):
    sweep, picture = tmp_path / "a.npy", tmp_path / "a.png"
    np.save(sweep, [[0.5, 0.5, 0], [0.6, 0.5, 0], [3.5, 1.5, 0], [9, 0, 0], [np.nan, 0, 0]])
    grid = ["--voxel-size", "1", "--range", "0", "0", "-1", "4", "2", "1", "--max-points", "1"]
    assert main(["voxelize", str(sweep), *grid, "-o", str(picture)]) == 0
    report = capsys.readouterr().out
    assert "4 x 2 x 2 cells" in report
    assert "dropped: 3 (1 outside the range, 1 not finite, 1 over a cap)" in report
    assert "voxels:  2," in report
    cells = np.asarray(Image.open(picture).resize((4, 2), Image.Resampling.NEAREST))
    assert (cells != cells[0, 0]).any(axis=2).tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]


@pytest.mark.parametrize("name", ["a.pcd", "b.txt", "absent/b.png"])
def test_the_command_refuses_a_bad_output_and_leaves_no_file(tmp_path, capsys, name):
    sweep = tmp_path / "a.pcd"
    sweep.write_bytes(FILES["binary.pcd"])
    assert main(["voxelize", str(sweep), "-o", str(tmp_path / name)]) == 1
    assert name in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FILES["binary.pcd"]]


def test_the_command_has_presets_and_names_a_bad_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.bin").write_bytes(bytes(18))
    assert main(["voxelize", "cut.bin"]) == 1
    assert "truncated" in capsys.readouterr().err
    sweep = real_data("lidar/kitti_000008_front.bin")
    assert main(["voxelize", str(sweep), "--preset", "SECOND"]) == 0
    assert "voxels:  13,092" in capsys.readouterr().out
    assert Image.open(tmp_path / f"{sweep.name}.png").size == (1408, 1600)

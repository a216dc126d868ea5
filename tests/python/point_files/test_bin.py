import numpy as np
import pytest

import foveal as fv
from real_data import SWEEPS, real_data

COLUMNS = {"a.bin": 4, "a.pcd.bin": 5}


def cloud(count, columns):
    """A position, an intensity, and further features that are all alike."""
    points = np.random.default_rng(0).random((count, max(columns, 3)), np.float32)
    points[:, :3] = points[:, :3] * [100, 100, 4] - [50, 50, 3]
    return points


def check_width(read, points, hint):
    data, columns = points.tobytes(), points.shape[1]
    for name, implied in COLUMNS.items():
        np.testing.assert_array_equal(read(name, data, columns=columns), points)
        if columns == implied:
            np.testing.assert_array_equal(read(name, data), points)
        else:
            with pytest.raises(ValueError, match=f"means {implied} columns.*every {hint}"):
                read(name, data)


@pytest.mark.parametrize("columns", [*range(3, 17), 20, 23])
@pytest.mark.parametrize("padding", [None, 0, np.nan, -1e9])
def test_the_numbers_show_how_many_columns_there_are(read, columns, padding):
    points = cloud(600, columns)
    if padding is not None:
        points = np.pad(points, [(10_000, 30_000), (0, 0)], constant_values=padding)
    check_width(read, points, f"{columns}:")


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("sweep", SWEEPS)
def test_real_sweeps_with_other_columns(read, sweep, shuffled):
    rng = np.random.default_rng(0)
    points = fv.io.read_points(real_data(f"lidar/{sweep}"))[:12000]
    points = np.hstack([points, rng.random((len(points), 8), np.float32)])
    points = rng.permutation(points) if shuffled else points
    # With only x, y and z, interleaved lasers can multiply the period.
    check_width(read, points[:, :3], "3:" if shuffled else "(3|6|12):")
    for columns in range(4, 13):
        check_width(read, points[:, :columns], f"{columns}:")


@pytest.mark.parametrize("count", [0, 1, 2, 5, 30, 100_000])
def test_without_other_evidence_the_suffix_gives_the_columns(read, count):
    noise = np.random.default_rng(0).standard_normal((count, 4), np.float32)
    for points in (noise, 0 * noise, cloud(count, 4)):
        np.testing.assert_array_equal(read("a.bin", points.tobytes()), points)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<i4", "S16"])
def test_numbers_of_another_type_are_refused(read, dtype):
    data = (1000 * cloud(99, 4)).astype(dtype).tobytes()
    with pytest.raises(ValueError, match="not little-endian float32"):
        read("a.bin", data.replace(b"\0", b" ") if dtype == "S16" else data)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("shape", [(40, 40, 2), (40, 40, 4), (9, 3, 5), (200, 2, 2), (99, 4, 1)])
@pytest.mark.parametrize("axes", [[0, 1, 2], [2, 1, 0]])
def test_a_lattice_is_not_taken_for_wider_points(read, name, shape, axes):
    points = np.ones((np.prod(shape), COLUMNS[name]), np.float32)
    points[:, axes] = np.indices(shape).reshape(3, -1).T / 2
    np.testing.assert_array_equal(read(name, points.tobytes()), points)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("missing", [0, np.nan])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
@pytest.mark.parametrize("returns", [2, 3])
def test_later_returns_are_not_taken_for_more_columns(read, name, missing, share, returns):
    points = np.repeat(cloud(3000, COLUMNS[name])[:, None], returns, axis=1)
    points[:, 1:, :4] *= [1.1, 1.1, 1.1, 0.3]
    points[np.random.default_rng(1).random(3000) >= share, 1:] = missing
    np.testing.assert_array_equal(read(name, points.tobytes()), np.concatenate(points))


@pytest.mark.parametrize("columns", [8, 12, 16])
@pytest.mark.parametrize("features", [1, [1, 0, 0, 0], [0, 0, 0, 1], 100])
def test_a_smooth_scan_with_more_columns_is_refused(read, columns, features):
    points, turn = cloud(4000, columns), np.linspace(0, 20, 4000)
    points[:, :3] = np.column_stack([30 * np.cos(turn), 30 * np.sin(turn), turn / 10 - 2])
    points[:, 4:] *= np.resize(features, columns - 4)
    with pytest.raises(ValueError, match=f"every {columns}:"):
        read("a.bin", points.tobytes())

"""What holds for every format."""

import os
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foveal as fv
from point_writers import FILES, POINTS, STORED, columns_of, las, npy, pcd, ply, text, vertices
from real_data import real_data

NAMES = ("x", "y", "z", "time")
FLOAT64_WRITERS = {
    "a.npy": npy,
    "records.npy": lambda rows: npy(np.rec.fromarrays(rows.T, names=NAMES)),
    "a.csv": lambda rows: text([NAMES, *rows], ","),
    "text.ply": lambda rows: ply("ascii", vertices(rows, "double", NAMES)),
    "big.ply": lambda rows: ply("binary_big_endian", vertices(rows, "double", NAMES)),
    "text.pcd": lambda rows: pcd("ascii", columns_of(rows, NAMES)),
    "binary.pcd": lambda rows: pcd("binary", columns_of(rows, NAMES)),
    "compressed.pcd": lambda rows: pcd("binary_compressed", columns_of(rows, NAMES)),
}


@pytest.mark.parametrize("name", FILES)
def test_reads_each_format_with_the_position_first(read, name):
    for dtype in (None, np.float32, "float64"):
        points = read(name, FILES[name], dtype=dtype)
        assert (type(points), points.dtype) == (np.ndarray, dtype or np.float32)
        assert (points.flags.writeable, points.flags.c_contiguous) == (True, True)
        np.testing.assert_array_equal(points, POINTS)


@pytest.mark.parametrize("name", FILES)
def test_a_truncation_anywhere_is_refused(read, name):
    data = FILES[name]
    # Truncating inside a text's last number, or between a .bin's points, leaves a valid file.
    for length in range(len(data) - (4 if name in ("counted.PTS", "ascii.PCD") else 1)):
        if not (name.endswith(".BIN") and length % 16 == 0):
            with pytest.raises(ValueError, match=f"{name}: .*truncated"):
                read(name, data[:length])


@pytest.mark.parametrize("name", ["text.ply", "text.pcd", "a.csv"])
def test_a_truncated_last_number_with_fixed_decimals_is_refused(read, name):
    rows = np.arange(1.0, 13).reshape(3, 4)
    data = FLOAT64_WRITERS[name](rows).replace(b".0", b".000").rstrip()
    np.testing.assert_array_equal(read(name, data), rows)
    for lost in range(1, 7):
        with pytest.raises(ValueError, match="truncated"):
            read(name, data[:-lost])


@pytest.mark.parametrize("name", FLOAT64_WRITERS)
@pytest.mark.parametrize(
    ("origin", "extent", "dtype"),
    [
        ([-50, -50, -3, 0], 100, np.float32),
        ([0, 0, 0, 0], 1e-3, np.float32),
        ([0.1, 0.2, 1000.3, 0.4], 0, np.float32),
        ([5e5, 5.4e6, 300, 1.7e9], 10, np.float64),
        ([5e5, 5.4e6, 0, 0], 1e6, np.float64),
        ([0, 0, 0, 1.7e9 + 0.5], 0, np.float64),
        ([8.5, 47.3, 0, 0], 0.01, np.float64),  # Degrees
        ([0, 0, 0, 1e300], 1, np.float64),
    ],
)
def test_float32_is_the_result_only_where_it_loses_nothing(read, name, origin, extent, dtype):
    rows = origin + extent * np.random.default_rng(0).random((50, 4))
    rows[:2] = [[np.nan], [np.inf]]
    data = FLOAT64_WRITERS[name](rows)
    with np.errstate(over="ignore"):
        expected = {None: rows.astype(dtype), "f4": rows.astype("f4"), "f8": rows}
    for asked, values in expected.items():
        np.testing.assert_array_equal(read(name, data, dtype=asked), values, strict=True)


@pytest.mark.parametrize("name", FLOAT64_WRITERS)
@pytest.mark.parametrize(
    ("origin", "extent", "dtype"),
    [
        ([-122.5, 37.5, 0], [0.5, 0.3, 100], np.float64),  # San Francisco
        ([37.5, -122.5, 0], [3, 3, 3], np.float64),
        ([-0.5, 51.3, 0], [1, 0.4, 0], np.float64),  # London
        ([-10, 35, 0], [40, 35, 900], np.float64),  # Europe
        ([301, 78, 1900], [2, 1, 50], np.float64),  # Greenland
        ([2, -40, -3], [70, 80, 4], np.float32),  # In front of a car
        ([20, 5, -2], [4, 2, 1.5], np.float32),  # Another car
        ([-1, -1, 0.5], [2, 2, 8], np.float32),  # A depth camera
        ([0, 0, 0], [10, 10, 0], np.float32),  # A plane
    ],
)
def test_degrees_are_told_from_metres(read, name, origin, extent, dtype):
    rows = [*origin, 0] + [*extent, 1] * np.random.default_rng(0).random((50, 4))
    rows[:2] = [[np.nan], [0]]
    points = read(name, FLOAT64_WRITERS[name](rows))
    np.testing.assert_array_equal(points, rows.astype(dtype), strict=True)


def test_degrees_that_are_named_so_or_declared_float32_are_kept(read):
    world = np.random.default_rng(0).uniform(-90, 90, (50, 3))
    data = text([["lon", "lat", "alt"], *world], ",")
    np.testing.assert_array_equal(read("a.csv", data), world, strict=True)
    city = [-122.5, 37.5, 0] + world / [200, 200, 1]
    data = ply("ascii", vertices(city, names="xyz"))
    np.testing.assert_array_equal(read("a.ply", data), city, strict=True)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
@pytest.mark.parametrize(("value", "dtype"), [(2**24, np.float32), (2**24 + 1, np.float64)])
def test_an_integer_stays_exact(read, encoding, value, dtype):
    points = read("a.pcd", pcd(encoding, [*columns_of(), ("id", np.uint32([[value]] * 3))]))
    assert (points.dtype, points[:, 4].tolist()) == (dtype, [value] * 3)


@pytest.mark.parametrize("style", ["{:.6g}", "{:.8g}", "{:.9g}", "{:.6f}", "{!r}"])
def test_text_that_is_declared_float32_is_that_unless_it_has_more_digits(read, style):
    millimetres = 1e5 * np.random.default_rng(0).random((200, 4), np.float32)
    printed = [map(style.format, row) for row in millimetres.tolist()]
    points = read("a.ply", ply("ascii", vertices(printed, names=NAMES)))
    assert points.dtype == np.float32
    np.testing.assert_allclose(points, millimetres, rtol=5e-6)
    utm = [[500000.1, 5400000.12, 3, 4]]
    assert read("a.ply", ply("ascii", vertices(utm, names=NAMES))).tolist() == utm


def test_npy_layouts(read):
    organised = np.arange(24.0).reshape(2, 3, 4)
    records = np.zeros((3, 1), [("label", "U3"), ("n", "f4", 2), *((a, ">f8") for a in "ZYX")])
    records["X"], records["n"] = [[1], [2], [3]], [4, 5]
    for array, expected in [
        (np.asfortranarray(POINTS, ">f8"), POINTS),
        (np.rec.fromarrays(STORED.T, names="i,x,y,z"), POINTS),
        (np.asfortranarray(organised), organised.reshape(6, 4)),
        (records, [[x, 0, 0, 4, 5] for x in (1, 2, 3)]),
        (np.zeros((0, 3)), np.zeros((0, 3))),
    ]:
        np.testing.assert_array_equal(read("a.npy", npy(array)), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 100)), "transpose"),
        (np.zeros((3, 48, 64)), "transpose"),
        (np.zeros(12), r"\[P, F\]"),
        (np.zeros((2, 3), complex), "must hold numbers"),
        (np.zeros((2, 3), object), "not a .npy file of numbers"),
    ],
)
def test_an_array_that_is_not_a_cloud_is_refused(read, array, message):
    with pytest.raises(ValueError, match=message):
        read("a.npy", npy(array))


def test_bad_arguments(read):
    with pytest.raises(ValueError, match="has 4 columns, not the 5"):
        read("a.npy", npy(POINTS), columns=5)
    with pytest.raises(ValueError, match="must end in"):
        read("a.e57", b"")
    for dtype in (int, "float16", "real"):
        with pytest.raises(TypeError, match="dtype must be"):
            read("a.npy", npy(POINTS), dtype=dtype)


@pytest.mark.parametrize("suffix", ["bin", "npy", "pcd", "ply", "laz", "csv"])
@pytest.mark.parametrize("maker", ["mkdir", "mkfifo"])
def test_what_is_not_a_file_is_refused(tmp_path, suffix, maker):
    getattr(os, maker)(tmp_path / f"a.{suffix}")
    with pytest.raises(ValueError, match="must be a file"):
        fv.io.read_points(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    "name",
    [
        "by_pcl_pcd2ply.ply",
        "cr_only.ply",
        "edges.ply",
        "indented_header.ply",
        "latin1_comment.pcd",
        "v5.pcd",
    ],
)
def test_files_in_other_programs_forms(name):
    points = fv.io.read_points(real_data(f"odd-point-files/{name}"))
    assert points.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 10], [0.5, 1.5, 2.5], [9, 9, 1]]


LISTED = [[[7] * index, *row] for index, row in enumerate(STORED)]
SEEDS = {
    **FILES,
    "lists.ply": ply("binary_big_endian", ("vertex", ["list int short n", *vertices()[1]], LISTED)),
    "colour.pcd": pcd("ascii", [*columns_of(), ("rgb", np.uint32([[1], [2], [3]]))]),
    "records.npy": FLOAT64_WRITERS["records.npy"](POINTS),
    "table.csv": '# a\n"Id";Z (m);y;x\r\na;1,5;2;3\r\n"b;c";4;;6,25\r\n'.encode("utf-8-sig"),
    "plain.las": las(POINTS[:, :3], 3),
    "pointwise.laz": las(POINTS[:, :3], 3, compress=True),
    "layered.laz": las(POINTS[:, :3], 8, compress=True),
}
TOKENS = [*b'0 -1 1e999 nan 4294967295 99999999999999999999 " # , ; list _ x \x1b[2J \xff'.split()]
TOKENS += [b"", b" ", b"\n", b"\r", b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(8)]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        word = rng.choice([rng.choice(TOKENS), rng.randbytes(1), data[other : other + 20]])
        data[at : at + rng.choice([len(word), len(word), 0, 1, 8])] = word
    return bytes(data)


@pytest.mark.parametrize("name", SEEDS)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_file_is_read_or_refused_with_a_printable_message(read, name, seed):
    rng = random.Random(seed)
    for _ in range(5):
        try:
            points = read(name, mutated(SEEDS[name], rng))
        except ValueError as error:
            message = str(error)
            assert message.isprintable()
            assert message.split(f"{name}: ")[1].startswith(("it", "line", "a quote"))
        else:
            assert (points.ndim, points.dtype.kind, points.shape[1] >= 3) == (2, "f", True)

import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import foveal as fv
from point_writers import POINTS, STORED, columns_of, pcd, pcd_header, text
from real_data import real_data

each_encoding = pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])


@st.composite
def clouds(draw):
    count = draw(st.integers(0, 4))
    types = st.sampled_from(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
    others = draw(st.lists(st.tuples(st.sampled_from("_ab"), st.integers(1, 3)), max_size=4))
    return [
        (name, draw(arrays(types, (count, width), elements=st.integers(0, 127))))
        for name, width in draw(st.permutations([("x", 1), ("y", 1), ("z", 1), *others]))
    ]


@each_encoding
@given(fields=clouds())
def test_any_fields(read, encoding, fields):
    blocks = [dict(fields)[axis] for axis in "xyz"]
    blocks += [values for name, values in fields if name in "ab"]
    points = read("a.pcd", pcd(encoding, fields))
    np.testing.assert_array_equal(points, np.hstack(blocks).astype(np.float32), strict=True)


@each_encoding
@pytest.mark.parametrize(
    "entries",
    [
        {"VERSION": ".5", "FIELDS": None, "COLUMNS": "intensity x y z", "COUNT": None},
        {"VERSION": None, "TYPE": None, "WIDTH": None, "HEIGHT": None},
        {"WIDTH": 1, "HEIGHT": 3, "POINTS": None, "VIEWPOINT": "0 0 0 1 0 0 0"},
        {"HEIGHT": "1 # unorganised", "#": "DATA ascii"},
    ],
)
def test_header_versions(read, encoding, entries):
    np.testing.assert_array_equal(read("a.pcd", pcd(encoding, columns_of(), **entries)), POINTS)


@each_encoding
@pytest.mark.parametrize("dtype", ["<u4", "<i4", "<f4"])
def test_a_colour_is_its_24_bits(read, encoding, dtype):
    colours = np.uint32([[0xFF102030], [0x00FFFFFF], [1]])
    points = read("a.pcd", pcd(encoding, [*columns_of(), ("rgb", colours.view(dtype))]))
    assert (points.dtype, points[:, 4].tolist()) == (np.float32, [0x102030, 0xFFFFFF, 1])


@pytest.mark.parametrize("encoding", ["ascii", "binary_compressed"])
def test_padding_that_is_declared_and_not_stored(read, encoding):
    header = pcd_header(encoding, "intensity x _ y z", "F F U F F", "1 1 4 1 1")
    body = pcd(encoding, columns_of()).partition(f"{encoding}\n".encode())[2]
    np.testing.assert_array_equal(read("a.pcd", header + body), POINTS)


def test_text_from_windows(read):
    data = pcd_header("ascii") + b"nan -nan(ind)\t1.#QNAN 1\n\n" + text(STORED[1:]) + b"\x1a"
    points = read("a.pcd", data.replace(b"\n", b" \r\n"))
    np.testing.assert_array_equal(points, [[np.nan, np.nan, 1, np.nan], *POINTS[1:]])


def packed(sizes, data, **entries):
    return pcd_header("binary_compressed", **entries) + struct.pack("<II", *sizes) + data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pcd_header("ascii") + text(STORED[:, :3]), "says 4 columns, and line 10 has 3"),
        (pcd_header("ascii") + text(STORED) * 2, "says 3 points, and 6 follow"),
        (pcd_header("binary") + STORED.tobytes() * 2, "says 48 bytes of data, and 96 follow"),
        (packed((2, 48), b"\xff\xff"), "damaged"),
        (packed((2, 48), b"\0\0"), "damaged"),
        (packed((2, 2**31), b"\0\0", WIDTH=2**27, POINTS=None), "holds 2147483648 in 2"),
        (pcd_header("binary", counts="1 1 1"), "disagree on the number of columns"),
        (pcd_header("binary", counts="1 1 1 999999999"), "COUNT"),
        (pcd_header("binary", types="F F F D"), "'z' has an unknown TYPE"),
        (pcd_header("binary", HEIGHT=2), "says 3 points, but 3 by 2"),
        (pcd_header("ascii", fields="a b c d") + text(STORED), "fields x, y and z"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_the_cause(read, data, message):
    with pytest.raises(ValueError, match=message):
        read("a.pcd", data)


@pytest.mark.parametrize("name", ["lamppost", "colored_cloud", "car6", "milk_color"])
def test_real_pcd_files(name):
    stats = json.loads(real_data("expected/pointcloud_stats.json").read_text())[f"{name}.pcd"]
    points = fv.io.read_points(real_data(f"pointclouds/{name}.pcd"))
    assert points.shape == (stats["points"], len(stats["fields"]))
    xyz = points[:, :3]
    found = {"first": xyz[0], "last": xyz[-1], "min": xyz.min(axis=0), "max": xyz.max(axis=0)}
    for key, value in found.items():
        np.testing.assert_array_equal(value, np.float32(stats[f"{key}_xyz"]))

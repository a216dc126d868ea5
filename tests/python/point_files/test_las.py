import struct

import laspy
import numpy as np
import pytest

from point_writers import las

MILLIMETRES = np.random.default_rng(0).integers(10_000, size=(40, 3))
UTM = [500_000, 5_400_000, 300] + MILLIMETRES / 1000
each_kind = pytest.mark.parametrize(("point_format", "compress"), [(1, 0), (1, 1), (7, 1)])


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("point_format", range(11))
def test_each_point_format(read, point_format, compress):
    names = list(laspy.PointFormat(point_format).dimension_names)
    index = np.arange(40)
    fields = {"intensity": 1000 * index, "classification": index % 32, "return_number": index % 8}
    fields |= {"gps_time": 1.3e9 + index / 1e5, "blue": 65535 - index}
    fields = {name: values for name, values in fields.items() if name in names}
    extra = [
        laspy.ExtraBytesParams("pair", "2u1"),
        laspy.ExtraBytesParams("range", "i2", scales=np.array([0.5]), offsets=np.array([9.0])),
    ]
    pairs = np.stack([index, 2 * index], axis=1)
    data = las(UTM, point_format, compress, extra, pair=pairs, range=index / 2, **fields)
    points = read("a.LAZ" if compress else "a.LAS", data)
    assert (points.dtype, points.shape) == (np.float64, (40, len(names) + 3))
    np.testing.assert_allclose(points[:, :3], UTM, rtol=0, atol=1e-8)
    np.testing.assert_array_equal(points[:, -3:], np.column_stack([pairs, index / 2]))
    for name, values in fields.items():
        np.testing.assert_array_equal(points[:, names.index(name)], values)


@each_kind
@pytest.mark.parametrize("count", [0, 60_000])  # More than a chunk
def test_a_cloud_near_the_origin_is_float32(read, point_format, compress, count):
    positions = np.arange(3 * count).reshape(-1, 3) % 800 / 8
    points = read("a.laz", las(positions, point_format, compress))
    np.testing.assert_array_equal(points[:, :3], np.float32(positions), strict=True)


@each_kind
def test_a_truncation_anywhere_is_refused(read, point_format, compress):
    data = las(UTM[:3], point_format, compress)
    for length in range(len(data) - 4 * compress):  # The compressor ends with padding.
        with pytest.raises(ValueError, match="truncated"):
            read("a.laz", data[:length])


def patched(data, position, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, position, value)
    return bytes(data)


@each_kind
@pytest.mark.parametrize("count", [0, 41, 4_000_000_000])
def test_a_wrong_count_of_points_is_refused(read, point_format, compress, count):
    field = (247, "<Q") if point_format > 5 else (107, "<I")
    with pytest.raises(ValueError, match="truncated" if count else "says 0 points"):
        read("a.laz", patched(las(UTM, point_format, compress), *field, count))


def test_other_counts_are_checked_before_allocating(read):
    data = las(UTM, 6, compress=True)
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<q", data, start)
    first_layer = start + 8 + 30 + 4
    for position, message in [(100, "records"), (table + 4, "chunks"), (first_layer, "its chunk")]:
        with pytest.raises(ValueError, match=message):
            read("a.laz", patched(data, position, "<I", 2**32 - 1))


@pytest.mark.parametrize("chunk_size", [0, 7, 2**32 - 1])
def test_the_compressor_without_chunks(read, capfd, chunk_size):
    data = las(UTM, 1, compress=True)
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<q", data, start)
    description = data.index(b"laszip encoded") + 52
    old = patched(data[:start] + data[start + 8 : table], description, "<H", 1)
    points = read("a.laz", patched(old, description + 12, "<I", chunk_size))
    np.testing.assert_allclose(points[:, :3], UTM, rtol=0, atol=1e-8)
    assert capfd.readouterr().err == ""

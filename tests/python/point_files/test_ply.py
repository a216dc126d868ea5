import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from point_writers import FACES, PLY_ENCODINGS, PLY_TYPES, POINTS, STORED, ply, text, vertices

KINDS = st.sampled_from(list(PLY_TYPES))
LISTS = st.builds("list {} {}".format, st.sampled_from(["uchar", "int16", "uint"]), KINDS)


@st.composite
def elements(draw, name, required=""):
    properties = [f"{draw(KINDS)} {axis}" for axis in required]
    properties += [f"{kind} other" for kind in draw(st.lists(KINDS | LISTS, max_size=4))]
    properties = draw(st.permutations(properties))
    numbers = st.integers(0, 127)
    lists = st.lists(numbers, min_size=draw(st.integers(0, 2)), max_size=2)
    record = st.tuples(*(lists if "list" in declared else numbers for declared in properties))
    return name, properties, draw(st.lists(record, max_size=4))


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@given(
    before=st.lists(elements("camera"), max_size=2),
    vertex=elements("vertex", "xyz"),
    after=st.lists(elements("face"), max_size=2),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_elements_and_properties(read, encoding, before, vertex, after, end):
    _, properties, records = vertex
    scalars = [index for index, declared in enumerate(properties) if "list" not in declared]
    scalars.sort(key=lambda index: "xyzr".index(properties[index][-1]))
    points = read("a.ply", ply(encoding, *before, vertex, *after, end=end))
    assert points.shape == (len(records), len(scalars))
    assert points.tolist() == [[record[index] for index in scalars] for record in records]


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"format", b"comment a big ascii scan\nformat"),
        (b"format", b"obj_info caf\xe9 \x85\x0c end_header\n\nformat"),
        (b"element face", b"comment end_header\ncomment element vertex 9\nelement face"),
        (b"property float", b" \tproperty \tfloat32"),
        (b"end_header", b"  end_header "),
        (b"ply", b"\xef\xbb\xbfPLY"),
        (b"element face", b"element nothing 1000000000000\nelement face"),
        (b" x\n", b" X \n"),
    ],
)
def test_header_spellings(read, encoding, old, new):
    data = ply(encoding, vertices(), FACES).replace(old, new)
    np.testing.assert_array_equal(read("a.ply", data), POINTS)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("first_byte", b"\n\r ")
def test_data_may_start_with_a_line_end(read, end, first_byte):
    data = ply("binary_big_endian", vertices([[first_byte, 2, 3]], "uchar", "xyz"), end=end)
    assert read("a.ply", data).tolist() == [[first_byte, 2, 3]]


@pytest.mark.parametrize("per_line", [1, 2, 12])
def test_text_records_need_not_have_a_line_each(read, per_line):
    data = ply("ascii", vertices()).replace(text(STORED), text(STORED.reshape(-1, per_line)))
    np.testing.assert_array_equal(read("a.ply", data), POINTS)


ASCII, BINARY = (ply(encoding, vertices()) for encoding in PLY_ENCODINGS[:2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (ASCII.replace(b"3.0\n0.5", b"3.0 0.5\n"), "says 4 columns, and line 9 has 5"),
        (ASCII + text(STORED), "says 12 numbers, and 24 follow"),
        (ASCII.replace(b"0.25", b"0,25"), "line 9 has '0,25'.* decimal points"),
        (BINARY + bytes(16), "says 48 bytes of data, and 64 follow"),
        (BINARY.replace(b"float y", b"float x"), "x, y and z, once each"),
        (BINARY.replace(b"float y", b"real y"), "invalid line: 'property real y'"),
        (BINARY.replace(b"vertex 3", b"vertex -3"), "whole number"),
        (BINARY.replace(b"vertex", b"point"), "one vertex element"),
        (BINARY.replace(b"format", b"comment"), "no format line"),
        (ply("ascii", FACES, vertices()).replace(b"\n4 2", b"\n-4 2"), "length -4"),
        (ply("binary_big_endian", FACES, vertices()).replace(b"face 2", b"face 9"), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_the_cause(read, data, message):
    with pytest.raises(ValueError, match=message):
        read("a.ply", data)


@pytest.mark.parametrize("face", [b"3 0 1 2 0.5 0.5", b"3 2 2", b"0.5 1 2"])
def test_text_faces_are_counted_but_not_parsed(read, face):
    faces = ("face", ["list uchar int vertex_indices"], [[[0, 1, 2]]] * 5)
    data = ply("ascii", vertices(), faces).replace(b"3 0 1 2", face)
    assert data.endswith(face + b"\n")
    np.testing.assert_array_equal(read("a.ply", data), POINTS)
    for lost in range(2, 5 * len(face)):
        with pytest.raises(ValueError, match="truncated"):
            read("a.ply", data[:-lost])

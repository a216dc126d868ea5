"""Writes point files of each format, without foveal."""

import io
import struct

import laspy
import lzf
import numpy as np

POINTS = np.float32([[1.5, -2, 3, 0.25], [4, 5, -6.5, 0.5], [7, 8, 9, 0.75]])
STORED = np.roll(POINTS, 1, axis=1)  # The position is not first.
PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
_OLD_NAMES = ["char", "uchar", "short", "ushort", "int", "uint", "float", "double"]
_NEW_NAMES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"]
PLY_TYPES = dict(zip(_OLD_NAMES + _NEW_NAMES, "bBhHiIfd" * 2, strict=True))


def text(rows, separator=" ", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


def ply(encoding, *elements, end="\n"):
    """An element is (name, properties as in the header, records). A list's value is a list."""
    header, body = ["ply", f"format {encoding} 1.0"], b""
    order = ">" if "big" in encoding else "<"
    is_text = encoding == "ascii"
    for name, properties, records in elements:
        header += [f"element {name} {len(records)}", *(f"property {p}" for p in properties)]
        for record in records:
            codes, values = "", []
            for declared, value in zip(properties, record, strict=True):
                types = declared.removeprefix("list ").split()[:-1]
                *length, kind = (PLY_TYPES[word] for word in types)
                codes += length[0] + kind * len(value) if length else kind
                values += [len(value), *value] if length else [value]
            body += text([values], end=end) if is_text else struct.pack(order + codes, *values)
    return end.join([*header, "end_header", ""]).encode() + body


def vertices(rows=STORED, kind="float", names=("intensity", "x", "y", "z")):
    return "vertex", [f"{kind} {name}" for name in names], rows


def pcd_header(encoding, fields="intensity x y z", types="F F F F", counts="1 1 1 1", **entries):
    entries = {
        "VERSION": "0.7",
        "FIELDS": fields,
        "SIZE": " ".join("4" for _ in fields.split()),
        "TYPE": types,
        "COUNT": counts,
        "WIDTH": 3,
        "HEIGHT": 1,
        "POINTS": 3,
        **entries,
        "DATA": encoding,
    }
    return text(entry for entry in entries.items() if entry[1] is not None)


def pcd(encoding, fields, **entries):
    """A field is (name, array [P, COUNT])."""
    names, arrays = zip(*fields, strict=True)
    count = len(arrays[0])
    header = pcd_header(
        encoding,
        " ".join(names),
        " ".join(array.dtype.kind.upper() for array in arrays),
        " ".join(str(array.shape[1]) for array in arrays),
        SIZE=" ".join(str(array.itemsize) for array in arrays),
        **{"WIDTH": count, "POINTS": count, **entries},
    )
    if encoding == "ascii":
        return header + text([v for array in arrays for v in array[at]] for at in range(count))
    if encoding == "binary":
        return header + b"".join(array[at].tobytes() for at in range(count) for array in arrays)
    raw = b"".join(array.tobytes() for array in arrays)
    packed = lzf.compress(raw, 2 * len(raw) + 16) if raw else b""
    return header + struct.pack("<II", len(packed), len(raw)) + packed


def columns_of(rows=STORED, names=("intensity", "x", "y", "z")):
    return [(name, rows[:, [index]]) for index, name in enumerate(names)]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def las(positions, point_format=0, compress=False, extra=(), **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, np.floor(positions[:1].sum(axis=0), dtype=float)
    header.add_extra_dims(list(extra))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = np.float64(positions).T
    for name, values in fields.items():
        cloud[name] = values
    cloud.write(file := io.BytesIO(), do_compress=compress, laz_backend=laspy.LazBackend.Lazrs)
    return file.getvalue()


FACES = ("face", ["list uchar int vertex_indices"], [[[0, 1, 2]], [[2, 1, 0, 1]]])
#: POINTS in each format.
FILES = {
    "sweep.BIN": POINTS.tobytes(),
    "array.NPY": npy(POINTS),
    **{f"{kind}.PCD": pcd(kind, columns_of()) for kind in ("ascii", "binary", "binary_compressed")},
    **{f"{kind}.PLY": ply(kind, vertices(), FACES) for kind in PLY_ENCODINGS},
    "counted.PTS": b"3\n" + text(POINTS),
}

"""Past each limit of docs/limits.md there is a quick and clear error, and memory stays flat."""

import os
import struct
import sys
import zlib

import numpy as np
import pytest

import foveal as fv
from cases import CASES, FAMILIES, OPERATORS
from environment import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps and measures are Linux's")

# The caps start after the imports: 256 MiB more of address space, and ten seconds of CPU time.
CAPPED = """
import resource, time
import numpy as np
import foveal as fv
{imports}

calls = {calls}
fv.set_num_threads(1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
for call in calls:
    try:
        print(call(), flush=True)
    except (MemoryError, ValueError) as error:
        print(type(error).__name__, error, flush=True)
    assert fv.roi_align(np.zeros((1, 1, 8, 8)), [[0, 1, 1, 5, 5]], 1).item() == 0
"""


def outcomes_of(calls, imports=""):
    """A line for each function in a list, which is given as source: its result or its error."""
    return run_python("-c", CAPPED.format(calls=calls, imports=imports)).splitlines()


def outcome_of(call, imports=""):
    return outcomes_of(f"[lambda: {call}]", imports)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_refuse_at_once(family):
    names = [name for name in CASES if OPERATORS[name].family == family]
    calls = f"[call for name in {names} for call, _ in CASES[name].all_limits()]"
    expected = [message for name in names for _, message in CASES[name].all_limits()]
    outcomes = outcomes_of(calls, "from cases import CASES")
    for message, outcome in zip(expected, outcomes, strict=True):
        assert message in outcome


def test_a_vast_preset_is_refused():
    messages = {
        "size=2**20 + 1": "preset.size must be at most 1048576",
        "num_classes=2**24 + 1": "num_classes must be at most 16777216",
        "strides=[8] * 17": "strides must be at most 16",
        "strides=[8], anchors=[[(1, 1)] * 65]": "anchors per stride must be at most 64",
        "dfl_bins=65": "dfl_bins must be at most 64",
        "num_masks=2**16 + 1": "num_masks must be at most 65536",
        "keypoints=(2**16 + 1, 3)": "keypoints must be at most 65536",
    }
    calls = ", ".join(f"lambda: fv.yolo.preset('yolov5', {given})" for given in messages)
    for message, outcome in zip(messages.values(), outcomes_of(f"[{calls}]"), strict=True):
        assert message in outcome


def test_the_limits_themselves_are_accepted():
    x = np.ones((1, 1, 8, 8), np.float32)
    assert fv.roi_align(x, [np.float32([[1, 1, 5, 5]])], 1, sampling_ratio=1024).item() == 1
    sites = fv.sparse.Tensor([[0, 0, 2**30 - 600]], x[0, 0, :1], (1, 1, 2**30 - 512))
    assert fv.sparse.rulebook(sites, 256, padding=255).num_pairs == 65536


def sparse_file(path, start, size):
    """A file whose bytes after `start` are zeros that take no disk space."""
    path.write_bytes(start)
    os.truncate(path, size)
    return str(path)


PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {0}\nHEIGHT 1\n"
PCD += "POINTS {0}\nDATA {1}\n"
PLY = "ply\nformat {1} 1.0\nelement vertex {0}\nproperty float x\nproperty float y\n"
PLY += "property float z\nend_header\n"


@pytest.mark.parametrize(
    ("name", "start", "size", "message"),
    [
        ("a.bin", "", 2**32 + 16, "at most 4 GiB"),
        ("a.npy", "", 2**32 + 1, "at most 4 GiB"),
        ("a.pcd", PCD.format(10**9, "binary"), 2**32 + 1, "at most 4 GiB"),
        ("a.pcd", PCD.format(10**8, "ascii"), 2**30 + 1, "text file must have at most 1 GiB"),
        ("a.ply", PLY.format(10**8, "ascii"), 2**30 + 1, "text file must have at most 1 GiB"),
        ("a.csv", "x,y,z\n", 2**30 + 1, "text file must have at most 1 GiB"),
        ("a.csv", "x,y,z\n", 2**30, "not text"),
        ("a.las", "", 2**31, "not a LAS or LAZ file"),
        ("a.pcd", PCD.format(10**9, "binary_compressed"), 999, "truncated"),
        ("a.pcd", "", 2**31, "no DATA line"),
        ("a.ply", "", 2**31, "no end_header line"),
        ("a.pcd", PCD.format(10**12, "binary"), 999, "truncated"),
        ("a.ply", PLY.format(10**12, "binary_little_endian"), 999, "truncated"),
        ("a.ply", PLY.format(10**12, "ascii"), 999, "truncated"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_vast_point_file_is_refused_unread(tmp_path, name, start, size, message):
    path = sparse_file(tmp_path / name, start.encode(), size)
    assert message in outcome_of(f"fv.io.read_points({path!r})")


def test_an_endless_file_is_refused(tmp_path):
    path = tmp_path / "a.bin"
    os.mkfifo(path)
    assert "must be a file" in outcome_of(f"fv.io.read_points({str(path)!r})")


def test_a_vast_preset_file_is_refused_unread(tmp_path):
    path = sparse_file(tmp_path / "a.json", b"{", 2**31)
    assert "at most 16 MiB" in outcome_of(f"fv.yolo.Preset.load({path!r})")


def png_without_pixels(width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes((width // 8 + 2) * height), 1)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + rows, b"IEND"]))


def test_a_photo_past_the_limit_is_refused_and_one_of_a_phone_is_not(tmp_path):
    path = tmp_path / "a.png"
    imports = "from pathlib import Path; from foveal.cli._photos import _decode, read_photo"
    path.write_bytes(png_without_pixels(16385, 16384))
    assert "at most 268,435,456 pixels" in outcome_of(f"read_photo(Path({str(path)!r}))", imports)
    path.write_bytes(png_without_pixels(16320, 12240))
    # In RGB it would outgrow the memory that these tests allow.
    call = f"_decode(open({str(path)!r}, 'rb')).size"
    assert outcome_of(call, imports) == "(16320, 12240)"


LONG_LOOP = """
import gc, resource, sys
import numpy as np
import foveal as fv
from foveal import sparse, yolo
from cases import CASES

rng = np.random.default_rng(0)
pool = rng.random(1 << 20, np.float32)
samples = [case.sample() for case in CASES.values()]

def floats(*shape):
    return pool[: np.prod(shape)].reshape(shape)

def changing_calls():
    count, channels, side = map(int, rng.integers((1, 1, 8), (300, 48, 64)))
    boxes = fv.box_convert(side * floats(count, 4), "xywh", "xyxy")
    x = floats(1, channels, side, side + 3)
    fv.roi_align_backward(fv.roi_align(x, [boxes], 5), [boxes], x.shape)
    fv.im2sequence_backward(fv.im2sequence(x, 2), x.shape, 2)
    fv.nms(boxes, floats(count), 0.5)
    preset = yolo.preset("yolov8", size=2 * side, num_classes=channels, normalized=True)
    _, letterbox = yolo.preprocess(np.zeros((count, side, 3), np.uint8), preset)
    yolo.postprocess(floats(1, 4 + channels, count), preset, letterbox)
    sites = sparse.voxelize(floats(9 * count, 4), [1 / side] * 3, [0, 0, 0, 1, 1, 1]).tensor
    book = sparse.rulebook(sites, 3, stride=2)
    sparse.conv(sites, book, sparse.pack_weight(floats(3, 3, 3, 4, channels))).values.__dlpack__()
    try:
        fv.roi_align(x, [boxes * np.nan], 5)
    except ValueError:
        pass

def measure(rounds):
    for round in range(rounds):
        changing_calls()
        if round % 50 == 0:
            for call in samples:
                call.map(np.copy)()
    gc.collect()
    pages = int(open("/proc/self/statm").read().split()[1])
    print(pages * resource.getpagesize(), fv.cached_bytes(), sys.getallocatedblocks())

fv.set_cache_limit(8 << 20)
measure(500)
measure(1000)
"""


def test_a_long_loop_of_changing_shapes_holds_its_memory_flat():
    early, late = np.loadtxt(run_python("-c", LONG_LOOP).splitlines(), np.int64)
    resident, _, objects = late - early
    assert late[1] <= 8 << 20
    assert resident < 8 << 20  # A round's results are about a megabyte.
    assert objects < 500  # One per round would be 1,000.

"""Past each limit of docs/limits.md there is a quick and clear refusal, and memory stays flat."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import foveal as fv

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps and measures are Linux's")

# The caps start after the imports: 256 MiB more of address space, and ten seconds of CPU time.
CAPPED = """
import resource, sys, time
import numpy as np
import foveal as fv
from foveal import sparse, yolo
{imports}

def vast(*shape, dtype=np.float32):
    return np.broadcast_to(dtype(0), shape)

def line(sites, width):
    coords = np.zeros((sites, 3), np.int32)
    coords[:, 2] = np.arange(sites)
    return sparse.Tensor(coords, vast(sites, 1), (1, 1, width))

x, box, v8 = vast(1, 1, 8, 8), np.float32([[0, 1, 1, 5, 5]]), yolo.preset("yolov8")
fv.set_num_threads(1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
try:
    {call}
except (MemoryError, ValueError) as error:
    print(type(error).__name__, error)
assert fv.roi_align(x, box, 1).item() == 0
"""


def refusal_of(call, imports=""):
    program = CAPPED.format(call=call, imports=imports)
    return subprocess.check_output([sys.executable, "-c", program], text=True)


PAST_A_LIMIT = {
    "fv.box_clip(vast(*[1] * 8, 4), (5, 5))": "boxes: an array has at most 8 axes",
    "fv.roi_align(vast(1, 1, 1, 2**30), box, 1)": "x must have axes from 0 to 1073741823",
    "fv.roi_align(x, vast(2**30, 5), 1)": "number of boxes must be at most 1073741823",
    "fv.roi_align(x, box, 1, sampling_ratio=1025)": "sampling_ratio must be at most 1024",
    "fv.roi_align(x, box, 2**29)": "MemoryError roi_align: cannot allocate",
    "fv.roi_align_backward(x, box, (1, 1, 2**20, 2**20))": "MemoryError roi_align_backward",
    "fv.multi_scale_roi_align([x] * 33, box, 1, spatial_scales=[1] * 33)": "at most 32, got 33",
    "fv.nms(vast(2**30, 4), vast(2**30), 0.5)": "number of boxes must be at most 1073741823",
    "fv.nms(vast(2**29, 4), vast(2**29), 0.5)": "MemoryError nms: cannot allocate",
    "fv.box_iou(vast(10**6, 4), vast(10**6, 4))": "MemoryError box_iou: cannot allocate",
    "fv.im2sequence(x, 2**30, padding=2**29)": "kernel_size must be at most 1073741823",
    "fv.im2sequence(x, 10**4, padding=10**4)": "MemoryError im2sequence: ",
    "yolo.preset('yolov8', size=2**20 + 1)": "preset.size must be at most 1048576",
    "yolo.preset('yolov8', num_classes=2**24 + 1)": "num_classes must be at most 16777216",
    "yolo.preprocess(vast(2**30, 1, dtype=np.uint8), v8)": "sides from 1 to 1073741823",
    "yolo.preprocess(vast(2**20 + 1, 1, 1, 3, dtype=np.uint8), v8)": "images must be at most 10485",
    "yolo.postprocess(vast(2**20 + 1, 84, 0), v8)": "images in outputs must be at most 1048576",
    "yolo.postprocess(vast(1, 84, 2**30), v8)": "rows in outputs must be at most 1073741823",
    "yolo.postprocess(vast(1, 84, 2**24), v8, multi_label=True)": "rows times classes",
    "sparse.rulebook(line(9, 2**30), 3)": "x.shape must have axes from 0 to 1073741823",
    "sparse.coalesce(sparse.Tensor([[0] * 4], x[0, 0, :1], [2**15] * 4))": "at most 2^59 cells",
    "sparse.coalesce(sparse.Tensor(vast(2**30, 3, dtype=np.int32), vast(2**30, 1), [1] * 3))": (
        "number of sites must be at most 1073741823"
    ),
    "sparse.rulebook(line(9, 9), 257, submanifold=True)": "at most 65536 taps",
    "sparse.rulebook(line(10**6, 10**6), 255, padding=254)": "2^32, got 1000000 times 65025",
    "sparse.rulebook(line(50000, 50000), 209, padding=208)": "pairs, over 2^31",
    "sparse.to_dense(sparse.Tensor([[0] * 3], x[0, 0, :1], [10**4] * 3))": "MemoryError sparse.",
    "sparse.voxelize(box, [1e-8] * 3, [0, 0, 0, 1, 1, 1])": "1 to 16777216 cells",
    "sparse.voxelize(vast(2**30, 3), [1] * 3, [0, 0, 0, 1, 1, 1])": "points must be at most 10737",
    "sparse.voxelize(vast(9, 4), [1] * 3, [0, 0, 0, 1, 1, 1], max_points=2**29)": "MemoryError spa",
}


@pytest.mark.parametrize("call", PAST_A_LIMIT)
def test_an_operator_refuses_at_once(call):
    assert PAST_A_LIMIT[call] in refusal_of(call)


def test_the_limits_themselves_are_taken():
    x = np.ones((1, 1, 8, 8), np.float32)
    assert fv.roi_align(x, [np.float32([[1, 1, 5, 5]])], 1, sampling_ratio=1024).item() == 1
    sites = fv.sparse.Tensor([[0, 0, 2**30 - 600]], x[0, 0, :1], (1, 1, 2**30 - 512))
    assert fv.sparse.rulebook(sites, 256, padding=255).num_pairs == 65536


def hollow_file(path, start, size):
    """A file whose bytes after `start` are zeros that take no room on the disk."""
    path.write_bytes(start)
    os.truncate(path, size)
    return str(path)


PCD = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {0}\nHEIGHT 1\n"
PCD += "POINTS {0}\nDATA {1}\n"
PLY = "ply\nformat {1} 1.0\nelement vertex {0}\nproperty float x\nproperty float y\n"
PLY += "property float z\nend_header\n"


@pytest.mark.parametrize(
    ("name", "start", "size", "words"),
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
def test_a_vast_point_file_is_refused_unread(tmp_path, name, start, size, words):
    path = hollow_file(tmp_path / name, start.encode(), size)
    assert words in refusal_of(f"fv.io.read_points({path!r})")


def test_an_endless_file_is_refused(tmp_path):
    path = tmp_path / "a.bin"
    os.mkfifo(path)
    assert "must be a file" in refusal_of(f"fv.io.read_points({str(path)!r})")


def test_a_vast_preset_file_is_refused_unread(tmp_path):
    path = hollow_file(tmp_path / "a.json", b"{", 2**31)
    assert "at most 16 MiB" in refusal_of(f"yolo.Preset.load({path!r})")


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
    assert "at most 268,435,456 pixels" in refusal_of(f"read_photo(Path({str(path)!r}))", imports)
    path.write_bytes(png_without_pixels(16320, 12240))
    # In RGB it would outgrow the memory that these tests allow.
    call = f"print(_decode(open({str(path)!r}, 'rb')).size)"
    assert refusal_of(call, imports) == "(16320, 12240)\n"


LONG_LOOP = """
import gc, resource, sys
import numpy as np
import foveal as fv
from foveal import sparse, yolo
from device_calls import CALLS, HOST_CALLS, Inputs

rng = np.random.default_rng(0)
pool = rng.random(1 << 20, np.float32)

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
            for call in (CALLS | HOST_CALLS).values():
                call(Inputs(np.asarray, np.float32))
    gc.collect()
    pages = int(open("/proc/self/statm").read().split()[1])
    print(pages * resource.getpagesize(), fv.cached_bytes(), sys.getallocatedblocks())

fv.set_cache_limit(8 << 20)
measure(500)
measure(1000)
"""


def test_a_long_loop_of_changing_shapes_holds_its_memory_flat():
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    output = subprocess.check_output(
        [sys.executable, "-c", LONG_LOOP], env={**os.environ, "PYTHONPATH": path}, text=True
    )
    early, late = np.loadtxt(output.splitlines(), np.int64)
    resident, _, objects = late - early
    assert late[1] <= 8 << 20
    assert resident < 8 << 20  # A round's results are about a megabyte.
    assert objects < 500  # One a round would be 1,000.

"""Tries an installed foveal in an environment that has only NumPy: [--offline]."""

import importlib
import re
import subprocess
import sys
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np

HAS_HIGHWAY = HAS_PLUGIN = "--offline" not in sys.argv

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import foveal as fv
    import foveal.onnx

PACKAGE = Path(fv.__file__).parent

# The installation
assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
assert {each.name for each in metadata.distributions()} == {"foveal", "numpy"}
assert metadata.version("foveal") == fv.__version__
assert (PACKAGE / "py.typed").exists()
assert fv._core.__file__.endswith(".abi3.so") == (sys.version_info >= (3, 12))
notice = metadata.distribution("foveal").read_text("licenses/NOTICE")
assert "Redistributions in binary form" in notice, notice
assert "MIT License" in notice, notice

# Highway
messages = [str(warning.message) for warning in caught]
assert ("cpu" in fv.backends()) == HAS_HIGHWAY
assert ["without Highway" in text for text in messages] == [True] * (not HAS_HIGHWAY), messages
loaded = [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
foreign = {path for path in loaded if "hwy" in path and not Path(path).is_relative_to(PACKAGE)}
assert not foreign, f"Highway was loaded from outside the wheel: {foreign}"

# The plug-in
try:
    plugin = Path(foveal.onnx.library_path())
except FileNotFoundError as error:
    plugin = str(error)
assert plugin.is_relative_to(PACKAGE) if HAS_PLUGIN else "onnxruntime's C header" in plugin

# Each binary has one entry point and a private C++ runtime, and names no folder of its builder.
entry_points = {fv._core.__file__: "PyInit__core"} | (
    {plugin: "RegisterCustomOps"} if HAS_PLUGIN else {}
)
for binary, entry_point in entry_points.items():
    readelf = ["readelf", "--wide", binary]
    dynamic = subprocess.check_output([*readelf, "--dynamic"], text=True)
    assert not re.search(r"libstdc\+\+|libonnxruntime|libpython|RUNPATH", dynamic), dynamic
    assert set(re.findall(r"path: \[(.*)\]", dynamic)) <= {"$ORIGIN"}, dynamic
    table = subprocess.check_output([*readelf, "--dyn-syms"], text=True)
    symbols = [line.split() for line in table.splitlines()[3:]]
    exported = [fields[7] for fields in symbols if fields[4] != "LOCAL" and fields[6] != "UND"]
    assert exported == [entry_point], exported

# The operators
x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
assert fv.roi_align(x, [np.float32([[1, 1, 3, 3]])], 1).item() == 7.5
assert fv.im2sequence(x, 2, stride=2).values[3].tolist() == [10, 11, 14, 15]
boxes = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 9, 9]])
assert fv.nms(boxes, np.float32([0.8, 0.9, 0.7]), 0.5).tolist() == [1, 2]
assert fv.box_clip(boxes, (6, 8))[2].tolist() == [5, 5, 7, 5]
sites = np.int32([[0, 0, 0, 0], [0, 1, 1, 1]])
sparse = fv.sparse.Tensor(sites, np.float32([[-3], [-5]]), (1, 2, 2, 2))
assert fv.sparse.max_pool(sparse, fv.sparse.rulebook(sparse, 2, stride=2)).values.item() == -3
sys.path.append(str(Path(__file__).parents[1]))
for case in importlib.import_module("cases").CASES.values():
    call = case.sample()
    case.assert_matches(call, call(), call("reference"))

# The command
command = Path(sys.executable).with_name("foveal")
for argument, expected in (("--version", fv.__version__), ("info", "reference")):
    finished = subprocess.run([command, argument], capture_output=True, text=True, check=True)
    assert expected in finished.stdout, finished

# A missing extra says how to install it.
for extra in ("torch", "paddle"):
    try:
        importlib.import_module(f"foveal.{extra}")
        message = "no error"
    except ModuleNotFoundError as error:
        message = str(error)
    assert f"pip install 'foveal[{extra}] @ " in message, message
    assert extra in metadata.metadata("foveal").get_all("Provides-Extra")

print(f"foveal {fv.__version__} works, with {fv.backends()}")

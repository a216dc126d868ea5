"""Checks that foveal can be imported before and after each of these packages: PACKAGE...

A process keeps the first libstdc++ that it loads, and conda's packages need a newer one than the
system's.
"""

import subprocess
import sys

LIST_RUNTIMES = """
paths = {line.split()[-1] for line in open("/proc/self/maps")}
print(*(path for path in paths if "/libstdc++." in path or "/libgcc_s." in path))
"""

THROW = """
try:
    foveal.im2sequence(numpy.ones((1, 1, 2, 2), "float32"), 2, stride=-1234)
except ValueError as error:
    print(error)
"""


def output_of(*lines):
    return subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True)


pythons = output_of("import ctypes", "ctypes.CDLL('libstdc++.so.6')", LIST_RUNTIMES).split()
foveals = output_of("import foveal", LIST_RUNTIMES).split()
assert set(foveals) <= set(pythons), f"foveal loads {foveals}, where Python has {pythons}"

for package in sys.argv[1:]:
    for order in (f"foveal, {package}", f"{package}, foveal"):
        assert "got -1234" in output_of(f"import {order}, numpy", THROW), order
print(f"foveal imports before and after {', '.join(sys.argv[1:])}")

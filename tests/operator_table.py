"""Writes the table in docs/gpu.md, by trying each operator and type on OpenCL."""

import argparse
import re
import sys
from pathlib import Path

from cases import CASES, OPERATORS
from cases.draw import FLOATS
from environment import absence_of

PAGE = Path(__file__).resolve().parents[1] / "docs/gpu.md"
HEADER = "| Operators | Types | Against the CPU |\n|---|---|---|\n"
TABLE = re.compile(re.escape(HEADER) + r"(\|.*\n)*")


def listed_operators():
    """Those that the page says the GPU backends have."""
    return re.findall(r"`(.*?)`", TABLE.search(PAGE.read_text())[0])


def runs(call):
    try:
        call.to("opencl")()
    except NotImplementedError:
        return False
    return True


def rows():
    # Both GPU backends register the same kernels, so OpenCL answers for CUDA too.
    groups = {}
    for name, case in CASES.items():
        if types := " ".join(dtype.__name__ for dtype in FLOATS if runs(case.sample(dtype))):
            agreement = "Identical" if OPERATORS[name].is_exact else "To rounding"
            groups.setdefault(f"{types} | {agreement}", []).append(f"`{name}`")
    return [f"| {', '.join(names)} | {cells} |\n" for cells, names in groups.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail instead of writing a change")
    check = parser.parse_args().check
    if reason := absence_of("opencl"):
        sys.exit(reason)
    old = PAGE.read_text()
    new = old.replace(TABLE.search(old)[0], HEADER + "".join(rows()))
    if new != old and check:
        sys.exit(f"{PAGE.name} is out of date: run PYTHONPATH=python python {sys.argv[0]}")
    PAGE.write_text(new)


if __name__ == "__main__":
    main()

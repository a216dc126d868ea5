"""Runs clang-tidy on the project's sources, skipping those that passed with the same content."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# One SIMD target is enough to read, and takes a quarter of the time.
EXTRA_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-unknown-warning-option", "-Wno-unknown-pragmas"]
if os.uname().machine == "x86_64":
    EXTRA_FLAGS += ["-march=haswell", "-maes"]


def flags_of(entry: dict[str, str]) -> list[str]:
    """The compiler's arguments without gcc's precompiled header, which clang cannot read."""
    words = shlex.split(re.sub(r"-include \S+/cmake_pch\.hxx", "", entry["command"]))
    return words[1 : words.index("-o")]


def fingerprint(entry: dict[str, str], version: str) -> str:
    """A hash of the tool, its settings, the flags and every project file that the source reads."""
    words = shlex.split(entry["command"])
    output = words.index("-o")
    listing = subprocess.check_output(
        [*words[:output], *words[output + 2 :], "-MM"], cwd=entry["directory"], text=True
    )
    digest = hashlib.sha256((version + entry["command"].replace(str(ROOT), "")).encode())
    names = shlex.split(listing.replace("\\\n", " "))[1:]
    settings = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    names += [str(path) for path in settings if path.exists()]
    for name in [*names, __file__]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("only", nargs="*", help="parts of the paths to check (default: all)")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)

    def passes(entry: dict[str, str]) -> bool:
        stamp = options.cache / fingerprint(entry, version)
        if not stamp.exists():
            command = ["clang-tidy", "--quiet", entry["file"], "--", *flags_of(entry), *EXTRA_FLAGS]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            stamp.touch()
        return True

    entries = [
        entry
        for entry in json.loads((options.build / "compile_commands.json").read_text())
        if (path := Path(entry["file"])).is_relative_to(ROOT)
        and path.suffix != ".cu"  # clang-tidy cannot read nvcc's flags.
        and not path.is_relative_to(options.build.resolve())
        and (not options.only or any(part in entry["file"] for part in options.only))
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, entries)).count(False)
    print(f"clang-tidy: {failures} of {len(entries)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

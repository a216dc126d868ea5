"""`foveal run`: becomes Python itself, with a `sitecustomize` that applies the patches.

So the program sees nothing of this command, and its child processes inherit the patches.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

_STARTUP = str(Path(__file__).resolve().with_name("_startup"))


def add_command(commands: Any) -> None:
    summary = "run a Python program with torchvision, transformers, spconv and mmcv patched"
    usage = "%(prog)s SCRIPT [ARGS...]\n       %(prog)s -m MODULE [ARGS...]"
    parser = commands.add_parser("run", help=summary, description=summary, usage=usage)
    program = parser.add_mutually_exclusive_group(required=True)
    program.add_argument("script", nargs="?", metavar="SCRIPT", help="a file, as python takes it")
    program.add_argument("-m", dest="module", metavar="MODULE", help="a module, as in python -m")
    parser.set_defaults(run=run)


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """foveal's arguments, and the program's, which argparse must not read or rearrange."""
    end = len(arguments)
    if list(arguments[:1]) == ["run"]:
        end = 3 if list(arguments[1:2]) in (["-m"], ["--"]) else 2
    return list(arguments[:end]), list(arguments[end:])


def run(options: argparse.Namespace) -> NoReturn:
    if os.pathsep in _STARTUP:
        raise ValueError(f"PYTHONPATH cannot name foveal's folder, {_STARTUP}")
    if options.script and not Path(options.script).exists() and shutil.which(options.script):
        raise ValueError(
            f"{options.script} is a command. Name a Python file, or a module after -m, "
            "as in: foveal run demo.py"
        )
    program = ["--", options.script] if options.module is None else ["-m", options.module]
    path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *program, *options.program_arguments]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": path})

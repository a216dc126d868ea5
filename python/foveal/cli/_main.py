import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import foveal
from foveal.cli import (
    _command_detect,
    _command_info,
    _command_optimize,
    _command_run,
    _command_voxelize,
)
from foveal.cli._text import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It quotes arguments, which may be any file's name.


def make_parser() -> argparse.ArgumentParser:
    """Each command adds a parser, whose `run(options)` gives the exit status."""
    parser = _Parser(prog="foveal", description="Detection and LiDAR tools.")
    parser.add_argument("--version", action="version", version=f"foveal {foveal.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in (
        _command_detect,
        _command_info,
        _command_optimize,
        _command_run,
        _command_voxelize,
    ):
        command.add_command(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit status."""
    own, others = _command_run.split(sys.argv[1:] if arguments is None else arguments)
    options = make_parser().parse_args(own, argparse.Namespace(program_arguments=others))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's letters.
    try:
        return int(options.run(options))
    except (ImportError, MemoryError, OSError, ValueError) as error:
        name = f"foveal {options.command}"
        message = printable(error).removeprefix(f"{name} ") or "out of memory"
        print(f"{name}: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

"""What a test needs from outside its process: a device, or a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import foveal as fv


def absence_of(backend):
    """Why a backend cannot run here, or None."""
    (info,) = (info for info in fv.describe_backends() if info.name == backend)
    return None if info.available else f"{backend} is absent: {info.detail}"


def python_process(*arguments, **variables):
    """Runs a new interpreter, which finds this foveal and the tests' helpers from any folder."""
    folders = [Path(fv.__file__).parents[1], os.environ.get("PYTHONPATH"), Path(__file__).parent]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    command, variables = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path} | variables
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)


def run_python(*arguments, **variables):
    """What a new interpreter prints. It must succeed."""
    done = python_process(*arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

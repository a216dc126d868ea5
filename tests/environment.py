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


def run_python(*arguments, **variables):
    """What a new interpreter prints. It can import the helper modules of the tests."""
    path = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(path)} | variables
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

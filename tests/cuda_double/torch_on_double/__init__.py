"""A pytest plugin that lets a torch without CUDA make CUDA tensors, in the double's memory.

foveal then takes its CUDA route unchanged. torch's own CUDA kernels, caching allocator and
`torch.cuda` are stand-ins, so this shows nothing about how the real ones behave.
"""

import ctypes
import importlib.util
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import foveal


def compiled_backend(torch_folder):
    """backend.cc, compiled for the installed torch, which CMake does not know."""
    source, folder = Path(__file__).with_name("backend.cc"), Path(foveal.__file__).parents[2]
    target = folder / f"torch-{version('torch')}.so"
    if target.exists() and target.stat().st_mtime > source.stat().st_mtime:
        return target
    compiler, *flags = (folder / "compiler.txt").read_text().splitlines()
    # conda keeps torch's headers with the environment's.
    flags += [f"-isystem{root}/include" for root in (torch_folder, sys.prefix)]
    libraries = [f"-L{torch_folder}/lib", f"-Wl,-rpath,{torch_folder}/lib", "-ltorch_cpu", "-lc10"]
    partial = target.with_suffix(f".{os.getpid()}")
    subprocess.run([compiler, source, *flags, *libraries, "-o", partial], check=True)
    return partial.replace(target)


def install():
    assert "torch" not in sys.modules, "torch asks only once whether there is CUDA"
    torch_folder = Path(importlib.util.find_spec("torch").origin).parent
    backend = ctypes.CDLL(compiled_backend(torch_folder))
    from cuda_double.torch_on_double import cuda_module, operators

    cuda_module.install(backend)
    operators.install()


install()

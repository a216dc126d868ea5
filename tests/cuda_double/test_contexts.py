"""What foveal does to a process's contexts, and when it offers CUDA. Each needs a new process."""

import ctypes

import cuda_double
from environment import run_python

PRELUDE = """
import ctypes, os, numpy, foveal as fv, cuda_double
def use(device):
    try:
        boxes = fv.to(numpy.full((1, 4), 9, "float32"), device)
        print(fv.to(fv.box_clip(boxes, [5, 5]), "cpu").sum(), flush=True)
    except NotImplementedError as error:
        print(error, flush=True)
def show_contexts():
    print(cuda_double.has_context(0), cuda_double.has_context(1))
def show_backend():
    print(*[(b.available, b.detail) for b in fv.describe_backends() if b.name == "cuda"])
"""


def lines_of(code, **variables):
    return run_python("-c", PRELUDE + code, OCL_ICD_VENDORS="/none", **variables).splitlines()


def test_only_a_device_that_is_used_gets_a_context():
    code = """
assert "cuda" in fv.backends()
show_contexts()
use("cuda:1")
fv.synchronize("cuda:1")
fv.release_device_memory()
show_contexts()
print(cuda_double.made_by("cudaGetDevice") or 0)
"""
    assert lines_of(code) == ["False False", "16.0", "False True", "0"]


def test_the_callers_device_stays_current():
    code = """
cuda_double.call("cudaSetDevice", 1)
use("cuda:0")
print(cuda_double.made_by("cudaGetDevice"))
"""
    assert lines_of(code) == ["16.0", "1"]


def test_a_child_can_use_cuda_if_its_parent_only_used_the_host():
    code = """
fv.box_clip(numpy.ones((1, 4)), [5, 5])
with fv.context(check_values="deferred"):
    fv.synchronize("cpu")
if os.fork() == 0:
    use("cuda")
    os._exit(0)
os.wait()
"""
    assert lines_of(code) == ["16.0"]


def test_a_gpu_that_the_build_has_no_code_for_is_refused():
    backend, contexts = lines_of("show_backend(); show_contexts()", CUDA_DOUBLE_DEVICES="70")
    assert backend.startswith("(False")
    assert "(sm_70): this build of foveal has no code for it" in backend
    assert contexts == "False False"

    code = 'show_backend(); use("cuda:0"); use("cuda:1")'
    backend, old, new = lines_of(code, CUDA_DOUBLE_DEVICES="70 90")
    assert backend.startswith("(True")
    assert "cuda:0, Test double, not a GPU (sm_70), cannot be used" in old
    assert new == "16.0"


def test_a_kernel_that_does_not_load_is_the_reason():
    reason = "no kernel loads: no kernel image is available"
    broken = {"CUDA_DOUBLE_DEVICES": "90", "CUDA_DOUBLE_OLDEST_IMAGE": "100"}
    (backend,) = lines_of('cuda_double.call("cudaSetDevice", 0); show_backend()', **broken)
    assert backend.startswith("(False")
    assert reason in backend
    # Without a context, that shows only on first use.
    refusal, backend = lines_of('use("cuda"); show_backend()', **broken)
    assert reason in refusal
    assert reason in backend


def test_an_old_driver_is_the_reason():
    version = ctypes.c_int()
    cuda_double.call("cudaDriverGetVersion", ctypes.byref(version))
    major = version.value // 1000
    (backend,) = lines_of("show_backend()", CUDA_DOUBLE_DRIVER=str((major - 1) * 1000 + 40))
    assert backend.startswith("(False")
    assert f"needs a driver for CUDA {major}, and this one is for CUDA {major - 1}.4" in backend

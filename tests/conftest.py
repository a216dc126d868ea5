import contextlib

import pytest

import foveal as fv
from environment import absence_of

# The peers' environment and a bare GPU machine have no Hypothesis.
with contextlib.suppress(ImportError):
    from hypothesis import HealthCheck, settings

    lenient = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("seeded", max_examples=60, derandomize=True, **lenient)
    # For `pytest --hypothesis-profile long`: many more examples, and new ones each time.
    settings.register_profile(
        "long", max_examples=1000, derandomize=False, print_blob=True, **lenient
    )
    settings.load_profile("seeded")


@pytest.fixture(params=[name for name in fv.backends() if name in ("cpu", "reference")])
def backend(request):
    return request.param


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def present(device):
    if device != "cpu" and (reason := absence_of(device)):
        pytest.skip(reason)
    return device


@pytest.fixture(params=["cuda", "opencl"])
def gpu(request):
    return present(request.param)


@pytest.fixture(params=["cpu", "cuda", "opencl"])
def device(request):
    return present(request.param)

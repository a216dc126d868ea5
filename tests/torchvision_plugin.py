"""A pytest plug-in for torchvision's own tests. It notes how each ended, and what foveal ran."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest

import foveal.torch as ft
from torch_inputs import kernels_run

_failed, _kernels = set(), {}


def pytest_addoption(parser):
    parser.addoption("--patched", action="store_true", help="run under patch_torchvision()")
    parser.addoption("--outcomes", type=Path, help="the JSON file to write")


@pytest.fixture(autouse=True)
def _patch(request):
    patch = ft.patch_torchvision() if request.config.option.patched else nullcontext()
    with patch, kernels_run() as ran:
        yield
    _kernels[request.node.nodeid] = sorted(set(ran))


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)


def pytest_sessionfinish(session):
    outcomes = {"failed": sorted(_failed), "kernels": _kernels}
    session.config.option.outcomes.write_text(json.dumps(outcomes))

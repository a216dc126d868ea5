"""torchvision's own tests of the patched operators, which `make test-peers` installs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

INSTALLED = Path(sys.prefix).parent / "torchvision-tests"
# Not the ONNX tests of whole models, which download weights.
SELECTION = (
    "(TestRoIAlign or TestMultiScaleRoIAlign or TestNMS or TestBoxIou or TestBoxConversionToRoi"
    " or TestRotatedBoxIou or (test_roi_opcheck and roi_align and not ps_roi_align)"
    " or ((TestRoiPool or TestPSRoI) and (not test_backward or cpu-0]))"
    " or (TestDeformConv and (test_wrong_sizes or test_is_leaf_node or scriptability"
    " or (test_backward and 33-False and not __test_)))"
    " or (TestONNXExporter and (nms or roi_align or clip_boxes)))"
    " and not cuda and not mps"
)


def run_suite(outcomes, *arguments):
    settings = next(INSTALLED.rglob("pytest.ini"), None)
    if settings is None:
        reason = f"{INSTALLED} is absent: `make test-peers` installs it, given conda or micromamba"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    plugins = ["-p", "no:cacheprovider", "-p", "torchvision_plugin", f"--outcomes={outcomes}"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--show-capture=no", *plugins, *arguments],
        cwd=settings.parent,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(p).resolve()) for p in sys.path)},
    )
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return json.loads(outcomes.read_text())


def test_what_passes_without_the_patch_passes_with_it(tmp_path):
    files = ("test/test_ops.py", "test/test_onnx.py")
    patched = run_suite(tmp_path / "patched.json", "--patched", "-k", SELECTION, *files)
    if failed := patched["failed"]:  # The tests are of one version of torchvision, not of this.
        assert run_suite(tmp_path / "plain.json", *failed)["failed"] == failed

    passed = {name: ran for name, ran in patched["kernels"].items() if name not in failed}
    for test, kernel in [
        ("TestNMS::test_nms_ref", "nms"),
        ("TestNMS::test_batched_nms_implementations", "nms"),
        ("TestRoIAlign::test_forward", "roi_align"),
        ("TestRoIAlign::test_backward", "roi_align_backward"),
        ("TestDeformConv::test_backward", "deform_conv2d"),
        ("TestDeformConv::test_backward", "deform_conv2d_backward"),
        ("TestRoiPool::test_forward", "roi_pool_with_argmax"),
        ("TestRoiPool::test_backward", "roi_pool_backward"),
        ("TestPSRoIPool::test_forward", "ps_roi_pool"),
        ("TestPSRoIPool::test_backward", "ps_roi_pool_backward"),
        ("TestPSRoIAlign::test_forward", "ps_roi_align"),
        ("TestPSRoIAlign::test_backward", "ps_roi_align_backward"),
        ("TestONNXExporter::test_nms", "nms"),
        ("TestONNXExporter::test_multi_scale_roi_align", "roi_align"),
    ]:
        assert any(test in name and kernel in ran for name, ran in passed.items()), test

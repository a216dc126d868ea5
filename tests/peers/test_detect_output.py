"""`foveal detect` never loses an earlier run's results."""

import errno
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from detect_command import detect, in_empty_folder, one_box_model, results  # noqa: F401
from foveal.cli import _detection_run
from foveal.cli._output import write_results


def written():
    return {path.name: path.read_bytes() for path in Path("detections").iterdir()}


@pytest.fixture
def earlier(capsys):
    """The files of a run on a folder."""
    Path("folder").mkdir()
    for name in ("photo", "second"):
        Image.new("RGB", (128, 64), "green").save(f"folder/{name}.png")
    assert detect("folder", "--model", one_box_model()) == 0
    capsys.readouterr()
    return written()


@pytest.mark.parametrize(
    ("photos", "label"), [("folder/photo.png", 0), ("photo.png", 0), ("folder", 1)]
)
def test_other_photos_and_other_models_lose_nothing(earlier, photos, label, capsys):
    assert detect(photos, "--model", one_box_model(label)) == 0

    assert set(earlier.values()) < set(written().values())
    assert all(each["file_name"].startswith(photos) for each in results())
    printed = capsys.readouterr().err
    (kept,) = Path("detections").glob("detections.*.json")
    assert f"is kept as {kept}" in printed
    assert ("An earlier picture is kept as" in printed) == (photos != "folder/photo.png")


def test_a_repeated_run_leaves_no_copies(earlier, capsys):
    assert detect("folder", "--model", "model.onnx") == 0
    assert written() == earlier
    Path("photo.png").rename("folder/added.png")
    assert detect("folder", "--model", "model.onnx") == 0
    assert written().keys() - earlier.keys() == {"added.detected.jpg"}
    assert "kept" not in capsys.readouterr().err


def test_kept_pictures_are_not_taken_for_photos(earlier):
    for label in range(3):
        assert detect("folder", "--model", one_box_model(label), "-o", "folder") == 0
    assert len(results("folder/detections.json")) == 2
    assert len(list(Path("folder").glob("*.detected.jpg"))) == 6


@pytest.mark.parametrize("content", [b'[\n{"image_id": 1,', b'{"a": 1}', b"{}", b"[1]", b"\xff"])
def test_a_damaged_or_foreign_file_is_kept(earlier, content):
    Path("detections/detections.json").write_bytes(content)
    assert detect("folder", "--model", "model.onnx") == 0
    assert set(written().values()) == {content, *earlier.values()}


@pytest.mark.parametrize(
    "make", [os.mkfifo, os.mkdir, lambda path: Path(path).symlink_to("../notes")]
)
def test_what_is_not_a_file_is_moved_aside(make):
    Path("detections").mkdir()
    Path("notes").write_text("mine")
    make("detections/detections.json")
    assert detect("photo.png", "--model", one_box_model()) == 0
    assert len(results()) == 1
    assert len(list(Path("detections").glob("detections.*.json"))) == 1
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_both_runs(earlier, number, monkeypatch):
    def read_photo(path):
        if path.stem == "second":
            signal.raise_signal(number)
        return Image.new("RGB", (128, 64))

    monkeypatch.setattr(_detection_run, "read_photo", read_photo)
    try:
        status = detect("folder", "--model", "model.onnx")
    except SystemExit as exit:
        status = exit.code
    assert status == 128 + number
    assert [each["file_name"] for each in results()] == ["folder/photo.png"]
    assert set(earlier.values()) < set(written().values())


def test_a_failed_run_changes_nothing(earlier):
    assert detect("absent.png", "--model", "model.onnx") == 1
    assert detect("photo.png", "--model", "photo.png") == 1
    assert written() == earlier


def test_a_full_disk_changes_nothing(earlier, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        status = detect("photo.png", "--model", "model.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert written() == earlier
    printed = capsys.readouterr()
    assert f"detections.json: {os.strerror(errno.EFBIG)}" in printed.err
    assert "Results are in" not in printed.out


def test_concurrent_runs_lose_nothing():
    path = Path("detections/detections.json")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run: write_results(path, [{"run": run}]), range(200)))
    assert sorted(results(each)[0]["run"] for each in path.parent.iterdir()) == list(range(200))


def test_results_that_differ_only_in_their_masks_are_kept():
    def result(image_id, counts):
        return {"image_id": image_id, "segmentation": {"size": [1, 2], "counts": counts}}

    path = Path("detections/detections.json")
    assert write_results(path, [result(1, "11")]) is None
    assert write_results(path, [result(1, "02"), result(2, "11")]) is None
    assert write_results(path, [result(1, "02"), result(2, "20")]) is not None

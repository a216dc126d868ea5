"""Text against RapidOCR, on its own models, and least-area rectangles against OpenCV."""

import runpy
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import rapidocr
from PIL import Image, ImageOps
from rapidocr.ch_ppocr_det.utils import DBPostProcess, DetPreProcess

import foveal as fv
from doc_examples import ROOT
from environment import run_python
from rendered_page import LINES, render

EXAMPLE = ROOT / "examples/ocr/read_page.py"
FOLDER = Path(rapidocr.__file__).parent / "models"
MODELS = [str(next(FOLDER.glob(f"*_{task}_*.onnx"))) for task in ("det", "rec")]


@pytest.fixture(scope="module")
def networks():
    return [onnxruntime.InferenceSession(path) for path in MODELS]


@pytest.fixture(scope="module")
def read(networks):
    example = runpy.run_path(EXAMPLE)
    characters = example["characters_of"](networks[1])
    return lambda page: example["read_page"](*networks, characters, np.asarray(page))


@pytest.fixture(scope="module")
def peer():
    """Given its models' paths, it downloads nothing."""
    paths = {"Det.model_path": MODELS[0], "Rec.model_path": MODELS[1]}
    return rapidocr.RapidOCR(params=paths | {"Global.use_cls": False, "Global.log_level": "error"})


@pytest.mark.parametrize("degrees", [0, 4, -3])
def test_a_page_reads_as_rendered_and_as_in_rapidocr(read, peer, degrees):
    page = render(degrees)
    ours, theirs = read(page), list(peer(page).txts)
    assert ours == LINES
    # RapidOCR sorts by y, which mixes up the cells of a turned table.
    assert ours == theirs if degrees == 0 else sorted(ours) == sorted(theirs)


def test_vertical_lines_in_a_thin_photo(read):
    assert read(render().crop((60, 80, 900, 180)).rotate(-90, expand=True)) == LINES[:2]


@pytest.mark.parametrize("form", ["black on nothing", "white on nothing", "16 bits"])
def test_the_example_reads_transparent_and_deep_files(read, tmp_path, form):
    grey = np.asarray(ImageOps.autocontrast(render().crop((0, 130, 960, 180)).convert("L")))
    ink = np.full_like(grey, 255 * form.startswith("white"))
    pixels = grey * np.uint16(257) if form == "16 bits" else np.dstack([ink, 255 - grey])
    Image.fromarray(pixels).save(tmp_path / "line.png")
    assert read(runpy.run_path(EXAMPLE)["read_photo"](tmp_path / "line.png")) == LINES[1:2]


def test_the_example_runs_without_opencv_shapely_or_clipper(tmp_path):
    render().crop((0, 80, 960, 130)).save(tmp_path / "line.png")
    hide = "import runpy, sys; sys.modules.update(cv2=None, shapely=None, pyclipper=None)"
    run = f"{hide}; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    assert run_python("-c", run, *MODELS, tmp_path / "line.png").splitlines() == LINES[:1]


def test_the_input_and_the_boxes_are_rapidocrs(networks):
    page = np.asarray(render(4))
    batch, letterbox = fv.ocr.preprocess(page)
    np.testing.assert_allclose(batch, DetPreProcess()(page[..., ::-1]), rtol=0, atol=2.001 / 255)

    (probability,) = networks[0].run(None, {"x": batch})
    corners = fv.rotated.corners(fv.ocr.find_lines(probability, letterbox)[0])
    find = DBPostProcess(box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)
    theirs, _ = find(probability, page.shape[:2])
    assert len(corners) == len(theirs) == len(LINES)
    # It rounds corners to whole pixels three times.
    assert abs(corners[:, None] - theirs).max(axis=(2, 3)).min(axis=1).max() < 2


def test_the_regions_of_noise_are_opencvs():
    noise = np.random.default_rng(0).random((150, 200), np.float32)
    count, labels = cv2.connectedComponents(np.uint8(noise > 0.62), connectivity=8)
    means = np.bincount(labels.ravel(), noise.ravel()) / np.bincount(labels.ravel())
    _, scores = fv.ocr.find_lines(noise, threshold=0.62, min_size=0)
    assert len(scores) == count - 1 > 100
    np.testing.assert_allclose(np.sort(scores), np.sort(means[1:]), 1e-6)


@pytest.mark.parametrize("count", [6, 40, 5000])
def test_least_area_rectangles_are_opencvs(count):
    rng = np.random.default_rng(0)
    sets = np.float32(rng.normal(size=(20, count, 2)) @ rng.normal(0, 50, (20, 2, 2)))
    for points, box in zip(sets, fv.rotated.from_points(sets), strict=True):
        assert box[2] * box[3] == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), 1e-4)

"""The labels and shapes that `foveal detect` draws."""

import io

import numpy as np
import pytest
from PIL import Image

import foveal as fv
from foveal.cli import _fonts
from foveal.cli._drawing import Painter
from foveal.yolo import Detections


@pytest.fixture(autouse=True)
def without_system_fonts(monkeypatch):
    monkeypatch.setattr(_fonts, "_SYSTEM_FONTS", ())


def picture(names, size=(200, 100)):
    """A white photo with one object of class 0, which is as large as the photo."""
    found = Detections(np.float32([[0, 0, *size]]), np.float32([0.5]), np.int64([0]), np.int64([0]))
    jpeg = Painter(names).picture(Image.new("RGB", size, "white"), found)
    return np.asarray(Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize("pair", [("café", "cafè"), ("кот", "кит"), ("γάτα", "γάλα"), ("قط", "خط")])
def test_letters_are_drawn(pair):
    # Missing-glyph boxes would look alike, and so would the class's number.
    assert not np.array_equal(picture(pair[:1]), picture(pair[1:]))


@pytest.mark.parametrize(
    ("name", "drawn"),
    [
        ("cafe\u0301", "café"),
        ("a\nb\x1b", r"a\nb\x1b"),
        ("猫", "class 0"),
        ("猫 cat", "class 0 cat"),
    ],
)
def test_no_missing_glyph_box_is_drawn(name, drawn):
    np.testing.assert_array_equal(picture([name]), picture([drawn]))


def test_a_system_font_supplies_other_letters(tmp_path, monkeypatch):
    import pymupdf_fonts

    (tmp_path / "music.ttf").write_bytes(pymupdf_fonts.myfont("symbol2"))
    monkeypatch.setattr(_fonts, "_SYSTEM_FONTS", ("absent.ttf", str(tmp_path / "music.ttf")))
    assert _fonts.font_for("♞").getname()[0].startswith("Noto Sans Symbols")


@pytest.mark.parametrize("size", [(8, 8), (40, 3), (640, 480), (6000, 4000)])
def test_labels_are_legible_at_any_size(size):
    drawn = picture(["Refrigerator"], size)
    rows, columns = np.nonzero(drawn.max(axis=2) < 140)
    assert np.ptp(rows) >= max(9, size[0] / 100)
    assert np.ptp(columns) > 6 * np.ptp(rows)
    assert drawn.shape[1] / drawn.shape[0] == size[0] / size[1]
    assert size[0] < 100 or drawn.shape[1] == size[0]


def test_a_photo_longer_than_jpeg_allows_is_shrunk():
    assert picture(["cat"], (70000, 40)).shape[1] == 65500


def painted(box, size=(400, 300), **shapes):
    """Where a dark photo with one object is changed."""
    found = Detections(np.float32([box]), np.float32([0.5]), np.int64([0]), np.int64([0]), **shapes)
    jpeg = Painter(["cat"]).picture(Image.new("RGB", size, (20, 20, 20)), found)
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("L")) - 20.0


def test_a_mask_is_translucent_and_stays_in_its_shape():
    triangle = np.tri(100, 200, dtype=bool)
    change = painted(
        [100, 100, 300, 200], masks=fv.Masks([[100, 100, 300, 200]], triangle.ravel(), (300, 400))
    )
    opaque = change[150, 100]  # The box's line.
    assert 0.3 * opaque < change[180, 130] < 0.6 * opaque
    assert abs(change[120:180, 220:280]).max() < 3
    assert abs(change[220:]).max() < 3


def test_an_empty_mask_is_drawn_as_its_box():
    empty = fv.Masks([[9, 9, 9, 50]], np.zeros(0, bool), (300, 400))
    np.testing.assert_array_equal(painted([9, 9, 9, 50], masks=empty), painted([9, 9, 9, 50]))


@pytest.mark.parametrize("zoom", [1, 8])
@pytest.mark.parametrize(("count", "has_limbs"), [(17, True), (18, False)])
def test_seen_keypoints_are_drawn(count, has_limbs, zoom):
    keypoints = np.zeros((1, count, 3), np.float32)
    keypoints[0, [5, 7, 9]] = [[100, 100, 0.9], [200, 100, 0.9], [200, 200, 0.4]]  # The left arm.
    keypoints[0, [6, 16]] = [[np.nan, 100, 0.9], [1e30, -1e30, 0.9]]
    keypoints[..., :2] *= zoom
    change = painted([0, 0, 400 * zoom, 300 * zoom], (400 * zoom, 300 * zoom), keypoints=keypoints)
    is_drawn = change[::zoom, ::zoom] > 50
    assert is_drawn[100, [100, 200]].all()
    assert is_drawn[100, 150] == has_limbs
    assert not is_drawn[110:280, 20:380].any()


@pytest.mark.parametrize(("angle", "sides"), [(0, (200, 100)), (1, (100, 200)), (-2, (200, 100))])
def test_a_rotated_box_has_its_label_on_its_upper_side(angle, sides):
    rotated = np.float32([[200, 150, *sides, np.arctan2(3, 4) + angle * np.pi / 2]])
    y, x = np.nonzero(painted([90, 50, 310, 250], rotated_boxes=rotated) > 60)
    along, across = 0.8 * (x - 200) + 0.6 * (y - 150), 0.8 * (y - 150) - 0.6 * (x - 200)
    is_outline = abs(np.maximum(abs(along) - 100, abs(across) - 50)) < 3
    is_label = (along > -103) & (along < -30) & (across > -72) & (across < -50)
    assert (is_outline | is_label).all()
    assert is_outline.sum() > 1000
    assert (is_label & ~is_outline).sum() > 300


@pytest.mark.parametrize(
    "box", [(0, 0, 0, 0, 0), (-1e30, 9, 1e38, -5, 1e30), (9, 9, 3e38, 3e38, 1)]
)
def test_any_rotated_box_has_a_label_in_the_picture(box):
    assert (painted([0, 0, 0, 0], rotated_boxes=np.float32([box])) > 60).sum() > 300

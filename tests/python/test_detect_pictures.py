"""The labels that `foveal detect` draws."""

import io

import numpy as np
import pytest
from PIL import Image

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

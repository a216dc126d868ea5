"""How `foveal detect` decodes photos."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from foveal.cli import _photos
from foveal.cli._photos import read_photo

GREY = np.uint8([[0, 60, 120], [180, 240, 255]])
RGB = np.dstack([GREY, GREY[::-1], 255 - GREY])


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("palette.gif", Image.fromarray(RGB).quantize(), RGB),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("clear.png", Image.new("LA", (3, 2)), 255),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("deep.png", Image.fromarray(GREY * np.uint16(257)), GREY[..., None]),
        ("deep.pgm", Image.fromarray(np.int32(GREY) * 257), GREY[..., None]),
        ("deep.tif", Image.fromarray((GREY * np.uint16(257)).astype(">u2")), GREY[..., None]),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY[..., None]),
        ("bilevel.png", Image.fromarray(GREY > 100), 255 * (GREY[..., None] > 100)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_photo(tmp_path / name), np.broadcast_to(expected, (2, 3, 3)))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "sideways.png", exif=exif)
    np.testing.assert_array_equal(read_photo(tmp_path / "sideways.png"), RGB)


RAMP = np.tile(np.arange(256), (16, 1))


def read_as_tiff(tmp_path, samples, **options):
    Image.fromarray(samples).save(tmp_path / "photo.tif", **options)
    return np.asarray(read_photo(tmp_path / "photo.tif"))[..., 0]


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("float32", 0, white) for white in (1, 4, 255, 4095, 65535, 1e12)),
        ("float32", -1, 1),
        ("float32", -30, 0),
        ("float32", 285, 305),
        ("float32", 250, 300),
        ("uint16", 29000, 29765),
        *(("uint16", 0, white) for white in (255, 1023, 4095, 16383, 65535)),
        *(("int32", 0, white) for white in (255, 65535, 2**24 - 1, 2**31 - 1)),
    ],
)
def test_deep_samples_are_scaled_by_their_range(tmp_path, dtype, black, white):
    levels = black + RAMP * ((white - black) / 255)
    samples = (levels if dtype == "float32" else np.rint(levels)).astype(dtype)
    np.testing.assert_array_equal(read_as_tiff(tmp_path, samples), RAMP)


@pytest.mark.parametrize("grey", [RAMP, GREY])
@pytest.mark.parametrize(
    ("odd", "shown"),
    [(1.01, 255), (1e30, 255), (np.inf, 255), (np.nan, 0), (-0.01, 0), (-9999, 0), (-np.inf, 0)],
)
def test_an_outlier_sample_changes_only_itself(tmp_path, grey, odd, shown):
    samples, expected = np.float32(grey / 255), grey.copy()
    samples[0, 1], expected[0, 1] = odd, shown
    np.testing.assert_array_equal(read_as_tiff(tmp_path, samples), expected)


@pytest.mark.parametrize(("dtype", "white", "glare"), [("f4", 1, 50), ("u2", 4080, 65535)])
def test_glare_does_not_turn_the_rest_black(tmp_path, dtype, white, glare):
    samples, expected = (RAMP * (white / 255)).astype(dtype), RAMP.copy()
    samples[0, :40], expected[0, :40] = glare, 255
    np.testing.assert_allclose(read_as_tiff(tmp_path, samples), expected, atol=1)


def test_a_dark_photo_stays_dark(tmp_path):
    np.testing.assert_array_equal(read_as_tiff(tmp_path, np.float32(RAMP // 8 / 255)), RAMP // 8)
    np.testing.assert_array_equal(read_as_tiff(tmp_path, np.uint16(RAMP // 2 * 257)), RAMP // 2)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_blank_float_photo_is_black(tmp_path, value):
    assert not read_as_tiff(tmp_path, np.full((2, 2), value, np.float32)).any()


def test_unsigned_samples_of_32_bits(tmp_path):
    path = tmp_path / "photo.tif"
    Image.fromarray(np.uint32(RAMP * 0x01010101).view(np.int32)).save(path)
    signed, unsigned = (struct.pack("<HHIH", ExifTags.Base.SampleFormat, 3, 1, n) for n in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    np.testing.assert_array_equal(np.asarray(read_photo(path))[..., 0], RAMP)


@pytest.mark.parametrize("white", [4095, 65535])
def test_colour_of_16_bits(tmp_path, white):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + row.tobytes() for row in np.rint(RGB * (white / 255)).astype(">u2"))
    chunks = b"IHDR" + struct.pack(">IIBBxxx", 3, 2, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND"
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    np.testing.assert_array_equal(read_photo(tmp_path / "deep.png"), RGB)


def tiff_with(tmp_path, samples, **options):
    pytest.importorskip("tifffile").imwrite(tmp_path / "photo.tif", samples, **options)
    return tmp_path / "photo.tif"


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_of_12_bits_in_16_with_alpha(tmp_path, byteorder, compression):
    samples = np.uint16(np.dstack([np.rint(RGB * (4095 / 255)), np.full((2, 3), 65535)]))
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"], "compression": compression}
    path = tiff_with(tmp_path, samples, byteorder=byteorder, **options)
    np.testing.assert_array_equal(read_photo(path), RGB)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("has_negatives", [True, False])
def test_signed_samples_span_black_to_white(tmp_path, dtype, has_negatives):
    black, white = np.iinfo(dtype).min * has_negatives, np.iinfo(dtype).max
    samples = np.rint(black + RAMP * ((white - black) / 255)).astype(dtype)
    levels = np.asarray(read_photo(tiff_with(tmp_path, samples)))[..., 0]
    np.testing.assert_allclose(levels, RAMP, atol=1)


def test_a_deep_tiff_whose_zero_is_white(tmp_path):
    path = tiff_with(tmp_path, np.uint16(RAMP * 257), photometric="miniswhite")
    np.testing.assert_array_equal(np.asarray(read_photo(path))[..., 0], 255 - RAMP)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.float32(RAMP), {"byteorder": ">", "compression": "zlib"}),
        (np.uint16([RAMP] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_what_pillow_misreads_is_refused(tmp_path, samples, options):
    with pytest.raises(ValueError, match="misreads"):
        read_photo(tiff_with(tmp_path, samples, **options))


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The red channel holds sRGB's blue primary, and the reverse.
SWAPPED = SRGB.replace(b"rXYZ", b"-XYZ").replace(b"bXYZ", b"rXYZ").replace(b"-XYZ", b"bXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
@pytest.mark.parametrize(
    ("profile", "expected"),
    [(SWAPPED, RGB[..., ::-1]), (SRGB, RGB), (SWAPPED[:200], RGB)],
    ids=["swapped", "sRGB", "damaged"],
)
def test_a_colour_profile_is_applied(tmp_path, mode, profile, expected):
    image = Image.fromarray(RGB).quantize().convert(mode)
    image.save(tmp_path / "photo.png", icc_profile=profile)
    np.testing.assert_allclose(read_photo(tmp_path / "photo.png"), expected, atol=1)


@pytest.mark.parametrize(("brand", "plugin"), [(b"heic", "pillow-heif"), (b"avif", "pillow-avif")])
def test_a_format_that_needs_a_plugin_says_which(tmp_path, monkeypatch, brand, plugin):
    Image.init()
    monkeypatch.setattr(_photos, "_load_plugins", lambda: None)
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name not in ("AVIF", "HEIF")])
    (tmp_path / "phone.jpg").write_bytes(b"\0\0\0\x18ftyp" + brand + bytes(100))
    with pytest.raises(ValueError, match=f"pip install {plugin}"):
        read_photo(tmp_path / "phone.jpg")

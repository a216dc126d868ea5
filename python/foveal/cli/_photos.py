"""Decodes a photo to the pixels that a viewer would show."""

import contextlib
import functools
import importlib
import io
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from foveal._files import open_input
from foveal.cli._deep_photos import read_high_depth

_MAX_PIXELS = 1 << 28  # Pillow's own limit would reject some phones' 200-megapixel photos.

_HEIC = "HEIC needs a Pillow plug-in: pip install pillow-heif"
_AVIF = "AVIF needs a newer Pillow, or a plug-in: pip install pillow-avif-plugin"
_JPEG_XL = "JPEG XL needs a Pillow plug-in: pip install pillow-jxl-plugin"
#: By the bytes that a file starts with, since phones also save HEIC under the name .jpg.
_PLUGIN_ADVICE = {
    b"ftypavi": ("AVIF", _AVIF),
    b"ftyphe": ("HEIF", _HEIC),
    b"ftypmif1": ("HEIF", _HEIC),
    b"JXL ": ("JXL", _JPEG_XL),
    b"\xff\x0a": ("JXL", _JPEG_XL),
}


@functools.cache
def _load_plugins() -> None:
    for name in ("pillow_heif", "pi_heif", "pillow_avif", "pillow_jxl"):
        with contextlib.suppress(ImportError):
            plugin = importlib.import_module(name)  # The last two register themselves.
            if name.endswith("heif"):
                plugin.register_heif_opener()


def _open(file: BinaryIO) -> Any:
    with contextlib.suppress(UnidentifiedImageError):
        return Image.open(file)
    _load_plugins()
    with contextlib.suppress(UnidentifiedImageError):
        return Image.open(file)
    file.seek(0)
    start = file.read(12)
    for magic, (name, advice) in _PLUGIN_ADVICE.items():
        if magic in start and name not in Image.ID:
            raise ValueError(advice)
    raise ValueError("it is in no format that Pillow reads" if start else "it is empty")


def _decode(file: BinaryIO) -> Any:
    """The upright photo, with 8 bits per sample."""
    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS // 2  # Pillow warns above this, and fails above twice it.
    image = _open(file)
    if converted := read_high_depth(image, lambda: _open(file)):
        return converted
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


@functools.lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """The conversion from a profile. None if it is damaged, or would change no colour."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None
    colours = np.mgrid[0:256:51, 0:256:51, 0:256:51].T.reshape(1, -1, 3).astype(np.uint8)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), np.int16) - np.asarray(chart.convert("RGB"))
    return transform if abs(change).max() > 1 else None


def _in_srgb(image: Image.Image) -> Image.Image:
    """In RGB, and on white where it is transparent."""
    profile = image.info.get("icc_profile")
    mode = image.mode if image.mode == "CMYK" else "L" if image.mode in ("L", "LA") else "RGB"
    alpha = None
    if image.mode in ("LA", "P", "PA", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image.convert(mode))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def read_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, in sRGB, and on white where it is transparent."""
    with open_input(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about size and metadata, and quote the file.
        seekable = file if file.seekable() else io.BytesIO(file.read())
        try:
            return _in_srgb(_decode(seekable))
        except Image.DecompressionBombError:
            raise ValueError(f"a photo must have at most {_MAX_PIXELS:,} pixels") from None

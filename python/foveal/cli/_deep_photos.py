"""Photos with signed or high-bit-depth samples, which Pillow clips, truncates or misreads."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from foveal._types import Array
from foveal.cli._levels import to_eight_bits

# Values of TIFF's tags.
_UNSIGNED, _SIGNED, _WHITE_IS_ZERO, _UNCOMPRESSED, _SEPARATE_PLANES = 1, 2, 0, 1, 2


def _tiff_tag(image: Any, name: str, default: int) -> int | None:
    if image.format != "TIFF":
        return None
    return int(np.ravel(image.tag_v2.get(ExifTags.Base[name], default))[0])


def _check_tiff_is_readable(image: Any) -> None:
    if (_tiff_tag(image, "BitsPerSample", 1) or 0) <= 8:
        return
    if _tiff_tag(image, "Compression", _UNCOMPRESSED) != _UNCOMPRESSED:
        if image.mode in ("F", "I") and image.tag_v2.prefix == b"MM":
            raise ValueError("Pillow misreads a big-endian TIFF of this type if it is compressed")
    elif _tiff_tag(image, "PlanarConfiguration", 1) == _SEPARATE_PLANES and image.getbands()[1:]:
        raise ValueError("Pillow misreads a 16-bit TIFF whose colours are in separate planes")


def _raw_mode(tile: Any) -> str:
    """How the file lays out a pixel, which is a decoder's first argument."""
    return str(tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3])


def _with_bytes_swapped(tile: Any) -> Any:
    mode = _raw_mode(tile)
    is_big_endian = mode[-1] == "B" or (mode[-1] == "N" and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if is_big_endian else "B")
    arguments = swapped if isinstance(tile[3], str) else (swapped, *tile[3][1:])
    return tile._replace(args=arguments) if hasattr(tile, "args") else (*tile[:3], arguments)


def _upright_samples(image: Any) -> Array:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _is_signed(image: Any) -> bool:
    return _tiff_tag(image, "SampleFormat", _UNSIGNED) == _SIGNED


def _grey(image: Any) -> Image.Image:
    samples = _upright_samples(image)
    if image.mode == "I" and _tiff_tag(image, "SampleFormat", _UNSIGNED) == _UNSIGNED:
        samples = samples.view(np.uint32)
    elif _is_signed(image):  # Pillow gives 8 bits as unsigned, and 16 as 32.
        samples = samples.astype(f"int{_tiff_tag(image, 'BitsPerSample', 1)}")
    levels = to_eight_bits(samples)
    is_inverted = _tiff_tag(image, "PhotometricInterpretation", 1) == _WHITE_IS_ZERO
    return Image.fromarray(255 - levels if is_inverted else levels)


def _colour(image: Any, again: Any) -> Image.Image:
    """Pillow keeps the high byte of each sample, so the other byte order gives the low one."""
    again.tile = list(map(_with_bytes_swapped, again.tile))
    levels = _upright_samples(image).copy()
    samples = levels[..., :3].astype(np.uint16) << 8 | _upright_samples(again)[..., :3]
    levels[..., :3] = to_eight_bits(samples)
    return Image.fromarray(levels)


def read_high_depth(image: Any, open_again: Callable[[], Any]) -> Image.Image | None:
    """The upright photo in 8 bits, or None if Pillow reads it correctly. Call before `load`."""
    _check_tiff_is_readable(image)
    if image.mode.startswith(("I", "F")) or (image.mode == "L" and _is_signed(image)):
        converted = _grey(image)
    elif image.format in ("PNG", "TIFF") and any(
        _raw_mode(tile).startswith(("RGB;16", "RGBA;16", "RGBX;16")) for tile in image.tile
    ):
        converted = _colour(image, open_again())
    else:
        return None
    converted.info["icc_profile"] = image.info.get("icc_profile")
    return converted

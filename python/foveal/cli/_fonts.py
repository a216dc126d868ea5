"""Finds a font with the glyphs for a label."""

import contextlib
import functools
import io
from itertools import chain

from PIL import ImageFont

from foveal._extras import require

#: Pillow finds these by name. Linux's come first, then macOS's.
_SYSTEM_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "NotoSansCJK-VF.ttc",
    "SourceHanSans-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "ipag.ttf",
    "NanumGothic.ttf",
    "DejaVuSans.ttf",
    "FreeSerif.ttf",
    "unifont.otf",
    "Arial Unicode.ttf",
    "Hiragino Sans GB.ttc",
    "AppleSDGothicNeo.ttc",
)
_NO_CHARACTER = "\uffff"  # No font has it, so it is drawn as the font's empty box.


@functools.cache
def default_font() -> ImageFont.FreeTypeFont:
    """FiraGO: Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Georgian and Thai."""
    data = require("pymupdf_fonts", "foveal detect").myfont("figo")
    return ImageFont.truetype(io.BytesIO(data), 16)


@functools.cache
def _system_font(name: str) -> ImageFont.FreeTypeFont | None:
    with contextlib.suppress(OSError):
        return ImageFont.truetype(name, 16)
    return None


def has_glyphs(font: ImageFont.FreeTypeFont, text: str) -> bool:
    empty_box = bytes(font.getmask(_NO_CHARACTER))
    return all(bytes(font.getmask(letter)) != empty_box for letter in set(text) - {" "})


def font_for(text: str) -> ImageFont.FreeTypeFont | None:
    fonts = chain([default_font()], filter(None, map(_system_font, _SYSTEM_FONTS)))
    return next((font for font in fonts if has_glyphs(font, text)), None)


@functools.lru_cache(maxsize=32)
def resized(font: ImageFont.FreeTypeFont, size: int) -> ImageFont.FreeTypeFont:
    return font.font_variant(size=size)

"""Scales high-bit-depth samples to 0..255. Files seldom say which level is white."""

import numpy as np

from foveal._types import Array

_USUAL_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16, 31, 32)))
# These four are rough estimates, which trade clipped highlights against a dark picture.
_OUTLIER_SHARE = 0.001  # Hot pixels and highlights, which must not set the range.
_GLARE_SHARE = 0.02  # Also ignored, if they would turn all the other pixels black.
_FLOAT_OVERSHOOT = 1.5  # Resampling and sharpening push a few floats past their range.
_MIN_CONTRAST = 1 / 16  # A photo that spans less than this share of its range looks blank.


def _usual_white(peak: float, bulk: float, overshoot: float) -> float:
    """The lowest usual white that covers `peak` with overshoot, and `bulk` with a tenth of it."""
    needed = max(peak / overshoot, bulk / (1 + (overshoot - 1) / 10))
    return next((white for white in _USUAL_WHITES if needed <= white), peak)


def _range_of(samples: Array) -> tuple[float, float]:
    """The levels of black and white."""
    finite = samples[np.isfinite(samples)]
    if finite.size == 0:
        return 0, 1
    low = float(np.quantile(finite, _OUTLIER_SHARE, method="higher"))
    positive = finite[finite > 0]
    if positive.size == 0:
        return (low, 0) if low < 0 else (0, 1)
    shares = (0.5, 1 - _GLARE_SHARE, 1 - _OUTLIER_SHARE)
    median, bright, peak = map(float, np.quantile(positive, shares, method="lower"))
    overshoot = _FLOAT_OVERSHOOT if samples.dtype.kind == "f" else 1
    white = _usual_white(peak, median, overshoot)
    if samples.dtype.kind == "i":
        white = min(white, np.iinfo(samples.dtype).max)
    if white > 1 and bright < white * _MIN_CONTRAST:
        if (lower := _usual_white(bright, median, overshoot)) * _MIN_CONTRAST <= bright:
            return 0, lower
        white = peak if peak < white * _MIN_CONTRAST else white
    if white > 1 and low > 0 and 0 < peak - low < white * _MIN_CONTRAST:
        return low, peak  # Measurements, such as temperatures.
    # Slightly negative samples are undershoot, and hugely negative ones mark missing data.
    is_signed = -white * _FLOAT_OVERSHOOT <= low < -white / 4
    return -white if is_signed else 0, white


def to_eight_bits(samples: Array) -> Array:
    """Scales by the smallest usual range that holds the samples. NaN is black."""
    black, white = _range_of(samples)
    levels = samples.astype(np.float32)
    np.clip(levels, black, white, out=levels)
    levels /= white - black
    levels -= black / (white - black)
    levels *= 255
    return np.rint(np.nan_to_num(levels, copy=False), out=levels).astype(np.uint8)

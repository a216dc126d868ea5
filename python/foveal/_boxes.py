"""Arithmetic on boxes, of which integers count as float64.

A result has the first array's type. It is computed in float64 if either array of boxes is float64,
and else in float32.
"""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, cast

from foveal import _core
from foveal._ragged import Ragged, values_like, with_values
from foveal._types import Array, ArrayT, BoxFormat


def _on_values(operator: str, first: Any, run: Callable[..., Any], **others: Any) -> Any:
    """Calls run(first, *others). A Ragged is worked on by its values, and gives a Ragged."""
    if not isinstance(first, Ragged):
        return run(first, *others.values())
    rest = [values_like(operator, name, other, first.offsets) for name, other in others.items()]
    return with_values(first, run(first.values, *rest))


def _constants_or_array(variances: Any) -> Any:
    if not isinstance(variances, (list, tuple)):
        return variances
    return tuple(variances) if all(isinstance(v, Real) for v in variances) else list(variances)


def box_iou(
    boxes1: ArrayT,
    boxes2: Array,
    *,
    box_format: BoxFormat = "xyxy",
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The intersection over union of every pair of boxes.

    Args:
        boxes1: Floats or integers [M, 4].
        boxes2: Likewise, [K, 4].
        box_format: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).
        out: Where to write.
        backend: Forces a backend.

    Returns:
        [M, K], of the type of `boxes1`, or float64 for integers. An empty or inverted box gives 0,
        and a non-finite one NaN.
    """
    return cast("ArrayT", _core.detection.box_iou(boxes1, boxes2, box_format, out, backend))


def box_convert(
    boxes: ArrayT,
    in_fmt: BoxFormat,
    out_fmt: BoxFormat,
    *,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Rewrites boxes in another format.

    Args:
        boxes: Floats [..., 4], or a Ragged of them. Integers give float64.
        in_fmt: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).
        out_fmt: Likewise.
        out: Where to write; it may be `boxes`.
        backend: Forces a backend.
    """

    def run(values: Array, target: Array) -> Array:
        return _core.detection.box_convert(values, in_fmt, out_fmt, target, backend)

    return cast("ArrayT", _on_values("box_convert", boxes, run, out=out))


def box_encode(
    boxes: ArrayT,
    priors: Array,
    *,
    variances: Sequence[float] | Array = (1.0, 1.0, 1.0, 1.0),
    inclusive: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The deltas (dx, dy, dw, dh) that lead from priors to boxes.

    dx = (centre - prior's centre) / prior's width / variances[0], and
    dw = log |width / prior's width| / variances[2].

    Args:
        boxes: Floats [..., 4] of (x1, y1, x2, y2), or a Ragged of them. Integers give float64.
        priors: Likewise. The two broadcast, so `boxes[:, None]` pairs every box with every prior.
        variances: Four numbers, the reciprocals of torchvision's weights, or an array [..., 4]
            that broadcasts too.
        inclusive: Adds 1 to each side, as Paddle does with `box_normalized=False`.
        out: Where to write; it may be `boxes`.
        backend: Forces a backend.
    """

    def run(values: Array, origins: Array, spread: Array, target: Array) -> Array:
        options = (_constants_or_array(spread), inclusive, target, backend)
        return _core.detection.box_encode(values, isinstance(boxes, Ragged), origins, *options)

    others = {"priors": priors, "variances": variances, "out": out}
    return cast("ArrayT", _on_values("box_encode", boxes, run, **others))


def box_decode(
    deltas: ArrayT,
    priors: Array,
    *,
    variances: Sequence[float] | Array = (1.0, 1.0, 1.0, 1.0),
    inclusive: bool = False,
    max_log_scale: float | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The boxes (x1, y1, x2, y2) to which deltas lead from priors: the reverse of `box_encode`.

    Args:
        deltas: Floats [..., 4] of (dx, dy, dw, dh), or a Ragged of them.
        priors: Floats or integers [..., 4] of (x1, y1, x2, y2), which broadcast against `deltas`.
        variances: As in `box_encode`.
        inclusive: As in `box_encode`. As in Paddle, a round trip then moves a box by -0.5.
        max_log_scale: Caps the exponent of a size. torchvision uses log(1000 / 16).
        out: Where to write; it may be `deltas`.
        backend: Forces a backend.
    """

    def run(values: Array, origins: Array, spread: Array, target: Array) -> Array:
        options = (_constants_or_array(spread), inclusive, max_log_scale, target, backend)
        return _core.detection.box_decode(values, isinstance(deltas, Ragged), origins, *options)

    others = {"priors": priors, "variances": variances, "out": out}
    return cast("ArrayT", _on_values("box_decode", deltas, run, **others))

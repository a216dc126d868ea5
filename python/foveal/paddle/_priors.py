"""SSD's prior boxes, and boxes as deltas from them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

import foveal as fv
from foveal.paddle._bridge import detached, eager, execution_context, new_tensor

Numbers = tuple[float, ...]
#: Paddle takes aspect ratios that are closer than this for equal.
_RATIO_TOLERANCE = 1e-6
_MAX_PRIORS_PER_CELL = 4096


def _numbers(name: str, given: Any, caller: str = "prior_box") -> Numbers:
    try:
        return tuple(map(float, given if isinstance(given, list | tuple) else np.ravel(given)))
    except (TypeError, ValueError):
        raise TypeError(f"{caller}: {name} must be numbers, got {given!r}") from None


def _check_positive(name: str, numbers: Numbers) -> None:
    if not all(0 < number < math.inf for number in numbers):
        raise ValueError(f"prior_box: {name} must be positive and finite, got {list(numbers)}")


def _cell_sizes(
    min_sizes: Numbers, max_sizes: Numbers, aspect_ratios: Numbers, flip: bool, max_is_second: bool
) -> NDArray[Any]:
    """The (width, height) of each prior of a cell. Paddle's attributes are float32."""
    _check_positive("min_sizes", min_sizes)
    _check_positive("max_sizes", max_sizes)
    _check_positive("aspect_ratios", aspect_ratios)
    if not min_sizes:
        raise ValueError("prior_box: min_sizes must not be empty")
    if max_sizes and (
        len(max_sizes) != len(min_sizes) or min(np.subtract(max_sizes, min_sizes)) <= 0
    ):
        raise ValueError(
            f"prior_box: max_sizes must have a larger size for each of min_sizes "
            f"{list(min_sizes)}, got {list(max_sizes)}"
        )
    if len(min_sizes) * (2 + 2 * len(aspect_ratios)) > _MAX_PRIORS_PER_CELL:
        raise ValueError(
            f"prior_box: min_sizes and aspect_ratios must give at most {_MAX_PRIORS_PER_CELL} "
            f"priors per cell, got {len(min_sizes)} sizes and {len(aspect_ratios)} ratios"
        )
    ratios = [np.float32(1)]
    for ratio in map(np.float32, aspect_ratios):
        if all(abs(ratio - known) >= _RATIO_TOLERANCE for known in ratios):
            ratios += [ratio, np.float32(1) / ratio] if flip else [ratio]
    sizes = []
    for index, side in enumerate(map(np.float32, min_sizes)):
        group = [(float(side) * root, float(side) / root) for root in map(math.sqrt, ratios)]
        if max_sizes:
            mean = math.sqrt(side * np.float32(max_sizes[index]))
            group.insert(1 if max_is_second else len(group), (mean, mean))
        sizes += group
    return np.array(sizes)


@lru_cache(maxsize=64)
def _prior_tables(
    dtype: type,
    cells: tuple[int, int],
    pixels: tuple[int, int],
    steps: Numbers,
    offset: Numbers,
    clip: bool,
    variance: Numbers,
    *size_options: Any,
) -> list[NDArray[Any]]:
    """A prior's x depends only on its column, and its y on its row. Pairs are (x, y).

    Returns:
        The x as [W, P, 4] and the y as [H, P, 4], each with zeros for the other, and the variances
        as [W, P, 4]. A network asks for the same ones at every step.
    """
    if len(steps) != 2 or not all(0 <= step < math.inf for step in steps):
        raise ValueError(f"prior_box: steps must be (step_w, step_h), each 0 or more, got {steps}")
    if len(variance) != 4:
        raise ValueError(f"prior_box: variance must be four numbers, got {list(variance)}")
    if len(offset) != 1 or not math.isfinite(offset[0]):
        raise ValueError(f"prior_box: offset must be one finite number, got {list(offset)}")
    halves = (_cell_sizes(*size_options) / 2).astype(dtype)
    tables = []
    for axis, (count, side) in enumerate(zip(cells, pixels, strict=True)):
        table: NDArray[Any] = np.zeros((count, len(halves), 4), dtype)
        if count > 0 and side > 0:
            step = dtype(np.float32(steps[axis])) if all(steps) else dtype(side) / dtype(count)
            centres = (np.arange(count, dtype=dtype)[:, None] + np.float32(offset[0])) * step
            table[..., axis] = (centres - halves[:, axis]) / dtype(side)
            table[..., axis + 2] = (centres + halves[:, axis]) / dtype(side)
        tables.append(table.clip(0, 1) if clip else table)
    return [*tables, np.full(tables[0].shape, np.array(variance, np.float32), dtype)]


def _width_and_height(name: str, images: Tensor) -> tuple[int, int]:
    shape = detached("prior_box", name, images).shape
    if len(shape) != 4:
        raise ValueError(f"prior_box: {name} must be [N, C, H, W], got {list(shape)}")
    return shape[3], shape[2]


@eager
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float] | float,
    max_sizes: Sequence[float] | float | None = None,
    aspect_ratios: Sequence[float] | float = [1.0],
    variance: Sequence[float] | float = [0.1, 0.1, 0.2, 0.2],
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] | float = [0.0, 0.0],
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`paddle.vision.ops.prior_box`: SSD's anchors for each cell of a map, and their variances.

    Args:
        input: The map, [N, C, H, W]. Only its size, type and place are used.
        image: The network's input, [N, C, height, width]. Only its size is used.
        min_sizes: In pixels. Each gives a square, and a box of equal area per aspect ratio.
        max_sizes: One for each of `min_sizes`. It adds a square of side sqrt(min * max).
        aspect_ratios: Widths over heights. Repeated ones count once.
        variance: Four numbers.
        flip: Adds the reciprocal of each aspect ratio.
        clip: Keeps coordinates in [0, 1].
        steps: Pixels between cells, as (x, y). If either is 0, the image's size over the map's.
        offset: Of a cell's centre, in cells.
        min_max_aspect_ratios_order: Puts the larger square second, as Caffe does, and not last.
        name: Has no effect.

    Returns:
        Two tensors [H, W, priors, 4], in float64 if `input` is and else in float32. The boxes are
        (x1, y1, x2, y2), as fractions of the image.
    """
    xs, ys, row_of_variances = _prior_tables(
        np.float64 if getattr(input, "dtype", None) == paddle.float64 else np.float32,
        _width_and_height("input", input),
        _width_and_height("image", image),
        _numbers("steps", steps),
        _numbers("offset", offset),
        bool(clip),
        _numbers("variance", variance),
        _numbers("min_sizes", min_sizes),
        () if max_sizes is None else _numbers("max_sizes", max_sizes),
        _numbers("aspect_ratios", aspect_ratios),
        bool(flip),
        bool(min_max_aspect_ratios_order),
    )
    shape = (len(ys), *xs.shape)
    (boxes, corners), (variances, values) = new_tensor(shape, xs.dtype), new_tensor(shape, xs.dtype)
    np.add(ys[:, None].repeat(len(xs), axis=1), xs, out=corners)  # Broadcasting `ys` is slower.
    values[...] = row_of_variances
    place = input.place
    return (boxes, variances) if place.is_cpu_place() else (boxes.to(place), variances.to(place))


@eager
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """`paddle.vision.ops.box_coder`: see `foveal.box_encode` and `foveal.box_decode`.

    As in Paddle, there is no gradient.

    Args:
        prior_box: [P, 4] of (x1, y1, x2, y2).
        prior_box_var: A tensor [P, 4], four positive numbers, or None for ones.
        target_box: To encode, boxes [T, 4], each of which meets every prior. To decode, deltas
            [T, P, 4], or with `axis=1`, [P, T, 4].
        box_normalized: False adds 1 to widths and heights, as for pixel indices.
        name: Has no effect.

    Returns:
        Deltas [T, P, 4], or boxes in the shape of the deltas.
    """
    priors = detached("box_coder", "prior_box", prior_box)
    targets = detached("box_coder", "target_box", target_box)
    if priors.ndim != 2 or priors.shape[1] != 4:
        raise ValueError(f"box_coder: prior_box must be [P, 4], got {list(priors.shape)}")
    variances = _checked_variances(prior_box_var, priors)
    if code_type == "encode_center_size":
        code: Any = fv.box_encode
        if targets.shape[1:] != [4]:
            raise ValueError(f"box_coder: target_box must be [T, 4], got {list(targets.shape)}")
        targets = targets[:, None]
    elif code_type == "decode_center_size":
        code = fv.box_decode
        if axis not in (0, 1):
            raise ValueError(f"box_coder: axis must be 0 or 1, got {axis!r}")
        count = priors.shape[0]
        if targets.shape[2:] != [4] or targets.shape[1 - axis] != count:
            wanted = f"[{count}, T, 4]" if axis else f"[T, {count}, 4]"
            raise ValueError(f"box_coder: target_box must be {wanted}, got {list(targets.shape)}")
        if axis == 1:
            priors = priors[:, None]
            variances = variances[:, None] if isinstance(variances, Tensor) else variances
    else:
        raise ValueError(
            "box_coder: code_type must be 'encode_center_size' or 'decode_center_size', "
            f"got {code_type!r}"
        )
    with execution_context(targets):
        return code(targets, priors, variances=variances, inclusive=not box_normalized)


def _checked_variances(given: Any, priors: Tensor) -> Any:
    if given is None:
        return (1.0, 1.0, 1.0, 1.0)
    if isinstance(given, list | tuple):
        numbers = _numbers("prior_box_var", given, "box_coder")
        if len(numbers) != 4 or not all(0 < number < math.inf for number in numbers):
            raise ValueError(f"box_coder: prior_box_var must be four positive numbers, got {given}")
        return numbers
    variances = detached("box_coder", "prior_box_var", given)
    if variances.shape != priors.shape:
        raise ValueError(
            f"box_coder: prior_box_var must have the shape of prior_box, {list(priors.shape)}, "
            f"got {list(variances.shape)}"
        )
    return variances

"""Instance masks, stored only inside their boxes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, SupportsIndex, TypedDict, cast, overload

import numpy as np
from numpy.typing import NDArray

from foveal import _core, _interop
from foveal._types import Array, ArrayT, Sizes

__all__ = ["Masks", "paste_masks"]


class Rle(TypedDict):
    size: list[int]
    counts: str


def _on_host(name: str, given: Array) -> NDArray[Any]:
    return np.asarray(_interop.as_array("Masks", name, given))


class Masks(Generic[ArrayT]):
    """The binary masks of K objects in one image. Each is stored only inside its window.

    `masks[i]` is bool [H, W]. A slice, an array of indices or a bool array [K] selects a copy of
    some masks. Arrays come out in the library of those that the masks were made from.

    Args:
        windows: Integers [K, 4], as (x1, y1, x2, y2): the pixels x1 <= x < x2 and y1 <= y < y2.
        pixels: bool [P]: window after window, each row by row. Both arrays are copied.
        image_size: (H, W).
    """

    __slots__ = ("_image_size", "_importer", "_offsets", "_pixels", "_windows")

    def __init__(self, windows: Array, pixels: ArrayT, image_size: Sequence[int]) -> None:
        corners, flags = _on_host("windows", windows), _on_host("pixels", pixels)
        if corners.shape == (0,):
            corners = np.empty((0, 4), np.int64)
        if corners.dtype.kind not in "iu":
            raise TypeError(f"Masks: windows must be integers, got {corners.dtype}")
        if flags.dtype.kind not in "biu" and flags.size > 0:
            raise TypeError(f"Masks: pixels must be booleans or integers, got {flags.dtype}")
        corners, flags = corners.astype(np.int64), (flags != 0).view(np.uint8)
        try:
            _core.masks_areas(corners, flags, image_size)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Masks: {str(error).partition(': ')[2]}") from None
        height, width = np.broadcast_to(image_size, 2).tolist()
        self._set(corners, flags, (height, width), _interop.importer_for(pixels))

    def _set(
        self,
        windows: NDArray[np.int64],
        pixels: NDArray[np.uint8],
        image_size: tuple[int, int],
        importer: Callable[[object], Array] | None,
    ) -> Masks[ArrayT]:
        self._windows, self._pixels, self._image_size = windows, pixels, image_size
        self._importer = importer
        self._offsets: list[int] | None = None
        return self

    def _export(self, array: NDArray[Any]) -> ArrayT:
        try:
            result: Any = array if self._importer is None else self._importer(array)
        except BufferError:  # NumPy 1.24 exports no booleans.
            if array.dtype != bool:
                raise
            result = cast(Any, self._export(array.view(np.uint8))) != 0
        return cast(ArrayT, result)

    def _position(self, item: SupportsIndex) -> int:
        index = operator.index(item)
        if not -len(self) <= index < len(self):
            raise IndexError(f"Masks: no mask {index} among {len(self)}")
        return index % len(self)

    def _pixels_of(self, index: int) -> NDArray[np.uint8]:
        if self._offsets is None:
            sizes = (self._windows[:, 2:] - self._windows[:, :2]).prod(axis=1)
            self._offsets = [0, *sizes.cumsum().tolist()]
        return self._pixels[self._offsets[index] : self._offsets[index + 1]]

    @property
    def image_size(self) -> tuple[int, int]:
        """(H, W)."""
        return self._image_size

    @property
    def windows(self) -> ArrayT:
        """int64 [K, 4], a copy: mask `i` is unset outside `[y1:y2, x1:x2]` of (x1, y1, x2, y2)."""
        return self._export(self._windows.copy())

    @property
    def pixels(self) -> ArrayT:
        """bool [P], a copy: window after window, each row by row."""
        return self._export(self._pixels.astype(np.bool_))

    @property
    def areas(self) -> ArrayT:
        """int64 [K]: the number of set pixels in each mask."""
        return self._export(_core.masks_areas(self._windows, self._pixels, self._image_size))

    def crop(self, item: SupportsIndex) -> ArrayT:
        """bool [y2 - y1, x2 - x1]: a mask's window. It is a view, so writing changes the mask."""
        index = self._position(item)
        x1, y1, x2, y2 = self._windows[index].tolist()
        return self._export(self._pixels_of(index).reshape(y2 - y1, x2 - x1).view(np.bool_))

    def dense(self, *, out: ArrayT | None = None, backend: str | None = None) -> ArrayT:
        """bool [K, H, W]. `out` may also be uint8."""
        whole = _core.masks_dense(self._windows, self._pixels, self._image_size, out, backend)
        return self._export(whole.view(np.bool_)) if out is None else out

    def rle(self, *, backend: str | None = None) -> list[Rle]:
        """COCO's compressed run-length encoding of each mask, for `json.dumps` or pycocotools."""
        codes = _core.masks_rle(self._windows, self._pixels, self._image_size, backend)
        return [{"size": list(self._image_size), "counts": code} for code in codes]

    def __len__(self) -> int:
        return len(self._windows)

    @overload
    def __getitem__(self, item: int | np.integer[Any]) -> ArrayT: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, item: slice | Sequence[int] | NDArray[Any] | ArrayT) -> Masks[ArrayT]: ...
    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            return self._select(np.arange(len(self))[item])
        if isinstance(item, int) and not isinstance(item, bool):
            return self._whole(self._position(item))
        chosen = _on_host("index", item)
        is_integer = chosen.dtype.kind in "iu" or chosen.size == 0
        if is_integer and chosen.ndim == 0:
            return self._whole(self._position(chosen))
        if isinstance(item, tuple) or chosen.ndim != 1 or not (is_integer or chosen.dtype == bool):
            raise TypeError(
                "Masks: index must be an integer, a slice, or one axis of integers or booleans, "
                f"got {type(item).__name__} of {chosen.dtype} {list(chosen.shape)}"
            )
        if chosen.dtype != bool:
            return self._select(np.array([*map(self._position, chosen.tolist())], np.int64))
        if len(chosen) != len(self):
            raise IndexError(f"Masks: index must have {len(self)} booleans, got {len(chosen)}")
        return self._select(np.flatnonzero(chosen))

    def _whole(self, index: int) -> ArrayT:
        window, pixels = self._windows[index : index + 1], self._pixels_of(index)
        whole = _core.masks_dense(window, pixels, self._image_size, None, None)
        return self._export(whole[0].view(np.bool_))

    def _select(self, indices: NDArray[Any]) -> Masks[ArrayT]:
        pixels = np.concatenate([self._pixels[:0], *map(self._pixels_of, indices.tolist())])
        subset: Masks[ArrayT] = object.__new__(Masks)
        return subset._set(self._windows[indices], pixels, self._image_size, self._importer)

    def __iter__(self) -> Iterator[ArrayT]:
        return map(self._whole, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("Masks: a dense array is always a copy")
        whole = _core.masks_dense(self._windows, self._pixels, self._image_size, None, None)
        return np.asarray(whole.view(np.bool_), dtype)

    def __reduce__(self) -> tuple[type, tuple[Array, ArrayT, tuple[int, int]]]:
        return type(self), (self.windows, self._export(self._pixels), self._image_size)

    def __repr__(self) -> str:
        areas = _core.masks_areas(self._windows, self._pixels, self._image_size)
        listed = np.array2string(areas, separator=", ", threshold=8, formatter={"int": str})
        return f"Masks(count={len(self)}, image_size={self._image_size}, areas={listed})"


def trusted_masks(
    windows: NDArray[np.int64], pixels: NDArray[np.uint8], image_size: tuple[int, int], like: ArrayT
) -> Masks[ArrayT]:
    """Takes over a kernel's arrays, with no checks and no copy."""
    masks: Masks[ArrayT] = object.__new__(Masks)
    return masks._set(windows, pixels, image_size, _interop.importer_for(like))


def paste_masks(
    masks: ArrayT,
    boxes: Array,
    image_size: Sizes,
    *,
    threshold: float = 0.5,
    backend: str | None = None,
) -> Masks[ArrayT]:
    """Stretches each of Mask R-CNN's masks over its box, as detectron2 and mmdet do.

    Sampling is bilinear at pixel centres, with zeros around the mask.

    Args:
        masks: Probabilities [K, M, M] or [K, 1, M, M]. They need not be square.
        boxes: [K, 4], in the image's pixels. One that has no area or is not finite gives an empty
            mask.
        image_size: (H, W).
        threshold: Positive. A pixel is set where its probability is at least this.
    """
    return _core.paste_masks(masks, boxes, image_size, threshold, backend)

"""Names for annotations."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar

#: A NumPy array or any DLPack array. Results come from the first array's library.
ArrayT = TypeVar("ArrayT")
#: An array of any kind; small data may also be numbers or nested lists.
Array: TypeAlias = Any
#: A single number for all axes, or one per axis.
Sizes: TypeAlias = int | Sequence[int]
BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]
Overlap: TypeAlias = Literal["iou", "ios", "iof"]

"""How the arguments of an operator are written as a node of the plug-in."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np


def op_type_of(operator: str) -> str:
    """The node of an operator: "sparse.max_pool" gives "SparseMaxPool"."""
    return "".join(word.capitalize() for word in operator.replace(".", "_").split("_"))


def _attribute_of(option: Any) -> Any:
    if isinstance(option, str):
        return option
    items = np.ravel(np.array(option, dtype=object)).tolist()
    if all(isinstance(item, numbers.Integral) for item in items):
        items = [int(item) for item in items]
    else:
        items = [float(item) for item in items]
        with np.errstate(over="ignore"):
            fits = np.array_equal(np.float32(items), items, equal_nan=True)  # type: ignore[arg-type]
        if not fits:  # An attribute's floats are float32, so others are written as text.
            return ", ".join(map(repr, items))
    return items if np.ndim(option) else items[0]


def inputs_and_attributes(
    inputs: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """From arguments by name. None is left out, and a list of inputs repeats its name."""
    named = [
        (name, value)
        for name, given in inputs.items()
        for value in (given if isinstance(given, list | tuple) else [given])
        if value is not None
    ]
    attributes = {name: _attribute_of(x) for name, x in options.items() if x is not None}
    attributes["inputs"] = ", ".join(name for name, _ in named)
    return [value for _, value in named], attributes

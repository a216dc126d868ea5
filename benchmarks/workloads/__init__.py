"""One module an operator family. Peers are imported inside setups.

A module's `rows()` are the workloads of the table and the chart, and its `cliffs()` the cases of
the sweep, away from those. It may have either or both.
"""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from workload import SWEEP, Row


def _gathered(function: str) -> list[Row]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    modules = map(importlib.import_module, names)
    return [row for module in modules for row in getattr(module, function, list)()]


@cache
def rows() -> list[Row]:
    return _gathered("rows") + [replace(row, name=SWEEP + row.name) for row in _gathered("cliffs")]

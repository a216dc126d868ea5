"""The workloads. Every module here is discovered automatically, and imports peers in its setups.

A module's `rows()` are the workloads of the table and the chart. Its `cliffs()` are the unusual
cases that the sweep tries, to find performance cliffs. It may define either or both.
"""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from workload import SWEEP, Row


def _collect(function: str) -> list[Row]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    modules = map(importlib.import_module, names)
    return [row for module in modules for row in getattr(module, function, list)()]


@cache
def rows() -> list[Row]:
    return _collect("rows") + [replace(row, name=SWEEP + row.name) for row in _collect("cliffs")]

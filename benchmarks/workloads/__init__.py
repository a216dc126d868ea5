"""The workloads. Every module here is discovered automatically, and imports peers in its setups.

A module's `models()` are whole models, and its `rows()` the operators' workloads. Its `cliffs()`
are the unusual cases that the sweep tries, to find performance cliffs. It may define any of them.
"""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from workload import MODEL, SWEEP, Row


def _collect(function: str, module: str, prefix: str) -> list[Row]:
    found: list[Row] = getattr(importlib.import_module(f"{__name__}.{module}"), function, list)()
    return [replace(row, name=prefix + row.name, module=module) for row in found]


@cache
def rows(only_module: str = "") -> list[Row]:
    modules = (
        [only_module] if only_module else [each.name for each in pkgutil.iter_modules(__path__)]
    )
    return [
        row
        for function, prefix in (("models", MODEL), ("rows", ""), ("cliffs", SWEEP))
        for module in modules
        for row in _collect(function, module, prefix)
    ]

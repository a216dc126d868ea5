"""The catalogue: one entry per operator, in its family's module. It drives tests/suites.

It needs only NumPy, so that it also runs beside the peers and on a bare GPU machine.
"""

import importlib

from cases.case import CASES, OPERATORS

__all__ = ["CASES", "FAMILIES", "OPERATORS"]

FAMILIES = sorted({operator.family for operator in OPERATORS.values()})
for family in FAMILIES:
    importlib.import_module(f"cases.{family}")

"""`plan()` predicts the shape, type and strides of each output without running a kernel."""

import numpy as np
import pytest

from cases import CASES, OPERATORS
from cases.draw import Draw
from cases.plan import assert_as_planned, plan_and_outputs


@pytest.mark.parametrize("name", [name for name, op in OPERATORS.items() if op.has_plan])
def test_the_outputs_are_as_planned(name):
    for seed in range(30):
        for planned, output in zip(*plan_and_outputs(CASES[name].draw(Draw(seed))), strict=True):
            assert (planned is not None) == isinstance(output, np.ndarray), f"seed {seed}"
            if planned is not None:
                extents = zip(planned[0], output.shape, strict=True)
                shape = [-1 if predicted == -1 else extent for predicted, extent in extents]
                strides = [stride // output.itemsize for stride in output.strides]
                assert_as_planned(planned, shape, output.dtype.name, strides, output.size == 0)

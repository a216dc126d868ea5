"""Asks `_core.plan` about a call of the public API."""

import re
from unittest import mock

import foveal as fv
from cases.call import name_of
from foveal import _core


def plan_and_outputs(call):
    """Both are for the arguments that the public function passes to the extension."""
    name = name_of(call.function)
    native = getattr(_core, name.replace(".", "_"))
    with mock.patch.object(_core, native.__name__, wraps=native) as spy:
        call()
    arguments = spy.call_args.args
    named = dict(zip(re.findall(r"(\w+): ", native.__doc__), arguments, strict=True))
    with fv.context(check_values=call.check_values):
        outputs = native(*arguments)
    return _core.plan(name, **named), outputs if isinstance(outputs, tuple) else (outputs,)


def assert_as_planned(planned, shape, dtype, strides, is_empty=False):
    """Strides are in elements. They mean nothing on an axis of length 1, or in an empty array."""
    assert (tuple(shape), dtype) == planned[:2]
    for extent, stride, expected in zip(shape, strides, planned[2], strict=True):
        assert stride == expected or extent == 1 or is_empty, (shape, strides, planned)

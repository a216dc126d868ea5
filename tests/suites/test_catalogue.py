"""No operator escapes the suites."""

import inspect

import pytest

import foveal as fv
from cases import CASES, OPERATORS
from cases.call import name_of
from cases.draw import FLOATS


def operators_in(package):
    """The public functions that take a `backend`."""
    for item in (getattr(package, name) for name in package.__all__):
        if inspect.ismodule(item):
            yield from operators_in(item)
        elif inspect.isfunction(item) and "backend" in inspect.signature(item).parameters:
            yield name_of(item)


def test_each_public_operator_is_registered():
    assert set(operators_in(fv)) <= set(OPERATORS)


def test_each_operator_has_a_case_in_its_family():
    modules = {name: case.make.__module__ for name, case in CASES.items()}
    assert modules == {name: f"cases.{operator.family}" for name, operator in OPERATORS.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_host_takes_every_float_type(name):
    for dtype in FLOATS:
        call = CASES[name].sample(dtype)
        CASES[name].assert_matches(call, call(), call("reference"))

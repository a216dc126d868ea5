"""What holds for every operator, on random shapes, strides, types and special values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal as fv
from cases import CASES, OPERATORS
from cases.call import arrays_in, assert_same_dot_product, bits_of, cast
from cases.draw import Draw

needs_cpu = pytest.mark.skipif("cpu" not in fv.backends(), reason="built without Highway")


@needs_cpu
@pytest.mark.parametrize("name", CASES)
@given(st.data())
def test_cpu_equals_reference(name, data):
    case, draw = CASES[name], Draw(data)

    def poisoned(array):
        out = np.full(array.shape, cast(np.nan, array.dtype))
        return out if "contiguous" in case.out else draw.laid_out(out)

    call = case.draw(draw)
    expected = call("reference")
    if case.takes_out and draw.flag():
        out = case.out_like(expected, poisoned)
        got = call("cpu", out=out)
        assert all(array is arrays_in(got)[index] for index, array in enumerate(arrays_in(out)))
    else:
        got = call("cpu")
    case.assert_matches(call, got, expected)


@needs_cpu
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 8)
@given(st.data())
def test_bits_do_not_depend_on_the_thread_count(name, data):
    call, usual = CASES[name].draw(Draw(data, large=True)), fv.get_num_threads()
    bits = set()
    try:
        for threads in (1, 2, 5):
            fv.set_num_threads(threads)
            bits.add(bits_of(call("cpu")))
    finally:
        fv.set_num_threads(usual)
    assert len(bits) == 1


@pytest.mark.parametrize("name", [name for name in CASES if OPERATORS[name].adjoint])
@given(data=st.data())
def test_backward_is_the_adjoint_of_forward(name, data):
    """<y, grad> = <x, dx>, where x is the first argument."""
    draw = Draw(data, linear=True, dtypes=[np.float32, np.float64])
    forward = CASES[name].draw(draw)
    backward = CASES[OPERATORS[name].adjoint].draw_backward(draw, forward)
    x, y = next(iter(forward.arguments.values())), arrays_in(forward())[0]
    inputs, gradients = x if isinstance(x, list) else arrays_in(x)[:1], arrays_in(backward())
    pairs = zip(inputs, gradients[: len(inputs)], strict=True)
    assert_same_dot_product([(y, backward.arguments["grad"])], pairs)

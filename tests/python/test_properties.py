"""What holds for every operator, on random shapes, strides, types and odd values."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal as fv
from properties import dense, detection, sparse
from properties.calls import TOLERANCES, arrays_in, assert_close, assert_equal
from properties.draw import Draw, cast

DIFFERENTIABLE = {make.__name__: make for make in dense.DIFFERENTIABLE + sparse.DIFFERENTIABLE}
CALLS = {make.__name__: make for make in dense.OTHERS + detection.OTHERS + sparse.OTHERS}
for name, make in DIFFERENTIABLE.items():
    CALLS[name] = lambda draw, make=make: make(draw).forward_call()
    CALLS[f"{name}_backward"] = lambda draw, make=make: make(draw).backward_call(draw)
# Giving each tied input the whole gradient is, by design, not an adjoint.
DIFFERENTIABLE["max_pool"] = partial(sparse.max_pool, ties="first")

needs_cpu = pytest.mark.skipif("cpu" not in fv.backends(), reason="built without Highway")


@needs_cpu
@pytest.mark.parametrize("name", CALLS)
@given(st.data())
def test_cpu_equals_reference(name, data):
    draw = Draw(data)
    call = CALLS[name](draw)
    expected = call(backend="reference")
    keywords = {}
    if call.takes_out and draw.flag():
        keywords["out"] = draw.placed(np.full_like(expected[0], np.nan))
    got = call(backend="cpu", **keywords)
    magnitudes = call.magnitudes() if call.kind == "sum" else [None] * len(expected)
    for result, wanted, magnitude in zip(got, expected, magnitudes, strict=True):
        if call.kind == "exact":
            assert_equal(result, wanted)
        else:
            assert_close(result, wanted, magnitude)


@needs_cpu
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=settings().max_examples // 8)
@given(st.data())
def test_bits_do_not_depend_on_the_thread_count(name, data):
    call, usual = CALLS[name](Draw(data, large=True)), fv.get_num_threads()
    bits = set()
    try:
        for threads in (1, 2, 5):
            fv.set_num_threads(threads)
            bits.add(tuple(array.tobytes() for array in call(backend="cpu")))
    finally:
        fv.set_num_threads(usual)
    assert len(bits) == 1


def assert_same_sum(left, right, dtype):
    """Each side is a list of pairs of arrays, and stands for the sum of their dot products."""
    terms = [
        np.concatenate([(cast(a, np.float64) * cast(b, np.float64)).ravel() for a, b in side])
        for side in (left, right)
    ]
    # Rounding errors add up like the root of a sum of squares, so one wrong term shows.
    allowed = TOLERANCES[dtype] * max(1, *map(np.linalg.norm, terms))
    assert abs(terms[0].sum() - terms[1].sum()) <= allowed


WIDE = {"finite": True, "dtypes": [np.float32, np.float64]}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@given(data=st.data())
def test_backward_is_the_adjoint_of_forward(name, data):
    draw = Draw(data, **WIDE)
    operator = DIFFERENTIABLE[name](draw)
    y = operator.forward_call()()[0]
    grad = draw.features(*y.shape)
    gradients = arrays_in(operator.backward(grad))
    assert_same_sum([(y, grad)], zip(operator.inputs, gradients, strict=True), draw.dtype)


@given(st.data())
def test_conv_backward_is_the_adjoint_for_both_factors(data):
    draw = Draw(data, **WIDE)
    x, rulebook, weight = sparse.conv_arguments(draw)
    bias = draw.features(weight.shape[-1])
    y = fv.sparse.conv(x, rulebook, weight, bias).values
    grad = draw.features(*y.shape)
    dx, dweight, dbias = fv.sparse.conv_backward(grad, x, rulebook, weight)
    for factor in [(x.values, dx), (weight, dweight)]:
        assert_same_sum([(y, grad)], [factor, (bias, dbias)], draw.dtype)


@given(st.data())
def test_nms_is_idempotent(data):
    boxes, scores, options = dense.nms_arguments(Draw(data))
    kept = fv.nms(boxes, scores, **options)
    if options["classes"] is not None:
        options["classes"] = options["classes"][kept]
    assert fv.nms(boxes[kept], scores[kept], **options).tolist() == list(range(len(kept)))


@given(st.data())
def test_nms_leaves_detections_as_they_are(data):
    outputs, preset, options = detection.postprocess_arguments(Draw(data))
    for found in detection.unchecked(fv.yolo.postprocess)(outputs, preset, **options):
        classes = None if options["class_agnostic"] else found.classes
        kept = fv.nms(found.boxes, found.scores, options["iou_threshold"], classes=classes)
        assert kept.tolist() == list(range(len(found)))

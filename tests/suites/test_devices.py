"""The GPU backends from Python. Needs only NumPy and pytest, as on a bare GPU machine."""

from functools import partial

import numpy as np
import pytest

import foveal as fv
from cases import CASES, OPERATORS
from cases.call import TOLERANCES, arrays_in, bits_of, fetched
from cases.draw import FLOATS, Draw, Inputs
from cases.yolo import V5
from environment import run_python
from operator_table import listed_operators

SUPPORTED = listed_operators()
DRAWS_PER_TYPE = 3


def inputs_on(device):
    return Inputs(put=partial(fv.to, device=device))


def run_twice(call, gpu):
    call = call.to(gpu)
    result = call()
    assert {(type(x), x.device) for x in arrays_in(result)} <= {(fv.DeviceArray, f"{gpu}:0")}
    with fv.context(check_values=False):
        assert bits_of(call()) == bits_of(result)
    return result


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SUPPORTED)
def test_matches_the_reference(gpu, name, dtype):
    case = CASES[name]
    for call in case.fixed_calls(dtype):
        for got, expected in zip(fetched(run_twice(call, gpu)), fetched(call()), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            is_exact = OPERATORS[name].is_exact or expected.dtype.kind == "i"
            got, expected = got.astype(np.float64), expected.astype(np.float64)
            # Relative to the largest magnitude in the array: sums differ in their order.
            allowed = 0 if is_exact else TOLERANCES[dtype.__name__] * np.abs(expected).max()
            np.testing.assert_allclose(got, expected, rtol=0, atol=allowed)
    for index in range(DRAWS_PER_TYPE):
        call = case.draw(Draw(index * len(FLOATS) + FLOATS.index(dtype), dtypes=[dtype]))
        case.assert_matches(call, run_twice(call, gpu), call("reference"))


@pytest.mark.parametrize("name", [name for name in CASES if name not in SUPPORTED])
def test_an_operator_without_a_kernel_is_unsupported(gpu, name):
    """After adding a GPU kernel, run tests/operator_table.py."""
    with pytest.raises(NotImplementedError, match=f"{name}: .* on {gpu}:0"):
        CASES[name].sample().to(gpu)()


def test_to_moves_every_kind_of_object(gpu):
    values = np.arange(24, dtype=np.float32).reshape(4, 6).T[:, :4]
    array = fv.to(values, gpu)
    assert (array.shape, array.ndim, array.dtype, len(array)) == ((6, 4), 2, "float32", 6)
    assert fv.to(array, f"{gpu}:0") is array
    assert fv.to(values, "cpu") is values
    np.testing.assert_array_equal(fv.to(array[-2:], "cpu"), values[-2:])

    batch = fv.to(fv.Ragged.from_lengths(values, [1, 0, 5]), gpu)
    np.testing.assert_array_equal(fv.to(batch[2], "cpu"), values[1:])
    np.testing.assert_array_equal(fv.to(batch, "cpu").lengths, [1, 0, 5])

    sites = inputs_on("cpu").sites()
    back = fv.to(fv.to(sites, gpu), "cpu")
    assert back.shape == sites.shape
    np.testing.assert_array_equal(back.coords, sites.coords)


def test_nothing_is_copied_implicitly(gpu):
    boxes = inputs_on(gpu).boxes(3)
    with pytest.raises(TypeError, match=r"foveal\.to"):
        np.asarray(boxes)
    with pytest.raises(ValueError, match=f"scores must be on {gpu}:0"):
        fv.nms(boxes, np.ones(3), 0.5)
    with pytest.raises(ValueError, match="'cpu' does not take arrays on"):
        fv.box_clip(boxes, [9, 9], backend="cpu")
    with pytest.raises(ValueError, match=f"no device {gpu}:77"):
        fv.to(np.ones(3), f"{gpu}:77")


def test_a_bad_box_is_named_and_out_is_left_alone(gpu):
    x = inputs_on(gpu).floats(1, 1, 4, 4)
    boxes = fv.to(np.float32([[0, 1, 1, 3, 3], [0, 1, 1, np.nan, 3]]), gpu)
    out = fv.to(np.full((2, 1, 1, 1), -7, np.float32), gpu)
    with pytest.raises(ValueError, match="got nan in box 1"):
        fv.roi_align(x, boxes, 1, out=out)
    assert (fv.to(out, "cpu") == -7).all()
    with fv.context(check_values=False):
        assert fv.roi_align(x, boxes, 1, out=out) is out
    assert fv.to(out, "cpu")[1] == 0


def test_running_out_of_memory_can_be_recovered_from(gpu):
    a = inputs_on(gpu)
    x, boxes = a.floats(1, 1, 4, 4), a.ragged(1)
    with pytest.raises(MemoryError, match="roi_align"):
        fv.roi_align(x, boxes, 1 << 20)
    fv.release_device_memory()
    assert fv.roi_align(x, boxes, 2).shape == (1, 1, 2, 2)


def test_padded_forms_hold_the_ragged_results(device):
    a = inputs_on(device)
    boxes, scores = a.ragged(60, 0, 3), a.floats(63)
    out = a.put(np.zeros((3, 9), np.int64)), a.put(np.zeros(3, np.int64))
    assert fv.nms_padded(boxes, scores, 0.3, max_detections=9, out=out) is out
    kept = fv.to(fv.nms(boxes, scores, 0.3, max_detections=9), "cpu")
    assert fetched(out)[0].tolist() == [[*row, *[-1] * (9 - len(row))] for row in kept]
    assert fetched(out)[1].tolist() == kept.lengths.tolist()

    export = a.floats(2, 30, 7, low=0)
    padded = fv.yolo.postprocess_padded(export, V5, max_detections=40)
    dirty = fv.yolo.PaddedDetections(*(a.put(np.full_like(part, 7)) for part in fetched(padded)))
    fv.yolo.postprocess_padded(export, V5, max_detections=40, out=dirty)
    *columns, counts = fetched(dirty)
    for image, found in enumerate(fv.yolo.postprocess(export, V5)):
        assert 0 < counts[image] == len(found)
        for column, used, filler in zip(columns, fetched(found), (0, 0, -1, -1), strict=True):
            np.testing.assert_array_equal(column[image, : len(found)], used)
            assert (column[image, len(found) :] == filler).all()
    shared = dirty._replace(rows=dirty.classes)
    with pytest.raises(ValueError, match=r"out\.rows must not share memory"):
        fv.yolo.postprocess_padded(export, V5, max_detections=40, out=shared)
    for empty in (a.floats(0, 30, 7), a.floats(2, 0, 7)):
        assert not fetched(fv.yolo.postprocess_padded(empty, V5))[4].any()


def test_to_refuses_an_unknown_device():
    with pytest.raises(ValueError, match="got 'gpu'"):
        fv.to(np.ones(1), "gpu")


def test_without_devices_the_backends_are_absent_and_say_why(tmp_path):
    code = """if True:
        import numpy, foveal as fv
        assert not {"cuda", "opencl"} & set(fv.backends())
        for name in ("cuda", "opencl"):
            try:
                fv.to(numpy.ones(1), name)
            except NotImplementedError as error:
                print(error)
    """
    printed = run_python("-c", code, CUDA_VISIBLE_DEVICES="", OCL_ICD_VENDORS=str(tmp_path))
    assert "arrays on cuda:0: " in printed
    assert "arrays on opencl:0: " in printed


def test_a_forked_child_is_refused_rather_than_left_hanging(gpu):
    code = f"""if True:
        import os, numpy, foveal as fv
        fv.to(numpy.ones(1), "{gpu}")
        if os.fork() == 0:
            try:
                fv.to(numpy.ones(1), "{gpu}")
            except NotImplementedError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "forked" in run_python("-c", code)


def test_the_process_can_end_with_work_still_queued(gpu):
    code = f"""if True:
        import numpy, foveal as fv
        boxes = fv.to(numpy.ones((5000, 4), "float32"), "{gpu}")
        scores = fv.to(numpy.ones(5000, "float32"), "{gpu}")
        print(fv.nms_padded(boxes, scores, 0.5, max_detections=5000)[0].shape)
    """
    assert run_python("-c", code) == "(1, 5000)\n"

"""CUDA arrays of torch and CuPy: streams, devices and graphs. Skipped where there is no GPU."""

import numpy as np
import pytest

import foveal as fv
from device_calls import CALLS, V5, Inputs, absence_of, arrays_in, fetched
from doc_examples import for_each_that_needs

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

BUSY_CYCLES = 200_000_000


def on_torch(device="cuda"):
    return Inputs(lambda array: torch.from_numpy(array).to(device), "float32")


def assert_same(got, expected):
    for ours, theirs in zip(fetched(got), fetched(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_of_the_library_that_went_in(name):
    cupy = pytest.importorskip("cupy")
    expected = CALLS[name](Inputs(lambda array: fv.to(array, "cuda"), "float32"))
    for inputs, kind in (
        (on_torch(), torch.Tensor),
        (Inputs(cupy.asarray, "float32"), cupy.ndarray),
    ):
        got = CALLS[name](inputs)
        assert isinstance(arrays_in(got)[0], kind)
        assert_same(got, expected)


def test_arrays_are_shared_and_not_copied():
    boxes = torch.full((5, 4), 99.0, device="cuda", dtype=torch.bfloat16)
    fv.box_clip(boxes[1:], [9, 9], out=boxes[1:])
    assert boxes[:, 0].tolist() == [99, 8, 8, 8, 8]
    ours = fv.to(np.zeros(3, np.float32), "cuda")
    torch.from_dlpack(ours).add_(1)
    assert fv.to(ours, "cpu").tolist() == [1, 1, 1]


def test_work_follows_torchs_current_stream():
    boxes = torch.zeros((1000, 4), device="cuda")
    fv.box_clip(boxes, [9, 9])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        assert (fv.box_clip(boxes.add_(50), [9, 9]) == 8).all()


def test_a_given_stream_waits_for_the_producer():
    boxes = torch.zeros((1000, 4), device="cuda")
    producer, ours = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(producer), fv.context(stream=ours.cuda_stream):
        torch.cuda._sleep(BUSY_CYCLES)
        clipped = fv.box_clip(boxes.add_(50), [9, 9])
    ours.synchronize()
    assert (clipped == 8).all()


def test_work_follows_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        assert (fv.box_clip(cupy.full((1 << 22, 4), 50, "float32"), [9, 9]) == 8).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is only one GPU")
def test_work_goes_to_the_arrays_device():
    got = CALLS["roi_align"](on_torch("cuda:1"))
    assert (got.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same(got, CALLS["roi_align"](on_torch()))


def test_a_graph_replays_calls_on_new_values():
    a = on_torch()
    x, boxes, scores, export = (
        a.floats(2, 9, 20, 24),
        a.ragged(1500, 9),
        a.floats(1509),
        a.floats(2, 99, 7),
    )

    def step():
        pooled = fv.roi_align(x, fv.box_clip(boxes, [[20, 24]] * 2), 3)
        return (
            fv.roi_align_backward(pooled, boxes, x.shape),
            fv.im2sequence(x, 3),
            fv.nms_padded(boxes, scores, 0.5, max_detections=50),
            fv.yolo.postprocess_padded(export, V5),
        )

    graph = torch.cuda.CUDAGraph()
    with fv.context(check_values=False):
        step()
        with torch.cuda.graph(graph):
            captured = step()
        for _ in range(2):
            for array in (x, scores, export):
                array.uniform_()
            fv.release_device_memory()
            graph.replay()
            assert_same(captured, step())


@for_each_that_needs("cuda")
def test_an_example_does_what_it_says(example):
    example.run()

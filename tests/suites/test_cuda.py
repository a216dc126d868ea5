"""CUDA arrays of torch and CuPy, streams, graphs and foveal.torch. Skipped without a GPU."""

import copy
from functools import partial

import numpy as np
import pytest

import foveal as fv
from cases import CASES
from cases.call import arrays_in, bits_of
from cases.draw import Inputs
from cases.yolo import V5
from doc_examples import for_each_that_needs
from environment import absence_of
from operator_table import listed_operators

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

import foveal.torch as ft  # noqa: E402
import torch_inputs as inputs  # noqa: E402

on_torch = partial(inputs.as_tensor, device="cuda")
# GPU clock cycles, about a tenth of a second: work that does not wait for it reads stale data.
BUSY_CYCLES = 200_000_000


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("name", listed_operators())
def test_results_are_of_the_library_that_went_in(name, library):
    put = on_torch if library == "torch" else pytest.importorskip("cupy").asarray
    call = CASES[name].sample()
    got = call.map(put)()
    assert {type(array) for array in arrays_in(got)} == {type(put(np.ones(1)))}
    assert bits_of(got) == bits_of(call.to("cuda")())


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
    call = CASES["roi_align"].sample()
    got = call.map(partial(on_torch, device="cuda:1"))()
    assert (got.device.index, torch.cuda.current_device()) == (1, 0)
    assert bits_of(got) == bits_of(call.map(on_torch)())


def test_a_graph_replays_calls_on_new_values():
    a = Inputs(put=on_torch)
    x, boxes = a.floats(2, 9, 20, 24), a.ragged(1500, 9)
    scores, export = a.floats(1509), a.floats(2, 99, 7)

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
            assert bits_of(captured) == bits_of(step())


@for_each_that_needs("cuda")
def test_an_example_does_what_it_says(example):
    example.run()


def test_a_sparse_network_gives_what_it_does_on_the_host():
    torch.manual_seed(0)
    model, x = inputs.u_net(ft), inputs.random_sparse(150, 3)

    def run(device):
        network, features = copy.deepcopy(model).to(device), x.features.to(device)
        y = network(ft.SparseConvTensor(features, x.indices.to(device), x.spatial_shape, 2))
        return inputs.with_gradients(y.dense(), [features, *network.parameters()])

    torch.testing.assert_close(run("cuda"), run("cpu"), rtol=1e-4, atol=1e-4, check_device=False)

"""Memory, streams and graphs that foveal shares with real libraries. Skipped without a GPU."""

import threading

import numpy as np
import pytest

import foveal as fv
from environment import absence_of, run_python

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

import foveal.torch as ft  # noqa: E402

# GPU clock cycles, about a tenth of a second: work that does not wait for it reads stale data.
BUSY_CYCLES = 200_000_000


def boxes_of(value, count=1000):
    return torch.full((count, 4), float(value), device="cuda")


def test_torch_counts_results_and_scratch():
    boxes, scores = boxes_of(1, 20_000), torch.ones(20_000, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    indices, counts = fv.nms_padded(boxes, scores, 0.5, max_detections=1024)
    held = torch.cuda.memory_allocated() - before
    assert indices.nbytes <= held < 2 * indices.nbytes
    assert torch.cuda.max_memory_allocated() - before > boxes.nbytes
    del indices, counts
    assert torch.cuda.memory_allocated() == before


def test_record_stream_keeps_a_result_for_another_stream():
    boxes, reader = boxes_of(5), torch.cuda.Stream()
    result = fv.box_clip(boxes, [9, 9])
    copy = result.clone()
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        torch.cuda._sleep(BUSY_CYCLES)
        copy.copy_(result)
    result.record_stream(reader)
    address = result.data_ptr()
    del result
    assert fv.box_clip(boxes, [3, 3]).data_ptr() != address
    reader.synchronize()
    assert (copy == 5).all()


def test_an_input_is_kept_until_another_stream_has_read_it():
    ours = torch.cuda.Stream()
    fv.box_clip(boxes_of(5), [9, 9])
    with torch.cuda.stream(ours):
        torch.cuda._sleep(BUSY_CYCLES)
    with fv.context(stream=ours.cuda_stream):
        clipped = fv.box_clip(boxes_of(5), [9, 9])
    boxes_of(7)
    fv.synchronize()
    assert (clipped == 5).all()


def test_running_out_is_torchs_error_and_a_memory_error():
    boxes = boxes_of(1, 1 << 20)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        fv.box_iou(boxes, boxes)
    assert isinstance(caught.value, MemoryError)


@pytest.mark.parametrize("is_same_stream", [False, True])
def test_a_device_array_is_first_used_inside_a_capture(is_same_stream):
    ours, graph = fv.to(np.full((1000, 4), 50, np.float32), "cuda"), torch.cuda.CUDAGraph()
    fv.box_clip(ours, [40, 40])
    producer = torch.cuda.Stream()
    captured = producer if is_same_stream else torch.cuda.Stream()
    with torch.cuda.stream(producer), fv.context(stream=producer.cuda_stream):
        torch.cuda._sleep(BUSY_CYCLES)
        pending = fv.box_clip(ours, [21, 21])
    # Not torch.cuda.graph, which first waits for the device.
    with torch.cuda.stream(captured), fv.context(stream=captured.cuda_stream):
        graph.capture_begin()
        result = fv.box_clip(pending, [31, 31])
        graph.capture_end()
    graph.replay()
    assert (fv.to(result, "cpu") == 20).all()


def test_a_new_thread_needs_no_context():
    ours, found = fv.to(np.full((9, 4), 50, np.float32), "cuda"), []
    thread = threading.Thread(target=lambda: found.append(fv.to(fv.box_clip(ours, [9, 9]), "cpu")))
    thread.start()
    thread.join()
    assert (found[0] == 8).all()


def test_looking_for_gpus_makes_no_context_and_jax_waits_for_results():
    pytest.importorskip("jax")
    code = f"""if True:
        import torch, foveal as fv
        assert "cuda" in fv.backends() and not torch._C._cuda_hasPrimaryContext(0)
        import jax.numpy as jnp
        boxes = jnp.full((1000, 4), 50.0)
        int(fv.box_clip(boxes, [3, 3]).sum())
        torch.cuda._sleep({BUSY_CYCLES})
        print(int(fv.box_clip(boxes, [9, 9]).sum()))
    """
    assert run_python("-c", code, XLA_PYTHON_CLIENT_PREALLOCATE="false") == "32000\n"


def pooled_and_gradient(x, rois):
    pooled = ft.roi_align(x, rois, 2)
    return pooled, *torch.autograd.grad(pooled.sum(), x)


@pytest.fixture
def x_and_rois():
    rois = torch.tensor([[0.0, 1, 1, 5, 5]] * 3, device="cuda")
    return torch.ones(1, 4, 8, 8, device="cuda", requires_grad=True), rois


def test_a_bad_box_in_a_replay_is_reported_once(x_and_rois):
    x, rois = x_and_rois
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pooled, _gradient = pooled_and_gradient(x, rois)
    graph.replay()
    ft.synchronize()
    rois[1, 0] = 7
    graph.replay()
    with pytest.raises(ValueError, match=r"earlier call of roi_align, boxes .* \(box 1\)"):
        ft.nms(rois[:, 1:], rois[:, 0], 0.5)
    ft.synchronize()
    assert pooled.amax((1, 2, 3)).tolist() == [1, 0, 1]


def test_the_backward_checks_as_the_forward_did(x_and_rois):
    x, rois = x_and_rois
    rois[1, 0] = 7
    with fv.context(check_values=False):
        pooled = ft.roi_align(x, rois, 2)
    pooled.sum().backward()
    ft.synchronize()
    with fv.context(check_values=True), pytest.raises(ValueError, match="got 7 in box 1"):
        ft.roi_align(x, rois, 2)

"""What a training step asks of the runtime: its launches, and no wait or allocation.

These use the array API, with the deferred checks that are foveal.torch's default.
torch_on_double/test_training_step.py does the same through foveal.torch.
"""

from functools import partial

import numpy as np
import pytest

import foveal as fv
from cases.call import bits_of
from cases.draw import Inputs
from cuda_double import Graph, Stream, call, counted
from cuda_double.exchange import address_of

to_device = partial(fv.to, device="cuda")


@pytest.fixture(autouse=True)
def stream():
    stream = Stream()
    with fv.context(stream=stream.handle, check_values="deferred"):
        yield stream
    fv.synchronize("cuda")


def rois(a, count=40):
    images = np.arange(count, dtype=np.float32)[:, None] % 2
    return a.put(np.hstack([images, Inputs().boxes(count, side=60)]))


# Each gives an array of features, the forward, and the backward as a function of the result.


def roi_align(a, ratio):
    x, boxes = a.floats(2, 8, 20, 24), rois(a)
    options = {"spatial_scale": 0.25, "sampling_ratio": ratio}
    return (
        x,
        lambda: fv.roi_align(x, boxes, 3, **options),
        lambda y: fv.roi_align_backward(y, boxes, x.shape, **options),
    )


def multi_scale_roi_align(a, levels):
    maps, boxes = [a.floats(2, 8, 32 >> level, 32 >> level) for level in range(levels)], rois(a)
    scales = [0.5 ** (level + 1) for level in range(levels)]
    options = {"spatial_scales": scales, "sampling_ratio": 2, "canonical_scale": 16}
    return (
        maps[1],
        lambda: fv.multi_scale_roi_align(maps, boxes, 3, canonical_level=3, **options),
        lambda y: fv.multi_scale_roi_align_backward(
            y, boxes, [x.shape for x in maps], canonical_level=3, **options
        ),
    )


def deformable_attention(a, shapes_on_device):
    shapes = np.array([[6, 5], [3, 2]])
    value, shapes = a.floats(2, 36, 2, 8), a.put(shapes) if shapes_on_device else shapes
    arguments = value, shapes, a.floats(2, 9, 2, 2, 3, 2, low=0), a.floats(2, 9, 2, 2, 3)
    return (
        value,
        lambda: fv.deformable_attention(*arguments),
        lambda y: fv.deformable_attention_backward(y, *arguments),
    )


def sparse_conv(a, **window):
    x, weight, bias = a.sites(8), a.floats(3, 3, 3, 8, 16), a.floats(16)
    rulebook = fv.sparse.rulebook(x, 3, **window)
    return (
        x.values,
        lambda: fv.sparse.conv(x, rulebook, weight, bias),
        lambda y: fv.sparse.conv_backward(y.values, x, rulebook, weight),
    )


def sparse_max_pool(a):
    x = a.sites(8)
    rulebook = fv.sparse.rulebook(x, 3, stride=2)
    return (
        x.values,
        lambda: fv.sparse.max_pool(x, rulebook),
        lambda y: fv.sparse.max_pool_backward(y.values, x, y, rulebook),
    )


def sparse_avg_pool(a):
    x = a.sites(8)
    rulebook = fv.sparse.rulebook(x, 3, stride=2)
    return (
        x.values,
        lambda: fv.sparse.avg_pool(x, rulebook),
        lambda y: fv.sparse.avg_pool_backward(y.values, rulebook),
    )


# With the most launches, copies and fills that each may queue, forward and backward.
LAYERS = {
    "roi_align": (partial(roi_align, ratio=2), 2, 3),
    "adaptive roi_align": (partial(roi_align, ratio=0), 2, 3),
    "two levels": (partial(multi_scale_roi_align, levels=2), 4, 6),
    "five levels": (partial(multi_scale_roi_align, levels=5), 4, 6),
    "attention": (partial(deformable_attention, shapes_on_device=False), 2, 7),
    "attention, shapes on the device": (partial(deformable_attention, shapes_on_device=True), 2, 7),
    "submanifold conv": (partial(sparse_conv, submanifold=True), 3, 7),
    "strided conv": (partial(sparse_conv, stride=2, padding=1), 3, 7),
    "max_pool": (sparse_max_pool, 2, 2),
    "avg_pool": (sparse_avg_pool, 2, 2),
}


def queued(calls):
    return calls.launches + calls.copies


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_never_waits_and_launches_little(name):
    make, most_forward, most_backward = LAYERS[name]
    _, forward, backward = make(Inputs(put=to_device))
    with counted() as first_step:
        backward(forward())
    with counted() as there:
        y = forward()
    with counted() as back:
        backward(y)
    assert first_step.waits + there.waits + back.waits == []
    assert there.allocations + back.allocations == []
    assert 0 < len(queued(there)) <= most_forward
    assert 0 < len(queued(back)) <= most_backward
    # So no table is built on first use, and none again later.
    assert queued(first_step) == queued(there) + queued(back)


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_replays_a_step_on_new_values(name, stream):
    x, forward, backward = LAYERS[name][0](Inputs(put=to_device))

    def step():
        y = forward()
        return y, backward(y)

    graph = Graph()
    with graph.capture(stream):
        captured = step()
    fv.release_device_memory()
    results = []
    for seed in range(2):
        values = np.random.default_rng(seed).random(x.shape, np.float32)
        call("cudaMemcpyAsync", address_of(x), values.ctypes.data, values.nbytes, 1, stream.handle)
        graph.replay()
        results.append(bits_of(captured))
        assert results[-1] == bits_of(step())
    assert results[0] != results[1]
    graph.destroy()


def test_a_bad_box_is_reported_later_without_a_wait():
    x = Inputs(put=to_device).floats(1, 1, 4, 4)
    boxes = to_device(np.float32([[0, 1, 1, 3, 3], [7, 1, 1, 3, 3]]))
    with counted() as calls:
        fv.roi_align(x, boxes, 2)
    assert not calls.waits
    with pytest.raises(ValueError, match=r"earlier call of roi_align.*box 1"):
        fv.synchronize("cuda")


def test_a_loop_in_which_no_call_waits_still_hears_of_a_bad_box(stream):
    x, out = Inputs(put=to_device).floats(1, 1, 4, 4), to_device(np.full((1, 1, 1, 1), 7, "f"))
    good, bad = (to_device(np.float32([[image, 1, 1, 3, 3]])) for image in (0, 7))
    fv.roi_align(x, bad, 1)
    stream.synchronize()  # As reading the loss does.
    graph = Graph()
    with graph.capture(stream):  # An error would spoil it.
        fv.roi_align(x, good, 1)
    graph.destroy()
    with counted() as calls, pytest.raises(ValueError, match=r"earlier call of roi_align.*box 0"):
        fv.roi_align(x, good, 1, out=out)
    assert not calls.waits
    assert fv.to(out, "cpu").item() == 7


def frame(count, seed):
    shape = (1, 8, 20, 20)
    cells = np.random.default_rng(seed).permutation(np.prod(shape))[:count]
    coords = np.stack(np.unravel_index(cells, shape), axis=1).astype(np.int32)
    return to_device(fv.sparse.Tensor(coords, np.ones((count, 4), np.float32), shape))


def backbone(x, weight):
    """Two stages of SECOND's: two submanifold layers on one rulebook, and a strided layer."""
    for _ in range(2):
        same = fv.sparse.rulebook(x, 3, submanifold=True)
        x = fv.sparse.conv(fv.sparse.conv(x, same, weight), same, weight)
        x = fv.sparse.conv(x, fv.sparse.rulebook(x, 3, stride=2, padding=1), weight)
    return fv.sparse.to_dense(x)


def test_after_a_few_frames_a_network_allocates_nothing():
    weight = Inputs(put=to_device).floats(3, 3, 3, 4, 4)
    counts = [400, 350, 500, 450, *np.random.default_rng(0).integers(350, 500, 8)]
    frames = [frame(count, seed) for seed, count in enumerate(counts)]
    fv.release_device_memory()
    allocations = []
    for x in frames:
        with counted() as calls:
            backbone(x, weight)
        allocations.append(len(calls.allocations))
        # Only the number of a strided layer's sites is needed on the host.
        assert len(calls.waits) == 2
    assert allocations[0] > 0
    assert not any(allocations[4:]), allocations

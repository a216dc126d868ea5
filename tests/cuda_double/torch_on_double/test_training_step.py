"""foveal.torch's modules on CUDA tensors, with defaults: no waits, and graphs of whole steps."""

import pytest
import torch

import foveal.torch as ft
import torch_inputs as inputs
from cuda_double import counted


def leaf(*shape, device):
    return inputs.noise(*shape).to(device).requires_grad_()


def boxes_on(device):
    return [inputs.random_boxes(20, side=30, seed=seed).to(device) for seed in range(2)]


# Each gives the tensors to differentiate for, and the forward.


def roi_align(device):
    x, boxes = leaf(2, 8, 16, 16, device=device), boxes_on(device)
    return [x], lambda: ft.RoIAlign(3, 0.25, -1)(x, boxes)


def multi_scale_roi_align(device):
    maps = {str(side): leaf(2, 8, side, side, device=device) for side in (32, 16, 8, 4)}
    pool, boxes = ft.MultiScaleRoIAlign(list(maps), 3, 2, canonical_scale=30), boxes_on(device)
    return list(maps.values()), lambda: pool(maps, boxes, [(64, 64)] * 2)


def deformable_attention(device):
    shapes = torch.tensor([[6, 5], [3, 2]], device=device)
    value, weights = leaf(2, 36, 2, 8, device=device), leaf(2, 9, 2, 2, 3, device=device)
    logits = leaf(2, 9, 2, 2, 3, 2, device=device)
    return [value, logits, weights], lambda: ft.deformable_attention(
        value, shapes, logits.sigmoid(), weights
    )


def sparse_input(device):
    x = inputs.random_sparse(150, 3)
    return ft.SparseConvTensor(
        leaf(150, 3, device=device), x.indices.to(device), x.spatial_shape, 2
    )


def sparse_decoder(device):
    """The layers of a U-Net that find their rulebooks by their keys."""
    torch.manual_seed(0)
    layers = list(inputs.u_net(ft).to(device).children())
    with torch.no_grad():
        x = ft.SparseSequential(*layers[:-3])(sparse_input(device))
    decoder = ft.SparseSequential(*layers[-3:])
    return [x.features.requires_grad_(), *decoder.parameters()], lambda: decoder(x).features


LAYERS = [roi_align, multi_scale_roi_align, deformable_attention, sparse_decoder]


def step(leaves, forward):
    y = forward()
    return [y.detach(), *torch.autograd.grad((y * y).sum(), leaves)]


def assert_close(on_device, on_host):
    torch.testing.assert_close([x.cpu() for x in on_device], on_host, rtol=1e-4, atol=1e-4)


def test_torchs_own_waits_are_counted():
    x = torch.ones(3, device="cuda")
    for wait in (x.cpu, x.nonzero, x.sum().item, lambda: x[x > 0], lambda: x.new_tensor([1, 2])):
        with counted() as calls:
            wait()
        assert calls.waits


@pytest.mark.parametrize("layer", LAYERS)
def test_a_step_never_waits_and_gives_what_it_does_on_the_host(layer):
    with torch.cuda.stream(torch.cuda.Stream()):
        leaves, forward = layer("cuda")
        with counted() as calls:
            results = step(leaves, forward)
        assert calls.launches
        assert not calls.waits
        assert_close(results, step(*layer("cpu")))
    ft.synchronize()


@pytest.mark.parametrize("layer", LAYERS)
def test_a_graph_replays_a_step_on_new_values(layer):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        leaves, forward = layer("cuda")
    with torch.cuda.graph(graph, stream=side):
        results = step(leaves, forward)
    host_leaves, host_forward = layer("cpu")
    for _ in range(2):
        leaves[0].data.mul_(-2)
        host_leaves[0].data.mul_(-2)
        graph.replay()
        assert_close(results, step(host_leaves, host_forward))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_compiled_step_on_another_device_never_waits(layer):
    leaves, forward = layer("cuda:1")
    with counted() as calls:
        results = step(leaves, inputs.compiled(forward))
    assert not calls.waits
    assert torch.cuda.current_device() == 0
    assert_close(results, step(*layer("cpu")))


def test_a_pyramid_takes_few_launches_for_all_its_levels():
    maps, forward = multi_scale_roi_align("cuda")
    with counted() as there:
        y = forward()
    with counted() as back:
        torch.autograd.grad(y, maps, y)
    assert 0 < len(there.launches + there.copies) <= 4
    assert 0 < len(back.launches + back.copies) <= 6


def test_a_sparse_network_waits_only_to_count_new_sites():
    network, x = inputs.u_net(ft).cuda(), sparse_input("cuda")
    with counted() as there:
        y = network(x).dense()
    with counted() as back:
        y.sum().backward()
    assert len(there.waits) == 2  # A strided convolution, and a pooling.
    assert back.launches
    assert not back.waits


def test_a_bad_box_is_reported_by_the_next_wait():
    x = leaf(1, 2, 8, 8, device="cuda")
    boxes = torch.tensor([[0, 1, 1, 5, 5], [0, 1, torch.nan, 5, 5]], device="cuda")
    with counted() as calls:
        step([x], lambda: ft.roi_align(x, boxes, 2))
    assert not calls.waits
    with pytest.raises(ValueError, match=r"earlier call of roi_align.*box 1"):
        ft.nms(boxes[:1, 1:], boxes[:1, 0], 0.5)
    ft.synchronize()

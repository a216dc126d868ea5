"""foveal.torch.deformable_attention in a training step on CUDA. Skipped without a GPU."""

import pytest

from environment import absence_of

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

import foveal.torch as ft  # noqa: E402
from torch_inputs import noise  # noqa: E402


def step(grad, value, shapes, locations, weights):
    inputs = value, locations, weights = [
        x.detach().requires_grad_() for x in (value, locations, weights)
    ]
    attended = ft.deformable_attention(value, shapes, locations, weights)
    return attended.detach(), *torch.autograd.grad(attended, inputs, grad)


def arguments(shapes, seed):
    locations = 0.5 + 0.3 * noise(2, 300, 8, 2, 4, 2, seed=seed)
    weights = noise(2, 300, 8, 2, 4, seed=seed + 1) / 8
    value, grad = noise(2, 150, 8, 32, seed=seed + 2), noise(2, 300, 256, seed=seed + 3)
    return grad, value, torch.tensor(shapes), locations, weights


def test_a_graph_replays_a_step_on_new_values_and_shapes():
    given = [x.cuda() for x in arguments([[10, 12], [5, 6]], 0)]
    step(*given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(*given)
    others = arguments([[15, 9], [3, 5]], 4)
    for tensor, other in zip(given, others, strict=True):
        tensor.copy_(other)
    graph.replay()
    torch.testing.assert_close(captured, step(*given), rtol=0, atol=0)
    torch.testing.assert_close(captured, step(*others), rtol=1e-5, atol=1e-4, check_device=False)

    given[2].fill_(1000)
    graph.replay()
    with pytest.raises(ValueError, match="shapes must be positive and add up"):
        ft.synchronize()
    assert not any(tensor.any() for tensor in captured)

"""What foveal.torch does with the memory of tensors and rulebooks."""

import pytest
import torch

import foveal as fv
import foveal.torch as ft
from foveal.torch import _sparse_ops
from torch_detector import Detector, sample
from torch_inputs import noise, random_sparse, u_net, with_gradients


def test_a_call_leaves_every_tensor_resizable():
    """FSDP frees a parameter by resizing its storage."""
    model, inputs = Detector(), sample()
    outputs = model(*inputs)
    grads = with_gradients(outputs, model.parameters())[1]
    sparse = ft.SparseMaxPool3d(2)(random_sparse(40, 3))
    others = [ft.nms(inputs[1], noise(9), 0.5), *ft.im2sequence(inputs[0].bfloat16(), 2)]
    for tensor in (*inputs, *model.parameters(), *outputs, *grads, sparse.indices, *others):
        assert tensor.untyped_storage().resizable()


def test_the_small_results_of_a_voxel_generator_are_resizable():
    generator = ft.PointToVoxel([1, 1, 1], [0, 0, 0, 4, 4, 4], 4, 10, 3)
    for result in generator.generate_voxel_with_id(4 * torch.rand(50, 4)):
        assert result.untyped_storage().resizable()


def test_a_freed_parameter_is_refused():
    layer = ft.SubMConv3d(3, 4, 3)
    layer.bias.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"storage is .*freed"):
        layer(random_sparse(9, 3))


@pytest.mark.parametrize("bytes_left", [0, 64])
def test_a_view_of_a_shrunken_storage_is_refused(bytes_left):
    rows = torch.ones(1000, 5)
    boxes = rows[:, 1:]
    rows.untyped_storage().resize_(bytes_left)
    with pytest.raises(ValueError, match=r"storage is .*too small"):
        ft.nms(boxes, torch.ones(1000), 0.5)


def test_changing_a_results_indices_cannot_change_a_rulebook():
    down, up = ft.SparseMaxPool3d(2, indice_key="a"), ft.SparseInverseConv3d(3, 2, 2, "a")
    y = down(random_sparse(50, 3))
    expected, sites = up(y).features, y.indices.clone()
    y.indices[:, 3] = 3 - y.indices[:, 3]
    with pytest.raises(ValueError, match="sites"):
        up(y)
    y.indices = sites
    assert torch.equal(up(y).features, expected)


def test_a_rulebook_is_built_once_and_freed_with_its_tensors(monkeypatch):
    built, build = [], fv.sparse.rulebook
    monkeypatch.setattr(fv.sparse, "rulebook", lambda *a, **k: built.append(1) or build(*a, **k))
    model, x, held = u_net(ft), random_sparse(60, 3), len(_sparse_ops._rulebooks)
    model(x).features.sum().backward()
    assert len(built) == 3
    assert len(_sparse_ops._rulebooks) <= held

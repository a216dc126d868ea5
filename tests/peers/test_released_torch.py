"""What foveal.torch has released keeps working: names, operators' schemas and saved models."""

import pytest
import torch
from torch import nn

import foveal.torch as ft
from public_names import RELEASED, check_released, names_in
from torch_inputs import operator_schemas


def test_names_and_signatures():
    check_released("torch.txt", names_in(ft))


def test_the_operators_schemas():
    check_released("torch_operators.txt", operator_schemas())


def new_modules():
    """With weights of 1, these are what torch.pt was made from."""
    network = ft.SparseSequential(
        ft.SubMConv2d(1, 2, (1, 3), indice_key="same"),
        ft.SparseConv2d(2, 1, (1, 2), bias=False, indice_key="down", record_voxel_count=True),
        ft.SparseInverseConv2d(1, 1, (1, 2), "down"),
        ft.SparseMaxPool2d((1, 2)),
        ft.ToDense(),
    )
    pools = {"align": ft.RoIAlign(1, 1.0, 2, True), "pyramid": ft.MultiScaleRoIAlign(["0"], 1, 2)}
    return nn.ModuleDict({"network": network, **pools})


def two_sites():
    return ft.SparseConvTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0], [0, 0, 1]]), (1, 2), 1)


@pytest.fixture
def saved():
    return torch.load(RELEASED / "torch.pt", weights_only=False)


def check_modules(modules):
    # 1 + 1 + bias in each of two channels; their sum over both sites; that + bias.
    assert modules["network"](two_sites()).tolist() == [[[[13]]]]
    x, boxes = torch.arange(4.0).expand(1, 1, 4, 4), [torch.tensor([[1.0, 1, 3, 3]])]
    assert modules["align"](x, boxes).item() == 1.5
    assert modules["pyramid"]({"0": x}, boxes, [(4, 4)]).item() == 2


def test_a_whole_model_opens(saved):
    check_modules(saved["modules"])
    for old, new in zip(saved["modules"].modules(), new_modules().modules(), strict=True):
        attributes = [{key for key in vars(each) if key[0] != "_"} for each in (old, new)]
        assert attributes[0] == attributes[1]


def test_a_state_dict_loads_and_keeps_its_keys(saved):
    modules = new_modules()
    modules.load_state_dict(saved["state_dict"])
    assert list(modules.state_dict()) == list(saved["state_dict"])
    check_modules(modules)


def test_a_sparse_tensor_opens_with_its_keys(saved):
    assert saved["modules"]["network"][2](saved["tensor"]).features.tolist() == [[13], [13]]


def more_modules():
    """With weights and biases of 1, these are what torch_layers.pt was made from."""
    network = ft.SparseSequential(
        ft.SparseConvTranspose2d(1, 1, (1, 2)),
        ft.SparseBatchNorm(1, eps=3.0),
        ft.SparseReLU(),
        ft.ConcatTable().add(ft.Identity()).add(ft.SubMConv2d(1, 1, 1)),
    )
    return nn.ModuleDict(
        {
            "network": network,
            "sum": ft.AddTable(),
            "average": ft.SparseAvgPool2d((1, 3)),
            "largest": ft.SparseGlobalMaxPool(),
            "deformable": ft.DeformConv2d(1, 1, 1),
            "pool": ft.RoIPool(1, 1.0),
            "ps_pool": ft.PSRoIPool(1, 1.0),
            "ps_align": ft.PSRoIAlign(1, 1.0, 2),
            "rotated": ft.RotatedRoIAlign(1, 1.0),
        }
    ).eval()


@pytest.mark.parametrize("is_whole", [True, False], ids=["pickled", "state dict"])
def test_more_layers_open(is_whole):
    stored = torch.load(RELEASED / "torch_layers.pt", weights_only=False)
    modules = stored["modules"] if is_whole else more_modules()
    modules.load_state_dict(stored["state_dict"])
    # (1, 2, 1) + bias; halved by the norm, + 1; then that added to itself + bias.
    y = modules["sum"](modules["network"](two_sites()))
    assert y.dense().tolist() == [[[[5, 6, 5]]]]
    assert modules["average"](y).features.item() == pytest.approx(16 / 3)
    assert modules["largest"](y).item() == 6
    x, boxes = torch.arange(4.0).expand(1, 1, 4, 4), [torch.tensor([[1.0, 1, 2, 2]])]
    assert modules["deformable"](x, torch.ones(1, 2, 4, 4))[0, 0, 0].tolist() == [2, 3, 4, 1]
    pooled = [modules[name](x, boxes).item() for name in ("pool", "ps_pool", "ps_align")]
    assert pooled == [2, 1, 1]
    assert modules["rotated"](x, [torch.tensor([[2.0, 2, 2, 2, 0]])]).item() == 1.5
    assert stored["voxels"].counts.tolist() == [2]

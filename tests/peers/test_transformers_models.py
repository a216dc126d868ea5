"""Tiny models of transformers, with random weights, are the same patched and unpatched."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import foveal.torch as ft
from tiny_transformers import MODELS
from transformers_copies import attention_run


def results(network):
    found = network.infer()
    statistics = [(each, each.clone()) for each in network.model.buffers()]
    found |= network.train_step()
    for buffer, before in statistics:
        buffer.copy_(before)
    return found, {name: each.grad for name, each in network.model.named_parameters()}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_are_the_same(name):
    make, layers = MODELS[name]
    network = make()
    network.calibrate()
    outputs, gradients = results(network)
    with ft.patch_transformers(), attention_run() as ran:
        patched_outputs, patched_gradients = results(network)
    assert ran == ["forward"] * 2 * layers + ["backward"] * layers
    assert_close(patched_outputs, outputs, rtol=1e-4, atol=1e-5)
    # Gradients that cancel to zero are left with the rounding of the others.
    largest = max(each.abs().max() for each in gradients.values() if each is not None)
    rounding = 4 * torch.finfo(torch.float32).eps * largest
    for key, expected in gradients.items():
        if expected is None:
            assert patched_gradients[key] is None, key
        else:
            error = (patched_gradients[key] - expected).abs().max()
            assert error <= 1e-4 * expected.abs().max() + rounding, key


def test_a_model_that_is_built_and_saved_under_the_patch_holds_nothing_of_it(tmp_path):
    with ft.patch_transformers():
        network = MODELS["D-FINE"][0]()  # It holds the function itself.
        expected = network.infer()
        network.model.save_pretrained(tmp_path)
        layer = network.model.model.decoder.layers[0].encoder_attn
        pickled, twin = pickle.dumps(layer), copy.deepcopy(layer)
    assert pickled == pickle.dumps(layer)
    for each in (twin, pickle.loads(pickled)):
        assert each.ms_deformable_attn_core is layer.ms_deformable_attn_core
    with attention_run() as ran, torch.no_grad():
        assert_close(network.infer(), expected)
        network.model = type(network.model).from_pretrained(tmp_path)
        assert_close(network.infer(), expected)
    assert not ran

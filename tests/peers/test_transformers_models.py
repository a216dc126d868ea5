"""Tiny models of transformers, with random weights, are the same patched and unpatched."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import detection_transformers as models
import foveal.torch as ft
from detection_transformers import transformers
from transformers_copies import attention_run

SIZE = (96, 160)
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
DETR = {"d_model": 32, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "decoder_layers": 2}
DETR |= {"num_queries": 10, "encoder_attention_heads": 2, "decoder_attention_heads": 2}


def real_time(maker, **options):
    backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **RESNET)
    widths = {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    options["num_denoising"] = 6
    return maker(SIZE, backbone_config=backbone, encoder_hidden_dim=32, **widths, **DETR, **options)


def mask2former():
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[1, 2, 3, 4]
    )
    widths = ("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward")
    options = {"encoder_layers": 2, "decoder_layers": 2, "num_queries": 10, "train_num_points": 64}
    return models.mask2former(
        SIZE, backbone_config=backbone, **dict.fromkeys(widths, 32), **options
    )


d_fine = partial(real_time, models.d_fine, depth_mult=0.34)

#: Each with its number of attention layers.
MODELS = {
    "Deformable DETR": (partial(models.deformable_detr, SIZE, RESNET, encoder_layers=2, **DETR), 4),
    "Mask2Former": (mask2former, 2),
    "RT-DETR": (partial(real_time, models.rt_detr), 2),
    "D-FINE": (partial(d_fine, decoder_n_points=[3, 6, 3]), 2),
    "D-FINE, discrete": (partial(d_fine, decoder_method="discrete"), 2),
}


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

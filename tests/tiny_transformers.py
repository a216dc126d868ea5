"""Tiny configurations of the models of transformers that have deformable attention."""

from functools import partial

import detection_transformers as models
from detection_transformers import transformers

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

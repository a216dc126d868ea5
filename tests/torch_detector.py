"""A small model over the operators of foveal.torch, with its inputs."""

import torch
from torch import nn

import foveal.torch as ft
from torch_inputs import noise, random_boxes, random_sparse, u_net, with_gradients

EXACTLY = {"rtol": 0, "atol": 0}


class Detector(nn.Module):
    """Uses every operator."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = ft.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=6, canonical_level=1)
        self.align = ft.RoIAlign(2, 1.0, 0)
        self.align_rotated = ft.RotatedRoIAlign(2, 0.5)
        self.backbone = u_net(ft)

    def forward(self, image, boxes, features, indices):
        x = self.stem(image)
        boxes = ft.clip_boxes_to_image(boxes, image.shape[2:])
        kept = boxes[ft.nms(boxes, ft.box_iou(boxes, boxes).sum(1), 0.5)]
        kept = kept[ft.batched_nms(kept, kept[:, 0], kept[:, 1] > 5, 0.3)]
        pooled = self.pool({"0": x, "1": x[..., ::2, ::2]}, [kept], [image.shape[2:]])
        grid = self.backbone(ft.SparseConvTensor(features, indices, [7, 8, 9], 2)).dense()
        turned = self.align_rotated(x, [torch.cat([kept, kept[:, :1]], dim=1)])
        return pooled, self.align(x, [kept]), turned, ft.im2sequence(x, 2)[0], grid


def sample(boxes=9, sites=60, seed=0):
    sparse = random_sparse(sites, 3, seed=seed)
    image = noise(1, 3, 16, 16, seed=seed)
    return image, random_boxes(boxes, 10, seed), sparse.features.detach(), sparse.indices


def step(model, inputs):
    return with_gradients(model(*inputs), model.parameters())

"""Whole networks with seeded random weights, for the benchmarks and the tests."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn

import foveal as fv


def _calibrated(model: nn.Module, run: Callable[[], Any]) -> nn.Module:
    """Takes the norms' statistics from one batch, which keeps activations near 1 in inference."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        run()
    return model


class MaskRcnn:
    """torchvision's Mask R-CNN (ResNet-50, FPN) on one photo, with made-up objects to learn."""

    def __init__(self, photo: Path, **options: Any) -> None:
        torch.manual_seed(0)
        pixels = np.array(Image.open(photo).convert("RGB"))
        self.images = [torch.from_numpy(pixels).permute(2, 0, 1) / 255]
        height, width = pixels.shape[:2]
        corners = torch.rand(8, 2) * torch.tensor([width, height]) / 2
        boxes = torch.cat([corners, corners + 20 + torch.rand(8, 2) * min(height, width) / 2.5], 1)
        masks = torch.zeros(8, height, width, dtype=torch.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes.long(), strict=True):
            mask[top:bottom, left:right] = torch.ones(bottom - top, right - left).tril()
        self.targets = [{"boxes": boxes, "labels": 1 + torch.arange(8) % 4, "masks": masks}]
        model = torchvision.models.detection.maskrcnn_resnet50_fpn(
            weights=None, weights_backbone=None, num_classes=5, **options
        )
        self.model = _calibrated(
            model, lambda: model.backbone(model.transform(self.images)[0].tensors)
        )

    def detect(self) -> dict[str, Tensor]:
        with torch.no_grad():
            return self.model.eval()(self.images)[0]

    def train_step(self) -> dict[str, Tensor]:
        """The losses. The gradients are left in the model."""
        torch.manual_seed(0)  # For its choice of proposals.
        self.model.train().zero_grad()
        losses = self.model(self.images, self.targets)
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}


def import_spconv() -> Any:
    # Its backward passes ask for a CUDA stream even on the CPU, which fails without a GPU.
    vars(importlib.import_module("spconv.pytorch.ops"))["get_current_stream"] = lambda: 0
    return importlib.import_module("spconv.pytorch")


@contextmanager
def one_thread() -> Iterator[None]:
    """For spconv's true result: on more, its CPU scatter races, and sums come out wrong."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _second_layers(kind: Any) -> nn.Module:
    def block(layer: nn.Module) -> nn.Module:
        norm = nn.BatchNorm1d(layer.out_channels, eps=1e-3)
        return kind.SparseSequential(layer, norm, nn.ReLU())

    def same(inputs: int, outputs: int, key: str) -> nn.Module:
        return block(kind.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=key))

    layers = [same(4, 16, "1"), same(16, 16, "1")]
    stages = [("2", 16, 32, 1), ("3", 32, 64, 1), ("4", 64, 64, (0, 1, 1))]
    for key, inputs, outputs, padding in stages:
        layers.append(block(kind.SparseConv3d(inputs, outputs, 3, 2, padding, bias=False)))
        layers += [same(outputs, outputs, key), same(outputs, outputs, key)]
    layers.append(block(kind.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False)))
    return kind.SparseSequential(*layers)


class Second:
    """SECOND's sparse backbone on one sweep [P, 4], from foveal.torch or from spconv.pytorch."""

    def __init__(self, points: Any, kind: Any) -> None:
        torch.manual_seed(0)
        voxels = fv.sparse.voxelize(points, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)).tensor
        features, indices = torch.from_numpy(voxels.values), torch.from_numpy(voxels.coords)
        self.voxels = kind.SparseConvTensor(features, indices, [41, 1600, 1408], 1)
        model = _second_layers(kind)
        with one_thread():
            self.model = _calibrated(model, lambda: model(self.voxels))

    def infer(self) -> Tensor:
        """The bird's-eye-view map, [1, 128, 2, 200, 176]."""
        with torch.no_grad():
            return self.model.eval()(self.voxels).dense()

    def train_step(self) -> Tensor:
        """The loss. The gradients are left in the model."""
        self.model.train().zero_grad()
        loss = (self.model(self.voxels).features - 1).square().mean()
        loss.backward()
        return loss.detach()

    def rulebooks(self) -> Iterator[fv.sparse.Rulebook]:
        """One for each convolution."""
        sites = self.voxels.indices.numpy()
        x = fv.sparse.Tensor(sites, sites[:, :0], (1, *self.voxels.spatial_shape))
        for layer, *_ in self.model:
            window = {name: getattr(layer, name) for name in ("kernel_size", "stride", "padding")}
            rulebook = fv.sparse.rulebook(x, **window, submanifold=layer.indice_key is not None)
            yield rulebook
            sites = rulebook.output_coords
            x = fv.sparse.Tensor(sites, sites[:, :0], rulebook.output_shape)

    def multiply_adds(self) -> int:
        """Of the convolutions, in one forward pass."""
        return sum(
            rulebook.num_pairs * layer.in_channels * layer.out_channels
            for (layer, *_), rulebook in zip(self.model, self.rulebooks(), strict=True)
        )

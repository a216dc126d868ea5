"""Exports a detector in the style of SECOND as one ONNX file, from a raw sweep to boxes.

    python examples/lidar/export_detector.py second.onnx --checkpoint WEIGHTS
    python examples/lidar/export_detector.py second.onnx --untrained sweep.bin

An untrained detector has random weights, scaled to that sweep. Its boxes mean nothing.
"""

import argparse
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import foveal.onnx
import foveal.torch as ft

#: KITTI's field of view, in metres: the least x, y and z, and then the greatest.
POINT_RANGE = (0, -40, -3, 70.4, 40, 1)
#: For a car, a pedestrian and a cyclist: the centre's height, and dx, dy and dz.
ANCHORS = [(-1.0, 3.9, 1.6, 1.56), (0.265, 0.8, 0.6, 1.73), (0.265, 1.76, 0.6, 1.73)]
YAWS = (0, math.pi / 2)


def sparse_block(layer: Any, inputs: int, outputs: int, *window: Any, **options: Any) -> nn.Module:
    convolution = layer(inputs, outputs, *window, bias=False, **options)
    return ft.SparseSequential(convolution, nn.BatchNorm1d(outputs), nn.ReLU())


def sparse_backbone(width: int) -> nn.Module:
    """Shrinks x and y by 8, and 41 cells of z to 2."""
    blocks = [
        sparse_block(ft.SubMConv3d, inputs, width, 3, indice_key="stage0") for inputs in (4, width)
    ]
    for stage, (inputs, outputs) in enumerate([(1, 2), (2, 4), (4, 4)], 1):
        padding = (0, 1, 1) if stage == 3 else 1
        channels = outputs * width
        blocks.append(sparse_block(ft.SparseConv3d, inputs * width, channels, 3, 2, padding))
        blocks += [
            sparse_block(ft.SubMConv3d, channels, channels, 3, indice_key=f"stage{stage}")
            for _ in range(2)
        ]
    blocks.append(sparse_block(ft.SparseConv3d, 4 * width, 8 * width, (3, 1, 1), (2, 1, 1)))
    return ft.SparseSequential(*blocks)


def dense_block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def anchors_of(rows: int, columns: int) -> Tensor:
    """[rows * columns * anchors per cell, 7]"""
    x_min, y_min, _, x_max, y_max, _ = POINT_RANGE
    anchors = torch.empty(rows, columns, len(ANCHORS), len(YAWS), 7)
    anchors[..., 0] = torch.linspace(x_min, x_max, columns)[:, None, None]
    anchors[..., 1] = torch.linspace(y_min, y_max, rows)[:, None, None, None]
    anchors[..., 2:6] = torch.tensor(ANCHORS)[:, None]
    anchors[..., 6] = torch.tensor(YAWS)
    return anchors.reshape(-1, 7)


def decoded(deltas: Tensor, anchors: Tensor) -> Tensor:
    diagonal = anchors[:, 3:5].square().sum(1, keepdim=True).sqrt()
    centres = anchors[:, :3] + deltas[:, :3] * torch.cat([diagonal, diagonal, anchors[:, 5:6]], 1)
    sizes = anchors[:, 3:6] * deltas[:, 3:6].exp()
    return torch.cat([centres, sizes, anchors[:, 6:] + deltas[:, 6:]], 1)


class Detector(nn.Module):
    """Points [P, 4] as (x, y, z, intensity) to boxes [K, 7], scores [K] and classes [K].

    Args:
        width: The channels of the first stage.
        voxel_side: In metres, along x and y.
    """

    def __init__(self, width: int = 16, voxel_side: float = 0.05) -> None:
        super().__init__()
        self.voxel_size = (voxel_side, voxel_side, 0.1)
        self.grid = (41, round(80 / voxel_side), round(70.4 / voxel_side))
        self.backbone = sparse_backbone(width)
        self.neck = nn.Sequential(
            dense_block(16 * width, 8 * width), dense_block(8 * width, 8 * width)
        )
        # For each anchor: the logit of its class, and 7 deltas.
        self.head = nn.Conv2d(8 * width, len(ANCHORS) * len(YAWS) * 8, 1)
        rows, columns = (math.ceil(side / 8) for side in self.grid[1:])
        self.register_buffer("anchors", anchors_of(rows, columns), persistent=False)
        with torch.no_grad():
            self.head.weight /= 4
            self.head.bias[::8] = -2.5  # An empty cell starts under the threshold.

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        voxels = ft.voxelize(points, self.voxel_size, POINT_RANGE, max_points=5, max_voxels=40000)
        x = self.backbone(ft.SparseConvTensor(voxels.features, voxels.indices, self.grid, 1))
        rows = self.head(self.neck(x.dense().flatten(1, 2))).permute(0, 2, 3, 1).reshape(-1, 8)
        scores = rows[:, 0].sigmoid()
        found = torch.nonzero(scores > 0.1)[:, 0]
        boxes, scores = decoded(rows[found, 1:], self.anchors[found]), scores[found]
        classes = found // len(YAWS) % len(ANCHORS)
        kept = ft.boxes3d_nms(boxes, scores, 0.01, classes=classes)
        return boxes[kept], scores[kept], classes[kept]


def untrained(points: Tensor, **options: Any) -> Detector:
    """With random weights, and the batch statistics of these points."""
    torch.manual_seed(0)
    detector = Detector(**options)
    for layer in detector.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        detector(points)
    return detector.eval()


def export(detector: Detector, path: str) -> None:
    """The example sweep gives only the input's type and columns."""
    foveal.onnx.export(
        detector.eval(),
        (torch.rand(100, 4),),
        path,
        input_names=["points"],
        output_names=["boxes", "scores", "classes"],
        dynamic_shapes=({0: "point_count"},),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output")
    weights = parser.add_mutually_exclusive_group(required=True)
    weights.add_argument("--checkpoint", help="a Detector's state_dict")
    weights.add_argument("--untrained", metavar="SWEEP", help="a sweep in KITTI's format")
    arguments = parser.parse_args()
    if arguments.checkpoint:
        detector = Detector()
        detector.load_state_dict(torch.load(arguments.checkpoint, weights_only=True))
    else:
        points = np.fromfile(arguments.untrained, np.float32).reshape(-1, 4)
        detector = untrained(torch.from_numpy(points))
    export(detector, arguments.output)


if __name__ == "__main__":
    main()

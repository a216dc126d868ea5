from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, noise, onnx_call
from openvino_model import openvino_call
from workload import Call, Peer, Row, to_numpy


@dataclass(frozen=True)
class Case:
    """3 x 3 with a mask, and as many outputs as inputs."""

    channels: int
    height: int
    width: int
    groups: int = 1
    images: int = 1
    #: The offsets' standard deviation, in pixels.
    spread: float = 2

    def maps(self, channels: int, seed: int) -> Floats:
        return noise(self.images, channels, self.height, self.width, seed=seed)

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        """x, offset, weight and mask."""
        inputs = self.channels // self.groups
        return (
            self.maps(self.channels, 0),
            self.maps(18, 1) * np.float32(self.spread),
            noise(self.channels, inputs, 3, 3, seed=2) / np.float32(3 * inputs**0.5),
            1 / (1 + np.exp(self.maps(9, 3))),
        )

    def flops(self) -> int:
        pixels = self.images * self.height * self.width
        return 18 * pixels * self.channels**2 // self.groups


def with_foveal(case: Case, backward: bool) -> Call:
    *arrays, mask = case.arrays()
    if backward:
        grad = case.maps(case.channels, 4)
        return partial(fv.deform_conv2d_backward, grad, *arrays, padding=1, mask=mask)
    return partial(fv.deform_conv2d, *arrays, padding=1, mask=mask)


def with_onnxruntime(case: Case) -> Call:
    x, offset, weight, mask = case.arrays()
    bias = np.zeros(case.channels, np.float32)
    inputs = {"x": x, "weight": weight, "offset": offset, "bias": bias, "mask": mask}
    return onnx_call("DeformConv", inputs, opset=22, pads=[1] * 4, group=case.groups)


def with_openvino(case: Case) -> Call:
    x, offset, weight, mask = case.arrays()

    def graph(ops: Any, x: Any, offset: Any, mask: Any) -> list[Any]:
        ones = [1, 1]
        options = {"group": case.groups, "bilinear_interpolation_pad": True}
        return [
            ops.deformable_convolution(x, offset, weight, ones, ones, ones, ones, mask, **options)
        ]

    return openvino_call(graph, x, offset, mask)


def with_torchvision(case: Case, backward: bool) -> Call:
    import torch
    from torchvision import ops

    arrays = list(case.arrays())
    arrays.insert(3, np.zeros(case.channels, np.float32))
    *inputs, mask = tensors = [torch.from_numpy(x).requires_grad_(backward) for x in arrays]
    forward = partial(ops.deform_conv2d, *inputs, padding=1, mask=mask)
    if not backward:
        return forward
    grad = torch.from_numpy(case.maps(case.channels, 4))
    return partial(torch.autograd.grad, forward(), tensors, grad, retain_graph=True)


def assert_gradients_close(ours: Any, theirs: Any) -> None:
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def rows_of(name: str, case: Case) -> list[Row]:
    peers = [
        Peer("onnxruntime", partial(with_onnxruntime, case)),
        Peer("OpenVINO", partial(with_openvino, case)),
        Peer("torchvision", partial(with_torchvision, case, False)),
    ]
    backward = Peer(
        "torchvision", partial(with_torchvision, case, True), lambda r: [*map(to_numpy, r)]
    )
    return [
        Row(f"deform_conv2d, {name}", partial(with_foveal, case, False), peers, flops=case.flops),
        Row(
            f"deform_conv2d_backward, {name}",
            partial(with_foveal, case, True),
            [backward],
            flops=lambda: 2 * case.flops(),
            check=assert_gradients_close,
        ),
    ]


def rows() -> list[Row]:
    return [
        *rows_of("256 channels, 50 x 68", Case(256, 50, 68)),
        *rows_of("64 channels, 128 x 128", Case(64, 128, 128)),
    ]


def cliffs() -> list[Row]:
    cases = {
        "depthwise": Case(128, 40, 40, groups=128),
        "32 groups of 4": Case(128, 40, 40, groups=32),
        "64 maps of 7 x 7": Case(64, 7, 7, images=64),
        "offsets across the map": Case(64, 128, 128, spread=30),
    }
    return [rows_of(name, case)[0] for name, case in cases.items()]

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats, noise
from workload import Call, Peer, Row, to_numpy

HEADS, CHANNELS, POINTS = 8, 32, 4


@dataclass(frozen=True)
class Case:
    shapes: tuple[tuple[int, int], ...]
    #: None: one at each pixel, as in an encoder.
    queries: int | None = None
    images: int = 1

    def centres(self) -> Floats:
        if self.queries is not None:
            return np.random.default_rng(0).random((self.queries, 2), np.float32)
        grids = [(np.mgrid[:h, :w][::-1].reshape(2, -1).T + 0.5) / (w, h) for h, w in self.shapes]
        return np.concatenate(grids).astype(np.float32)

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        """grad, value, locations and weights. Samples lie a few pixels from their query."""
        centres, sides = self.centres(), np.array(self.shapes, np.float32)[:, None, ::-1]
        samples = (self.images, len(centres), HEADS, len(self.shapes), POINTS)
        return (
            noise(self.images, len(centres), HEADS * CHANNELS),
            noise(self.images, sum(h * w for h, w in self.shapes), HEADS, CHANNELS, seed=1),
            centres[:, None, None, None] + 2 * noise(*samples, 2, seed=2) / sides,
            abs(noise(*samples, seed=3)) / np.float32(len(self.shapes) * POINTS),
        )


CASES = {
    "encoder": Case(((76, 100), (38, 50), (19, 25), (10, 13))),
    "decoder": Case(((80, 80), (40, 40), (20, 20)), queries=300),
}


def by_grid_sample(value: Any, shapes: Any, locations: Any, weights: Any) -> Any:
    """The form that models ship, on torch's tensors."""
    import torch

    images, queries, heads = weights.shape[:3]
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], dim=2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        torch.nn.functional.grid_sample(plane.unflatten(2, shape), grid, align_corners=False)
        for plane, shape, grid in zip(planes, shapes, grids, strict=True)
    ]
    shares = weights.transpose(1, 2).reshape(images * heads, 1, queries, -1)
    return (torch.cat(samples, 3) * shares).sum(3).view(images, -1, queries).mT.contiguous()


def torch_call(function: Any, shapes: Any, tensors: list[Any], backward: bool) -> Call:
    """`function` on the tensors of `Case.arrays`, or else only its backward."""
    import torch

    grad, *inputs = tensors
    value, locations, weights = inputs = [x.detach().requires_grad_(backward) for x in inputs]
    forward = partial(function, value, shapes, locations, weights)
    if not backward:
        return forward
    return partial(torch.autograd.grad, forward(), inputs, grad, retain_graph=True)


def with_torch(case: Case, backward: bool) -> Call:
    import torch

    tensors = [torch.from_numpy(array) for array in case.arrays()]
    return torch_call(by_grid_sample, case.shapes, tensors, backward)


def with_foveal(case: Case, backward: bool) -> Call:
    grad, value, *samples = case.arrays()
    if backward:
        return partial(fv.deformable_attention_backward, grad, value, case.shapes, *samples)
    return partial(fv.deformable_attention, value, case.shapes, *samples)


def assert_gradients_close(ours: Any, theirs: Any) -> None:
    """All but the locations', which jump where the peer rounds a sample into the next cell."""
    for index in (0, 2):
        np.testing.assert_allclose(ours[index], theirs[index], atol=1e-3)


def rows_of(name: str, case: Case) -> list[Row]:
    forward = Peer("torch grid_sample", partial(with_torch, case, False))
    backward = Peer(forward.name, partial(with_torch, case, True), lambda r: [*map(to_numpy, r)])
    return [
        Row(f"deformable_attention, {name}", partial(with_foveal, case, False), [forward]),
        Row(
            f"deformable_attention_backward, {name}",
            partial(with_foveal, case, True),
            [backward],
            check=assert_gradients_close,
        ),
    ]


def rows() -> list[Row]:
    return [row for name, case in CASES.items() for row in rows_of(name, case)]

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, PLAIN, Form, as_tensor, count_of
from inputs import Floats, noise
from openvino_model import openvino_call
from workload import Call, Peer, Row, to_numpy


@dataclass(frozen=True)
class Case:
    shapes: tuple[tuple[int, int], ...]
    #: None: one at each pixel, as in an encoder.
    queries: int | None = None
    images: int = 1
    heads: int = 8
    channels: int = 32
    points: int = 4
    #: The standard deviation of a sample's distance from its query, in pixels.
    spread: float = 2
    #: Of the values and of the result's gradient.
    form: Form = PLAIN

    def centres(self) -> Floats:
        if self.queries is not None:
            return np.random.default_rng(0).random((self.queries, 2), np.float32)
        grids = [(np.mgrid[:h, :w][::-1].reshape(2, -1).T + 0.5) / (w, h) for h, w in self.shapes]
        return np.concatenate(grids).astype(np.float32)

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        """grad, value, locations and weights."""
        centres, sides = self.centres(), np.array(self.shapes, np.float32)[:, None, ::-1]
        pixels = sum(h * w for h, w in self.shapes)
        samples = (self.images, len(centres), self.heads, len(self.shapes), self.points)
        offsets = self.spread * noise(*samples, 2, seed=2) / sides
        weights = abs(noise(*samples, seed=3)) / (len(self.shapes) * self.points)
        return (
            self.form(noise(self.images, len(centres), self.heads * self.channels)),
            self.form(noise(self.images, pixels, self.heads, self.channels, seed=1)),
            (centres[:, None, None, None] + offsets).astype(self.form.wide),
            weights.astype(self.form.wide),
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


def by_embedding_bag(value: Any, shapes: Any, locations: Any, weights: Any) -> Any:
    """The fastest form in torch, once it is compiled: a weighted bag of corners for each query."""
    import torch

    images, pixels, heads, channels = value.shape
    height, width = torch.tensor(shapes, dtype=torch.int32).T[:, :, None]
    first_pixel = (height * width).cumsum(0, dtype=torch.int32) - height * width
    first_row = torch.arange(images)[:, None] * pixels * heads + torch.arange(heads)
    x, y = locations[..., 0] * width - 0.5, locations[..., 1] * height - 0.5
    rows, shares = [], []
    for row in (y.floor(), y.floor() + 1):
        for column in (x.floor(), x.floor() + 1):
            is_on_map = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixel = (first_pixel + row.int() * width + column.int()) * is_on_map
            rows.append(first_row.int()[:, None, :, None, None] + pixel * heads)
            shares.append(weights * (1 - abs(y - row)) * (1 - abs(x - column)) * is_on_map)
    bags, bag_weights = (torch.cat(each, 3).flatten(3).flatten(0, 2) for each in (rows, shares))
    return torch.nn.functional.embedding_bag(
        bags, value.reshape(-1, channels), mode="sum", per_sample_weights=bag_weights
    ).view(images, -1, heads * channels)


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
    def widened(value: Any, *others: Any) -> Any:
        """As under autocast: grid_sample wants values of the locations' type."""
        return by_grid_sample(value.float(), *others).to(value.dtype)

    function = widened if case.form.is_narrow else by_grid_sample
    return torch_call(function, case.shapes, [*map(as_tensor, case.arrays())], backward)


def with_embedding_bag(case: Case, backward: bool) -> Call:
    import torch

    torch.compiler.reset()
    compiled = torch.compile(by_embedding_bag, fullgraph=True, dynamic=False)
    return torch_call(compiled, case.shapes, [*map(as_tensor, case.arrays())], backward)


def with_openvino(case: Case) -> Call:
    """The graph of `by_grid_sample`."""
    planes, sampling = case.images * case.heads, {"mode": "bilinear", "padding_mode": "zeros"}

    def graph(ops: Any, value: Any, locations: Any, weights: Any) -> list[Any]:
        def rearranged(x: Any, order: list[int], *shape: int) -> Any:
            return ops.reshape(ops.transpose(x, np.array(order)), np.array(shape), False)

        levels = ops.variadic_split(value, 1, np.prod(case.shapes, axis=1)).outputs()
        centred = ops.subtract(ops.multiply(locations, np.float32(2)), np.float32(1))
        grids = ops.split(centred, 3, len(levels)).outputs()
        samples = [
            ops.grid_sample(
                rearranged(level, [0, 2, 3, 1], planes, case.channels, *shape),
                rearranged(grid, [0, 2, 1, 3, 4, 5], planes, -1, case.points, 2),
                {"align_corners": False, **sampling},
            )
            for level, grid, shape in zip(levels, grids, case.shapes, strict=True)
        ]
        shares = rearranged(weights, [0, 2, 1, 3, 4], planes, 1, -1, len(levels) * case.points)
        sums = ops.reduce_sum(ops.multiply(ops.concat(samples, 3), shares), 3)
        by_image = ops.reshape(sums, np.array([case.images, case.heads * case.channels, -1]), False)
        return [ops.transpose(by_image, np.array([0, 2, 1]))]

    return openvino_call(graph, *case.arrays()[1:])


def with_foveal(case: Case, backward: bool) -> Call:
    grad, value, *samples = case.arrays()
    if backward:
        return partial(fv.deformable_attention_backward, grad, value, case.shapes, *samples)
    return partial(fv.deformable_attention, value, case.shapes, *samples)


def rows_of(name: str, case: Case, forward: list[Peer], backward: list[Peer]) -> list[Row]:
    def check_gradients(ours: Any, theirs: Any) -> None:
        """All but the locations', which jump where the peer rounds a sample into the next cell."""
        for index in (0, 2):
            case.form.check(ours[index], theirs[index])

    return [
        Row(
            f"deformable_attention{suffix}, {name}",
            partial(with_foveal, case, bool(suffix)),
            peers,
            check=check,
        )
        for suffix, peers, check in [
            ("", forward, case.form.check),
            ("_backward", backward, check_gradients),
        ]
    ]


def torch_peers(name: str, setup: Any, case: Case) -> tuple[list[Peer], list[Peer]]:
    """For the forward, and for the backward."""
    backward = Peer(name, partial(setup, case, True), lambda grads: [*map(to_numpy, grads)])
    return [Peer(name, partial(setup, case, False))], [backward]


def rows() -> list[Row]:
    """Each case against the form that models ship, and against a rewritten one."""
    found = []
    for name, case in CASES.items():
        forward, backward = torch_peers("torch grid_sample", with_torch, case)
        forward.append(Peer("OpenVINO GridSample", partial(with_openvino, case)))
        found += rows_of(name, case, forward, backward)
        rewritten = torch_peers("compiled embedding_bag", with_embedding_bag, case)
        found += rows_of(f"{name}, against a rewrite", case, *rewritten)
    return found


def cliffs() -> list[Row]:
    small = Case(CASES["encoder"].shapes[1:])
    cases = {
        **{count_of(n, "channel"): replace(small, channels=n) for n in (1, 17, 24, 64)},
        **{form.name: replace(small, form=form) for form in FORMS},
        "one head": replace(CASES["encoder"], heads=1),
        "one point per level": replace(small, points=1),
        "samples all over the maps": replace(small, spread=15),
        "maps larger than the L2 cache": Case(((200, 300), (100, 150)), heads=1),
        "decoder, 8 images": replace(CASES["decoder"], images=8),
    }
    return [
        row
        for name, case in cases.items()
        for row in rows_of(name, case, *torch_peers("torch grid_sample", with_torch, case))
    ]

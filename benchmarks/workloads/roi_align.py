from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, CHANNELS_LAST, FORMS, PLAIN, Form, count_of
from inputs import Floats, noise, onnx_call
from openvino_model import NHWC, as_from_a_convolution, openvino_call
from workload import PADDLE, Call, Peer, Row, to_numpy


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]
    count: int
    sides: tuple[int, int]
    scale: float
    bins: int
    ratio: int

    @property
    def pooled(self) -> tuple[int, int, int, int]:
        return self.count, self.shape[1], self.bins, self.bins

    def boxes(self) -> Floats:
        """[R, 5], grouped by image, with log-uniform sides and wholly inside the image."""
        rng = np.random.default_rng(1)
        low, high = np.log(self.sides)
        size = np.exp(rng.uniform(low, high, (self.count, 2)))
        corner = rng.random((self.count, 2)) * (np.array(self.shape[:1:-1]) / self.scale - size)
        image = np.arange(self.count) * self.shape[0] // self.count
        return np.column_stack([image, corner, corner + size]).astype(np.float32)

    def touched_bytes(self) -> int:
        """The bytes of the map's pixels that get a gradient."""
        ones = np.ones((self.count, 1, self.bins, self.bins), np.float32)
        shape = (self.shape[0], 1, *self.shape[2:])
        grad = fv.roi_align_backward(ones, self.boxes(), shape, **self.options())
        return 4 * self.shape[1] * int(np.count_nonzero(grad))

    def options(self) -> dict[str, Any]:
        return {"spatial_scale": self.scale, "sampling_ratio": self.ratio, "aligned": True}


CASES = {
    "A": Case((2, 256, 200, 272), 1024, (32, 112), 1 / 4, 7, 2),
    "B": Case((2, 256, 200, 272), 256, (32, 112), 1 / 4, 14, 2),
    "C": Case((1, 1024, 50, 68), 300, (32, 512), 1 / 16, 14, 0),
}


def with_foveal(case: Case, form: Form, backward: bool) -> Call:
    boxes, options = case.boxes(), case.options()
    if not backward:
        return partial(fv.roi_align, form(noise(*case.shape)), boxes, case.bins, **options)
    return partial(fv.roi_align_backward, form(noise(*case.pooled)), boxes, case.shape, **options)


def with_torchvision(case: Case, form: Form, backward: bool) -> Call:
    import torch
    import torchvision

    boxes = torch.from_numpy(case.boxes().astype(form.wide))
    if not backward:
        pool = partial(torchvision.ops.roi_align, boxes=boxes, output_size=case.bins)
        return form.widening(partial(pool, **case.options()), noise(*case.shape))
    options = (boxes, case.scale, case.bins, case.bins, *case.shape, case.ratio, True)
    spread = torch.ops.torchvision._roi_align_backward
    return form.widening(lambda grad: spread(grad, *options), noise(*case.pooled))


def onnxruntime_forward(case: Case) -> Call:
    boxes = case.boxes()
    return onnx_call(
        "RoiAlign",
        {"x": noise(*case.shape), "rois": boxes[:, 1:].copy(), "image": boxes[:, 0].astype(int)},
        output_height=case.bins,
        output_width=case.bins,
        sampling_ratio=case.ratio,
        spatial_scale=case.scale,
    )


def openvino_forward(case: Case, form: Form, pools_channels_last: bool) -> Call:
    """Takes and gives `form`'s layout, as foveal does, so NCHW costs it two transpositions."""
    x, boxes = noise(*case.shape), case.boxes()

    def graph(ops: Any, nchw: Any, *rois: Any) -> list[Any]:
        options = (case.bins, case.bins, case.ratio, case.scale, "avg", "half_pixel_for_nn")
        if not pools_channels_last:
            return [ops.roi_align(nchw, *rois, *options)]
        pooled = ops.roi_align(as_from_a_convolution(ops, x), *rois, *options)
        if form is CHANNELS_LAST:
            return [ops.transpose(pooled, NHWC)]
        return [pooled, ops.transpose(nchw, NHWC)]

    call = openvino_call(graph, x, boxes[:, 1:].copy(), boxes[:, 0].astype(np.int32))
    return (lambda: call().transpose(0, 3, 1, 2)) if form is CHANNELS_LAST else call


def with_paddle(case: Case, backward: bool) -> Call:
    import paddle

    x = paddle.to_tensor(noise(*case.shape), stop_gradient=not backward)
    boxes = case.boxes()
    corners = paddle.to_tensor(boxes[:, 1:].copy())
    counts = paddle.to_tensor(np.bincount(boxes[:, 0].astype(int)).astype(np.int32))
    forward = partial(paddle.vision.ops.roi_align, x, corners, counts, case.bins, **case.options())
    if not backward:
        return forward
    out, grad = forward(), paddle.to_tensor(noise(*case.pooled))
    return lambda: paddle.grad(out, x, grad, retain_graph=True)[0]


def some_channels(result: Any) -> Any:
    return to_numpy(result)[:, ::16]


def check(form: Form, ours: Any, theirs: Any) -> None:
    if form.is_narrow:
        form.check(some_channels(ours), theirs)
    else:
        # A sample's float32 position may differ in its last place.
        np.testing.assert_allclose(some_channels(ours), theirs, atol=5e-4)


def peers_of(case: Case, form: Form, backward: bool) -> list[Peer]:
    """All but OpenVINO get NCHW, their best, for both of foveal's layouts."""
    given = PLAIN if form is CHANNELS_LAST else form
    peers = [Peer("torchvision", partial(with_torchvision, case, given, backward), some_channels)]
    if given is PLAIN:
        paddle = partial(with_paddle, case, backward)
        # Its backward widens boxes that are smaller than a pixel.
        differs = backward and case.sides[0] * case.scale < 1
        peers.append(Peer("Paddle", paddle, some_channels, helper=PADDLE, is_baseline=differs))
    if given is PLAIN and not backward:
        peers += [
            Peer("onnxruntime", partial(onnxruntime_forward, case), some_channels),
            Peer("OpenVINO", partial(openvino_forward, case, form, True), some_channels),
            Peer("OpenVINO in NCHW", partial(openvino_forward, case, PLAIN, False), some_channels),
        ]
    return peers


def layouts(case: Case, backward: bool) -> list[tuple[Form, list[Peer]]]:
    """NCHW and channels-last. Where their peers are the same, those are timed once."""
    peers = peers_of(case, PLAIN, backward)
    others = peers if backward else peers_of(case, CHANNELS_LAST, backward)
    return [(PLAIN, peers), (CHANNELS_LAST, others)]


def row(name: str, case: Case, form: Form, backward: bool, peers: list[Peer]) -> Row:
    operator = "roi_align_backward" if backward else "roi_align"
    ours = partial(with_foveal, case, form, backward)
    return Row(f"{operator}, {name}", ours, peers, check=partial(check, form))


def both_layouts(name: str, case: Case, backward: bool) -> list[Row]:
    return [
        replace(
            row(f"{name}, {'NCHW' if form is PLAIN else form.name}", case, form, backward, peers),
            read_bytes=(lambda: 4 * prod(case.pooled)) if backward else case.touched_bytes,
            written_bytes=lambda: 4 * prod(case.shape if backward else case.pooled),
        )
        for form, peers in layouts(case, backward)
    ]


def rows() -> list[Row]:
    return [
        each
        for backward in (False, True)
        for name, case in CASES.items()
        for each in both_layouts(name, case, backward)
    ]


def cliffs() -> list[Row]:
    def small(channels: int, count: int) -> Case:
        return Case((1, channels, 100, 136), count, (32, 112), 1 / 4, 7, 2)

    cases = {count_of(n, "channel"): small(n, min(8000 // n, 1000)) for n in CHANNELS}
    cases["a single box"] = small(256, 1)
    cases["tiny and huge boxes"] = Case((1, 32, 100, 136), 100, (1, 400), 1 / 4, 7, 0)
    found, usual = [], small(64, 100)
    for backward in (False, True):
        for name, case in cases.items():
            for form, peers in layouts(case, backward)[: 1 if case.shape[1] == 1 else 2]:
                title = name if form is PLAIN else f"{name}, {form.name}"
                found.append(row(title, case, form, backward, peers))
        found += [row(f.name, usual, f, backward, peers_of(usual, f, backward)) for f in FORMS]
    return [replace(each, takes_out=True) for each in found]

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, CHANNELS_LAST, FORMS, PLAIN, Form, as_tensor, count_of
from inputs import against_a_copy, noise
from openvino_model import openvino_call
from workload import PADDLE, Call, Peer, Row


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]
    kernel: tuple[int, int]
    stride: int = 1
    padding: int = 0
    form: Form = PLAIN

    @property
    def sequences(self) -> tuple[int, int]:
        sides = zip(self.shape[2:], self.kernel, strict=True)
        windows = prod((side + 2 * self.padding - k) // self.stride + 1 for side, k in sides)
        return self.shape[0] * windows, self.shape[1] * prod(self.kernel)

    def options(self) -> dict[str, Any]:
        return {"kernel_size": self.kernel, "stride": self.stride, "padding": self.padding}

    def x(self) -> Any:
        return self.form(noise(*self.shape))

    def grad(self) -> Any:
        return (PLAIN if self.form is CHANNELS_LAST else self.form)(noise(*self.sequences))


CASES = {
    "3x3": Case((8, 64, 56, 56), (3, 3), padding=1),
    "OCR": Case((16, 512, 8, 128), (8, 1)),
    "patches": Case((8, 3, 224, 224), (16, 16), stride=16),
}


def with_foveal(case: Case, backward: bool) -> Call:
    if backward:
        options = {**case.options(), "channels_last": case.form is CHANNELS_LAST}
        return partial(fv.im2sequence_backward, case.grad(), case.shape, **options)
    cut = partial(fv.im2sequence, case.x(), **case.options())
    return lambda out=None: cut(out=out).values


def with_im2col(case: Case, backward: bool) -> Call:
    from torch.nn.functional import fold, unfold

    if backward:
        grad = as_tensor(case.grad()).view(case.shape[0], -1, case.sequences[1])
        return partial(fold, grad.transpose(1, 2), case.shape[2:], **case.options())
    x = as_tensor(case.x())
    return lambda: unfold(x, **case.options()).transpose(1, 2).contiguous()


def by_views(case: Case, x: Any) -> Any:
    from torch.nn.functional import pad

    view = pad(x, [case.padding] * 4) if case.padding else x
    view = view.unfold(2, case.kernel[0], case.stride).unfold(3, case.kernel[1], case.stride)
    return view.permute(0, 2, 3, 1, 4, 5).contiguous().flatten(3).flatten(0, 2)


def with_views(case: Case, backward: bool, compiles: bool = False) -> Call:
    import torch

    cut: Call = by_views
    if compiles:
        torch.compiler.reset()
        cut = torch.compile(cut, fullgraph=True, dynamic=False)
    x = as_tensor(case.x()).requires_grad_(backward)
    if not backward:
        return partial(cut, case, x)
    out, grad = cut(case, x), as_tensor(case.grad())
    return lambda: torch.autograd.grad(out, x, grad, retain_graph=True)[0]


def with_paddle(case: Case, backward: bool) -> Call:
    import paddle

    x = paddle.to_tensor(case.x(), stop_gradient=not backward)
    options = (list(case.kernel), [case.stride] * 2, [case.padding] * 4, [1, 1])
    forward = partial(paddle._C_ops.im2sequence, x, None, *options)
    if not backward:
        return forward
    out, grad = forward(), paddle.to_tensor(case.grad())
    return lambda: paddle.grad(out, x, grad, retain_graph=True)[0]


def with_openvino(case: Case, backward: bool) -> Call:
    count, channels, height, width = case.shape
    rows, columns = kernel = list(case.kernel)
    stride, padding = [case.stride] * 2, [case.padding] * 2
    # Windows that tile the image need only a transposition.
    are_tiles = not case.padding and prod(case.sequences) == prod(case.shape)
    tiles = np.array([count, channels, height // rows, rows, width // columns, columns])
    to_sequences = np.array([0, 2, 4, 1, 3, 5])

    def rearranged(ops: Any, x: Any, shape: Any, order: Any) -> Any:
        return ops.transpose(ops.reshape(x, shape, False), np.array(order))

    def forward(ops: Any, x: Any) -> list[Any]:
        if are_tiles:
            return [rearranged(ops, x, tiles, to_sequences)]
        x = ops.pad(x, [0, 0, *padding], [0, 0, *padding], "constant")
        patches = ops.extract_image_patches(x, kernel, stride, [1, 1], "valid")
        return [rearranged(ops, patches, [count, rows * columns, channels, -1], [0, 3, 2, 1])]

    def fold(ops: Any, grad: Any) -> list[Any]:
        if are_tiles:
            return [rearranged(ops, grad, tiles[to_sequences], np.argsort(to_sequences))]
        grad = rearranged(ops, grad, [count, -1, case.sequences[1]], [0, 2, 1])
        return [ops.col2im(grad, [height, width], kernel, stride, [1, 1], padding, padding)]

    return openvino_call(fold, case.grad()) if backward else openvino_call(forward, case.x())


def row(name: str, case: Case, backward: bool) -> Row:
    peers = [
        Peer("torch fold" if backward else "torch unfold", partial(with_im2col, case, backward)),
        Peer("Tensor.unfold", partial(with_views, case, backward)),
    ]
    if case in CASES.values():  # Compiling takes too long for the sweep.
        peers.append(Peer("compiled Tensor.unfold", partial(with_views, case, backward, True)))
    if case.form is PLAIN:
        peers.append(Peer("Paddle", partial(with_paddle, case, backward), helper=PADDLE))
        peers.append(Peer("OpenVINO", partial(with_openvino, case, backward)))
    read, written = (case.sequences, case.shape) if backward else (case.shape, case.sequences)
    size = np.dtype(case.form.dtype).itemsize
    return Row(
        f"im2sequence{'_backward' if backward else ''}, {name}",
        partial(with_foveal, case, backward),
        peers,
        read_bytes=lambda: size * prod(read),
        written_bytes=lambda: size * prod(written),
        check=case.form.check,
    )


def rows() -> list[Row]:
    names = ("3x3", "OCR")
    found = [row(name, CASES[name], backward) for name in names for backward in (False, True)]
    patches = row("patches", CASES["patches"], False)
    return [*found, patches, against_a_copy(patches, CASES["patches"].sequences)]


def cliffs() -> list[Row]:
    def square(channels: int, form: Form = PLAIN) -> Case:
        side = round((100_000 / channels) ** 0.5)
        return Case((2, channels, side, side), (3, 3), padding=1, form=form)

    cases = {
        **{count_of(channels, "channel"): square(channels) for channels in CHANNELS},
        **{form.name: square(64, form) for form in (*FORMS, CHANNELS_LAST)},
        "a single window": Case((1, 64, 3, 3), (3, 3)),
        "3x3 at stride 2": Case((2, 64, 80, 80), (3, 3), stride=2, padding=1),
        "2x2 patches": Case((2, 64, 112, 112), (2, 2), stride=2),
        "a tall kernel": Case((1, 1, 400, 400), (385, 1)),
        "a wide image": Case((1, 32, 16, 3200), (3, 3), padding=1),
        "7x7 on a photo": Case((1, 3, 400, 400), (7, 7), stride=2, padding=3),
    }
    return [
        replace(row(name, case, backward), takes_out=True)
        for name, case in cases.items()
        for backward in (False, True)
    ]

from collections.abc import Callable
from functools import partial
from math import gcd
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, PLAIN, Form, as_tensor
from inputs import Floats, copy_of, noise
from openvino_model import openvino_call
from workload import Peer, Row

SIZE = np.array([800, 1333], np.float32)


def boxes_of(count: int) -> Floats:
    return 600 + 500 * noise(count, 4)


def with_foveal(count: int, form: Form = PLAIN) -> Callable[[], Any]:
    return partial(fv.box_clip, form(boxes_of(count)), SIZE)


def into_existing(count: int) -> Callable[[], Any]:
    return partial(fv.box_clip, boxes_of(count), SIZE, out=np.empty((count, 4), np.float32))


def in_wide_rows(count: int, form: Form) -> list[Any]:
    """Boxes and their limits, 16 boxes per row if possible: one box cannot fill a vector."""
    width = gcd(count, 16)
    limits = np.zeros(4 * width), np.tile(SIZE[::-1] - 1, 2 * width)
    return [form(array) for array in (boxes_of(count).reshape(-1, 4 * width), *limits)]


def with_torch(count: int, form: Form) -> Callable[[], Any]:
    import torch

    return partial(torch.clamp, *map(as_tensor, in_wide_rows(count, form)))


def with_openvino(count: int) -> Callable[[], Any]:
    boxes, low, high = in_wide_rows(count, PLAIN)
    return openvino_call(lambda ops, x: [ops.minimum(ops.maximum(x, low), high)], boxes)


def peers_of(count: int, form: Form = PLAIN) -> list[Peer]:
    peers = [Peer("torch.clamp", partial(with_torch, count, form))]
    if form is PLAIN:
        peers.append(Peer("OpenVINO", partial(with_openvino, count)))
    return peers


def row(name: str, count: int, against_copy: bool = False) -> Row:
    return Row(
        f"box_clip, {name}",
        partial(into_existing if against_copy else with_foveal, count),
        [copy_of(4 * count)] if against_copy else peers_of(count),
        read_bytes=lambda: 16 * count,
        written_bytes=lambda: 16 * count,
    )


def rows() -> list[Row]:
    return [
        row("1M boxes", 1_000_000),
        row("1M boxes, against a copy", 1_000_000, against_copy=True),
        row("100 boxes", 100),
    ]


def cliffs() -> list[Row]:
    cases = [("a single box", 1, PLAIN), *((f.name, 200_000, f) for f in (PLAIN, *FORMS))]
    return [
        Row(
            f"box_clip, {name}",
            partial(with_foveal, count, form),
            peers_of(count, form),
            check=form.check,
            takes_out=True,
        )
        for name, count, form in cases
    ]

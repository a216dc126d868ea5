from functools import partial
from math import gcd
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, PLAIN, Form, as_tensor
from inputs import Floats, against_a_copy, noise
from openvino_model import openvino_call
from workload import Call, Peer, Row

SIZE = np.array([800, 1333], np.float32)


def boxes_of(count: int) -> Floats:
    return 600 + 500 * noise(count, 4)


def with_foveal(count: int, form: Form) -> Call:
    return partial(fv.box_clip, form(boxes_of(count)), SIZE)


def in_wide_rows(count: int, form: Form) -> list[Any]:
    """Boxes and their limits, 16 boxes per row if possible: one box cannot fill a vector."""
    width = gcd(count, 16)
    limits = np.zeros(4 * width), np.tile(SIZE[::-1] - 1, 2 * width)
    return [form(array) for array in (boxes_of(count).reshape(-1, 4 * width), *limits)]


def with_torch(count: int, form: Form) -> Call:
    import torch

    return partial(torch.clamp, *map(as_tensor, in_wide_rows(count, form)))


def with_openvino(count: int) -> Call:
    boxes, low, high = in_wide_rows(count, PLAIN)
    return openvino_call(lambda ops, x: [ops.minimum(ops.maximum(x, low), high)], boxes)


def row(name: str, count: int, form: Form = PLAIN, **fields: Any) -> Row:
    peers = [Peer("torch.clamp", partial(with_torch, count, form))]
    if form is PLAIN:
        peers.append(Peer("OpenVINO", partial(with_openvino, count)))
    return Row(f"box_clip, {name}", partial(with_foveal, count, form), peers, **fields)


def rows() -> list[Row]:
    def with_floor(name: str, count: int) -> Row:
        return row(name, count, read_bytes=lambda: 16 * count, written_bytes=lambda: 16 * count)

    many = with_floor("1M boxes", 1_000_000)
    return [many, against_a_copy(many, (1_000_000, 4)), with_floor("100 boxes", 100)]


def cliffs() -> list[Row]:
    cases = [("a single box", 1, PLAIN), *((f.name, 200_000, f) for f in (PLAIN, *FORMS))]
    return [row(name, count, form, check=form.check, takes_out=True) for name, count, form in cases]

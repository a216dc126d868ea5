from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, PLAIN, Form
from inputs import Floats, copy_of, noise
from workload import Peer, Row

SIZE = np.array([800, 1333], np.float32)


def boxes_of(count: int) -> Floats:
    return 600 + 500 * noise(count, 4)


def with_foveal(count: int, form: Form = PLAIN) -> Callable[[], Any]:
    return partial(fv.box_clip, form(boxes_of(count)), SIZE)


def into_existing(count: int) -> Callable[[], Any]:
    return partial(fv.box_clip, boxes_of(count), SIZE, out=np.empty((count, 4), np.float32))


def with_torch(count: int, form: Form = PLAIN) -> Callable[[], Any]:
    import torch

    limits = np.zeros(4), np.tile(SIZE[::-1] - 1, 2)
    return partial(torch.clamp, *map(form.tensor, (boxes_of(count), *limits)))


def row(name: str, count: int, need: float, goal: float | None, against_copy: bool = False) -> Row:
    return Row(
        f"box_clip, {name}",
        partial(into_existing if against_copy else with_foveal, count),
        [copy_of(4 * count) if against_copy else Peer("torch.clamp", partial(with_torch, count))],
        need,
        goal,
        read_bytes=lambda: 16 * count,
        written_bytes=lambda: 16 * count,
    )


def rows() -> list[Row]:
    return [
        row("1M boxes", 1_000_000, 1, None),
        row("1M boxes, against a copy", 1_000_000, 1 / 1.3, 1 / 1.1, against_copy=True),
        row("100 boxes", 100, 1, 2),
    ]


def cliffs() -> list[Row]:
    cases = [("a single box", 1, PLAIN), *((f.name, 200_000, f) for f in (PLAIN, *FORMS))]
    return [
        Row(
            f"box_clip, {name}",
            partial(with_foveal, count, form),
            [Peer("torch.clamp", partial(with_torch, count, form))],
            check=form.check,
            takes_out=True,
        )
        for name, count, form in cases
    ]

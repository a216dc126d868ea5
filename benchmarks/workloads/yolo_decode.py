from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, PLAIN, Form, count_of
from inputs import Floats, noise
from workload import Call, Peer, Row

ROWS, FIELDS = 25200, 85


def head(rows: int = ROWS, fields: int = FIELDS) -> tuple[Floats, Floats, Floats, Floats]:
    """YOLOv5's three levels as one table of logits, with each row's cell, stride and anchor."""
    levels = []
    for stride in (8, 16, 32):
        anchor, y, x = np.indices((3, 640 // stride, 640 // stride)).reshape(3, -1)
        size = stride * (1.5 + anchor)
        levels.append(np.column_stack([x, y, np.full_like(x, stride), size, 1.3 * size]))
    table = np.concatenate(levels)[:rows].astype(np.float32)
    return 3 * noise(rows, fields), table[:, :2].copy(), table[:, 2:3].copy(), table[:, 3:].copy()


def torch_call(x: Any, grid: Any, stride: Any, anchors: Any) -> Call:
    grid, anchors = grid - 0.5, 4 * anchors

    def decode() -> Any:
        y = x.sigmoid()
        y[..., :2].mul_(2).add_(grid).mul_(stride)
        y[..., 2:4].square_().mul_(anchors)
        return y

    return decode


def row(name: str, rows: int = ROWS, fields: int = FIELDS, form: Form = PLAIN) -> Row:
    return Row(
        f"yolo_decode, {name}",
        lambda: partial(fv.yolo_decode, *map(form, head(rows, fields)), offset=0.5, logits=True),
        [Peer("torch", lambda: torch_call(*map(form.tensor, head(rows, fields))))],
    )


def rows() -> list[Row]:
    read, written = 4 * ROWS * (FIELDS + 5), 4 * ROWS * FIELDS
    whole = row("25200 x 85 logits")
    return [replace(whole, read_bytes=lambda: read, written_bytes=lambda: written)]


def cliffs() -> list[Row]:
    def unusual(name: str, rows: int, fields: int = FIELDS, form: Form = PLAIN) -> Row:
        return replace(row(name, rows, fields, form), check=form.check, takes_out=True)

    return [
        *(unusual(count_of(n, "class"), min(ROWS, 2_000_000 // n), 5 + n) for n in CHANNELS),
        unusual("a single box", 1),
        *(unusual(form.name, ROWS // 2, form=form) for form in FORMS),
    ]

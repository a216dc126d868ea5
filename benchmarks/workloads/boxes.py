"""Box arithmetic and Paddle's yolo_box. They appear only in the sweep."""

from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS, FORMS, PLAIN, Form, count_of
from inputs import Floats, noise
from workload import PADDLE, Call, Peer, Row

MANY = 100_000
ANCHORS = [10, 13, 16, 30, 33, 23]


def boxes_of(count: int, seed: int = 0) -> Floats:
    """Their corners are integers below 256, and so exact in every type."""
    rng = np.random.default_rng(seed)
    corner = rng.integers(128, size=(count, 2))
    return np.hstack([corner, corner + rng.integers(16, 128, (count, 2))]).astype(np.float32)


def torchvision_operator(name: str) -> Any:
    from torchvision import ops
    from torchvision.models.detection._utils import BoxCoder

    coder = BoxCoder((1.0, 1.0, 1.0, 1.0))
    of_coder = {"box_encode": coder.encode_single, "box_decode": coder.decode_single}
    return of_coder.get(name) or getattr(ops, name)


def box_row(operator: str, name: str, count: int, other_count: int, form: Form = PLAIN) -> Row:
    def call(function: Call, convert: Call) -> Call:
        if operator == "box_convert":
            return partial(function, convert(boxes_of(count)), "xyxy", "cxcywh")
        first = noise(count, 4) / 4 if operator == "box_decode" else boxes_of(count)
        return partial(function, convert(first), convert(boxes_of(other_count, seed=1)))

    ours = partial(call, getattr(fv, operator), form)
    peers = [Peer("torchvision", lambda: call(torchvision_operator(operator), form.tensor))]
    return Row(f"{operator}, {name}", ours, peers, check=form.check, takes_out=True)


def box_rows(operator: str) -> list[Row]:
    count = 700 if operator == "box_iou" else MANY
    found = [box_row(operator, form.name, count, count, form) for form in (PLAIN, *FORMS)]
    found.append(box_row(operator, "a single box", 1, 1))
    if operator == "box_iou":
        found.append(box_row(operator, "one against many", 1, MANY))
        found.append(box_row(operator, "many against one", MANY, 1))
    return found


def yolo_box_call(classes: int, side: int, form: Form, with_paddle: bool) -> Call:
    """About one row in seven passes. Converting the input for Paddle is not timed."""
    logits = noise(1, 3, 5 + classes, side, side)
    logits[:, :, 4] -= 1
    x = form(logits.reshape(1, -1, side, side))
    size, options = np.array([[8 * side] * 2], np.int32), (ANCHORS, classes, 0.501, 8)
    if not with_paddle:
        return partial(fv.yolo_box, x, size, *options)
    import paddle

    tensors = map(paddle.to_tensor, (np.ascontiguousarray(x, form.wide), size))
    return partial(paddle.vision.ops.yolo_box, *tensors, *options)


def yolo_box_row(name: str, classes: int, side: int, form: Form) -> Row:
    def check(ours: Any, theirs: Any) -> None:
        for one, other in zip(ours, theirs, strict=True):
            form.check(one, other)

    call = partial(yolo_box_call, classes, side, form)
    paddle = Peer(
        "Paddle", partial(call, True), lambda pair: [t.numpy() for t in pair], helper=PADDLE
    )
    return Row(f"yolo_box, {name}", partial(call, False), [paddle], check=check, takes_out=True)


def cliffs() -> list[Row]:
    operators = ("box_iou", "box_convert", "box_encode", "box_decode")
    return [
        *(row for operator in operators for row in box_rows(operator)),
        *(yolo_box_row(count_of(n, "class"), n, 80 if n < 80 else 40, PLAIN) for n in CHANNELS),
        yolo_box_row("a single cell", 80, 1, PLAIN),
        *(yolo_box_row(form.name, 80, 80, form) for form in FORMS),
    ]

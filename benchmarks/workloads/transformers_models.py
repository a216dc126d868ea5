"""Whole models of Hugging Face transformers, under `patch_transformers` and without it."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from workload import Call, Peer, Row


@lru_cache(maxsize=1)
def model(maker: str, size: tuple[int, int]) -> Any:
    import detection_transformers
    import foveal.torch as ft

    made = getattr(detection_transformers, maker)(size)
    with ft.patch_transformers():
        made.calibrate()
    return made


def unpatched(maker: str, size: tuple[int, int], method: str) -> Call:
    call: Call = getattr(model(maker, size), method)
    return call


def patched(maker: str, size: tuple[int, int], method: str) -> Call:
    import foveal.torch as ft

    run = unpatched(maker, size, method)

    def call() -> Any:
        with ft.patch_transformers():
            return run()

    return call


def check(ours: Any, theirs: Any) -> None:
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-3 * float(expected.abs().max()))


def row(name: str, maker: str, size: tuple[int, int], method: str = "infer") -> Row:
    job = (maker, size, method)
    peers = [Peer("transformers", partial(unpatched, *job), lambda result: result)]
    return Row(f"{name}, {size[0]} x {size[1]}", partial(patched, *job), peers, check=check)


def models() -> list[Row]:
    return [
        row("Deformable DETR inference", "deformable_detr", (480, 640)),
        row("Deformable DETR training step", "deformable_detr", (480, 640), "train_step"),
        row("Mask2Former inference", "mask2former", (384, 384)),
        row("RT-DETR inference", "rt_detr", (640, 640)),
    ]

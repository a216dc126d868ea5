from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import FORMS, STRIDED
from workload import Call, Peer, Row

SIZE = 640


@dataclass(frozen=True)
class Case:
    width: int
    height: int
    is_grey: bool = False
    is_strided: bool = False
    dtype: Any = np.float32

    @property
    def rows(self) -> int:
        """Of the resized frame."""
        return round(self.height * SIZE / self.width)

    def frame(self) -> Any:
        shape = (self.height, self.width * (1 + self.is_strided), *[3] * (not self.is_grey))
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        return pixels[:, ::2] if self.is_strided else pixels


def with_foveal(case: Case) -> Call:
    preset = fv.yolo.preset("yolov8", size=SIZE)
    run = partial(fv.yolo.preprocess, case.frame(), preset, channel_order="bgr", dtype=case.dtype)
    return lambda out=None: run(out=out)[0]


def with_opencv(case: Case, finish: str) -> Call:
    import cv2

    image, rows = case.frame(), case.rows
    top = (SIZE - rows) // 2

    def run() -> Any:
        resized = cv2.resize(image, (SIZE, rows))
        padded = cv2.copyMakeBorder(
            resized, top, SIZE - rows - top, 0, 0, cv2.BORDER_CONSTANT, value=(114, 114, 114)
        )
        if finish == "blob":
            colour = cv2.cvtColor(padded, cv2.COLOR_GRAY2BGR) if case.is_grey else padded
            batch = cv2.dnn.blobFromImage(colour, 1 / 255, swapRB=True)
        else:
            batch = np.empty((1, 3, SIZE, SIZE), np.float32)
            planes = [padded] * 3 if case.is_grey else cv2.split(padded)[::-1]
            for plane, target in zip(planes, batch[0], strict=True):
                np.multiply(plane, np.float32(1 / 255), out=target)
        return batch.astype(case.dtype, copy=False)

    return run


def with_kornia(case: Case) -> Call:
    """Its fastest form, which neither pads nor swaps the channels."""
    from kornia_rs import pipeline

    size = case.rows, SIZE
    return partial(pipeline.resize_normalize_to_tensor, case.frame(), size, [0] * 3, [1] * 3)


def padded_and_swapped(planes: Any) -> Any:
    margin = SIZE - planes.shape[1]
    margins = (0, 0), (margin // 2, margin - margin // 2), (0, 0)
    return np.pad(planes[::-1], margins, constant_values=114 / 255)[None]


def within_a_grey_level(ours: Any, theirs: Any) -> None:
    error = 1.001 / 255 + (2**-8 if ours.itemsize == 2 else 0)
    np.testing.assert_allclose(ours.astype(np.float32), theirs.astype(np.float32), 0, error)


def row(name: str, case: Case) -> Row:
    peers = [
        Peer("OpenCV", partial(with_opencv, case, "blob")),
        Peer("OpenCV + NumPy", partial(with_opencv, case, "split")),
    ]
    if case == Case(case.width, case.height):
        peers.append(Peer("kornia-rs", partial(with_kornia, case), padded_and_swapped))
    ours = partial(with_foveal, case)
    return Row(f"yolo.preprocess, {name}", ours, peers, check=within_a_grey_level)


def letterbox_row(width: int, height: int, rows_read: int) -> Row:
    return replace(
        row(f"letterbox {width}x{height} to {SIZE}", Case(width, height)),
        read_bytes=lambda: rows_read * width * 3,
        written_bytes=lambda: 3 * SIZE * SIZE * 4,
    )


def rows() -> list[Row]:
    # At a scale of exactly 1/3, two source rows in three have no weight. The second case has
    # no such shortcut.
    return [letterbox_row(1920, 1080, 360), letterbox_row(1600, 1200, 960)]


def cliffs() -> list[Row]:
    cases = {
        "1 channel": Case(1600, 1200, is_grey=True),
        "a tiny image": Case(64, 48),
        "a huge image": Case(6000, 4000),
        "strided": Case(800, 600, is_strided=True),
        **{form.name: Case(1600, 1200, dtype=form.dtype) for form in FORMS if form is not STRIDED},
    }
    return [replace(row(name, case), takes_out=True) for name, case in cases.items()]

"""ONNX models in onnxruntime, after `foveal.onnx.optimize` and before it."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from inputs import noise, threads
from onnx_operator import model_session, operator_model
from workload import Call, Peer, Row
from workloads import deformable, roi_align

#: A model, and its inputs.
Job = tuple[Any, dict[str, Any]]


def operator_job(operator: str, inputs: dict[str, Any], **attributes: Any) -> Job:
    return operator_model(operator, inputs, 19, **attributes), inputs


def pooling(case: roi_align.Case, mode: str = "avg") -> Job:
    boxes = case.boxes()
    return operator_job(
        "RoiAlign",
        {"x": noise(*case.shape), "rois": boxes[:, 1:].copy(), "image": boxes[:, 0].astype(int)},
        mode=mode,
        output_height=case.bins,
        output_width=case.bins,
        sampling_ratio=case.ratio,
        spatial_scale=case.scale,
    )


def suppression(count: int, classes: int, cap: int, threshold: float | None) -> Job:
    """As in a detector, few scores are high, and the settings are constants."""
    from onnx.numpy_helper import from_array

    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 600, (1, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(20, 120, corners.shape)], 2)
    scores = 1 / (1 + np.exp(6 - 2 * noise(1, classes, count)))
    inputs = {"boxes": boxes.astype(np.float32), "scores": scores}
    settings = {"cap": np.array([cap]), "iou": np.array([0.5], np.float32)}
    if threshold is not None:
        settings["threshold"] = np.array([threshold], np.float32)
    model = operator_model("NonMaxSuppression", inputs | settings)
    del model.graph.input[2:]
    model.graph.initializer.extend(from_array(array, name) for name, array in settings.items())
    return model, inputs


def convolution(channels: int, outputs: int, side: int) -> Job:
    inputs = {
        "x": noise(1, channels, side, side),
        "weight": noise(outputs, channels, 3, 3, seed=1) / channels,
        "offset": noise(1, 18, side, side, seed=2),
    }
    return operator_job("DeformConv", inputs, pads=[1] * 4)


def attention(case: deformable.Case) -> Job:
    """The function that transformers ships."""
    import torch
    from transformers.models.mask2former.modeling_mask2former import (
        multi_scale_deformable_attention,
    )

    from onnx_export import exported

    module = torch.nn.Module()
    module.forward = lambda value, *samples: multi_scale_deformable_attention(
        value, case.shapes, *samples
    )
    inputs = dict(zip(("value", "locations", "weights"), case.arrays()[1:], strict=True))
    return exported(module, inputs), inputs


def deformable_detr(size: tuple[int, int]) -> Job:
    import detection_transformers
    import foveal.torch as ft
    from onnx_export import exported

    network = detection_transformers.deformable_detr(size)
    network.randomize()
    with ft.patch_transformers():
        network.calibrate()
    inputs = {"pixels": network.pixels.numpy()}
    predictor = detection_transformers.Predictor(network.model)
    # With fixed sizes, this exporter writes a float64 grid, which onnxruntime cannot sample.
    return exported(predictor, inputs, {"pixels": [0, 2, 3]}), inputs


@lru_cache(maxsize=1)
def made(make: Callable[..., Job], *arguments: Any) -> Job:
    return make(*arguments)


def call_of(job: Callable[[], Job], is_optimized: bool) -> Call:
    import foveal.onnx

    model, inputs = job()
    session = model_session(foveal.onnx.optimize(model) if is_optimized else model, threads())
    return lambda: session.run(None, inputs)[0]


def check(ours: Any, theirs: Any) -> None:
    tolerance = 1e-3 * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours, theirs, atol=tolerance)


def row(name: str, make: Callable[..., Job], *arguments: Any) -> Row:
    job = partial(made, make, *arguments)
    peers = [Peer("onnxruntime", partial(call_of, job, False))]
    return Row(f"onnx.optimize, {name}", partial(call_of, job, True), peers, check=check)


def rows() -> list[Row]:
    return [
        row("RoiAlign, A", pooling, roi_align.CASES["A"]),
        row("NonMaxSuppression, 5,000 boxes", suppression, 5000, 1, 5000, None),
        row("DeformConv, 64 x 128 x 128", convolution, 64, 64, 128),
        row("attention of an encoder", attention, deformable.CASES["encoder"]),
        row("attention of a decoder", attention, deformable.CASES["decoder"]),
    ]


def models() -> list[Row]:
    detr = row("Deformable DETR", deformable_detr, (480, 640))
    return [replace(detr, name="Deformable DETR in ONNX, 480 x 640")]


def cliffs() -> list[Row]:
    usual = roi_align.Case((1, 256, 50, 68), 100, (32, 112), 1 / 4, 7, 2)
    tiny = roi_align.Case((1, 1, 10, 10), 1, (2, 8), 1.0, 2, 2)
    sparse = roi_align.Case((1, 256, 100, 136), 10, (100, 400), 1 / 4, 1, 2)
    narrow = replace(sparse, shape=(1, 16, 100, 136), bins=2)
    many = replace(usual, shape=(1, 16, 50, 68), count=1000, bins=1, ratio=1)
    return [
        row("RoiAlign, a tiny map", pooling, tiny),
        row("RoiAlign, one box", pooling, replace(usual, count=1)),
        row("RoiAlign, one channel", pooling, replace(usual, shape=(1, 1, 50, 68))),
        row("RoiAlign, max", pooling, usual, "max"),
        row("RoiAlign, 1,000 boxes of one sample", pooling, many),
        row("RoiAlign, one bin on a large map", pooling, sparse),
        row("RoiAlign, 2 x 2 bins on a large map", pooling, narrow),
        row("RoiAlign, max, one bin on a large map", pooling, sparse, "max"),
        row(
            "RoiAlign, max, one box on a large map",
            pooling,
            replace(sparse, count=1, bins=7),
            "max",
        ),
        row("NonMaxSuppression, 6 boxes", suppression, 6, 1, 3, None),
        row("NonMaxSuppression, 20 boxes", suppression, 20, 1, 20, None),
        row("NonMaxSuppression, 40 boxes", suppression, 40, 1, 40, None),
        row("NonMaxSuppression, 40 boxes, 80 classes", suppression, 40, 80, 5, None),
        row("NonMaxSuppression, a cap of 1", suppression, 20000, 1, 1, None),
        row("NonMaxSuppression, 80 classes, a cap of 5", suppression, 2000, 80, 5, None),
        row("NonMaxSuppression, 80 classes, high scores", suppression, 8400, 80, 100, 0.7),
        row("NonMaxSuppression, 80 classes, low scores", suppression, 8400, 80, 100, 0.05),
        row("DeformConv, a tiny map", convolution, 4, 4, 8),
        row("DeformConv, 4 channels to 256", convolution, 4, 256, 32),
        row("attention, one query", attention, deformable.Case(((4, 4), (2, 2)), 1, heads=1)),
    ]

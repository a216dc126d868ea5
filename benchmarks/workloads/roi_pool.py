from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

import foveal as fv
from forms import CHANNELS_LAST, PLAIN, Form
from inputs import noise, onnx_call
from openvino_model import as_from_a_convolution, openvino_call
from workload import Call, Peer, Row, to_numpy
from workloads.roi_align import CASES, Case

#: Faster R-CNN's on VGG-16, and R-FCN's scores of 21 classes.
FAST_RCNN = Case((1, 512, 38, 50), 300, (32, 512), 1 / 16, 7, 0)
R_FCN = Case((1, 21 * 49, 38, 50), 300, (32, 512), 1 / 16, 7, 2)


def pooled_shape(name: str, case: Case) -> tuple[int, ...]:
    channels = case.shape[1] // (case.bins**2 if name.startswith("ps_") else 1)
    return case.count, channels, case.bins, case.bins


def with_foveal(name: str, case: Case, form: Form, backward: bool) -> Call:
    x, boxes = form(noise(*case.shape)), case.boxes()
    options = case.options() if name == "ps_roi_align" else {"spatial_scale": case.scale}
    if not backward:
        return partial(getattr(fv, name), x, boxes, case.bins, **options)
    grad = form(noise(*pooled_shape(name, case)))
    if name == "roi_pool":
        _, argmax = fv.roi_pool_with_argmax(x, boxes, case.bins, **options)
        return partial(fv.roi_pool_backward, grad, boxes, argmax, case.shape)
    return partial(getattr(fv, f"{name}_backward"), grad, boxes, case.shape, **options)


def with_torchvision(name: str, case: Case, backward: bool) -> Call:
    import torch
    import torchvision  # noqa: F401  It registers the operators.

    x, boxes = torch.from_numpy(noise(*case.shape)), torch.from_numpy(case.boxes())
    options = (case.scale, case.bins, case.bins, *[case.ratio] * (name == "ps_roi_align"))
    forward = partial(getattr(torch.ops.torchvision, name), x, boxes, *options)
    if not backward:
        return lambda: forward()[0]
    grad = torch.from_numpy(noise(*pooled_shape(name, case)))
    spread = getattr(torch.ops.torchvision, f"_{name}_backward")
    return partial(spread, grad, boxes, forward()[1], *options, *case.shape)


def with_openvino(name: str, case: Case, from_a_convolution: bool) -> Call:
    x = noise(*case.shape)

    def graph(ops: Any, nchw: Any, rois: Any) -> list[Any]:
        maps = as_from_a_convolution(ops, x) if from_a_convolution else nchw
        if name == "roi_pool":
            return [ops.roi_pooling(maps, rois, [case.bins] * 2, case.scale, "max")]
        channels = pooled_shape(name, case)[1]
        return [ops.psroi_pooling(maps, rois, channels, case.bins, case.scale, 1, 1, "average")]

    return openvino_call(graph, x, case.boxes())


def mostly_agree(ours: Any, theirs: Any) -> None:
    """A few of the peers' bins stray by a pixel, or stop before the map's last row."""
    assert np.isclose(to_numpy(ours), theirs, atol=5e-4).mean() > 0.9


def row(name: str, case: Case, form: Form, backward: bool, peers: list[Peer], title: str) -> Row:
    sizes = [4 * prod(case.shape), 4 * prod(pooled_shape(name, case))]
    read, written = reversed(sizes) if backward else sizes
    return Row(
        f"{name}{'_backward' * backward}, {title}",
        partial(with_foveal, name, case, form, backward),
        peers,
        read_bytes=lambda: read * (2 if backward and name == "roi_pool" else 1),
        written_bytes=lambda: written,
        check=mostly_agree,
    )


def peers_of(name: str, case: Case, backward: bool) -> list[Peer]:
    peers = [Peer("torchvision", partial(with_torchvision, name, case, backward))]
    if backward or name == "ps_roi_align":
        return peers
    differs = name == "ps_roi_pool"  # It rounds as "rfcn" does.
    return peers + [
        Peer(title, partial(with_openvino, name, case, after_conv), is_baseline=differs)
        for title, after_conv in (("OpenVINO", True), ("OpenVINO in NCHW", False))
    ]


def max_mode(case: Case) -> Row:
    def ours() -> Call:
        x, boxes = noise(*case.shape), case.boxes()
        return partial(fv.roi_align, x, boxes, case.bins, mode="max_corner", **case.options())

    def theirs() -> Call:
        boxes = case.boxes()
        inputs = {"rois": boxes[:, 1:].copy(), "image": boxes[:, 0].astype(int)}
        return onnx_call(
            "RoiAlign",
            {"x": noise(*case.shape)} | inputs,
            mode="max",
            output_height=case.bins,
            output_width=case.bins,
            sampling_ratio=case.ratio,
            spatial_scale=case.scale,
        )

    return Row(
        "roi_align, A, ONNX's max mode",
        ours,
        [Peer("onnxruntime", theirs)],
        read_bytes=case.touched_bytes,
        written_bytes=lambda: 4 * prod(case.pooled),
        check=partial(np.testing.assert_allclose, atol=5e-4),
    )


def rows() -> list[Row]:
    peers, title = peers_of("roi_pool", FAST_RCNN, False), "300 boxes, 512 channels"
    return [
        row("roi_pool", FAST_RCNN, PLAIN, False, peers, f"{title}, NCHW"),
        row("roi_pool", FAST_RCNN, CHANNELS_LAST, False, peers, f"{title}, channels-last"),
        row("roi_pool", FAST_RCNN, PLAIN, True, peers_of("roi_pool", FAST_RCNN, True), title),
        *(
            row(name, R_FCN, PLAIN, backward, peers_of(name, R_FCN, backward), "R-FCN")
            for name in ("ps_roi_pool", "ps_roi_align")
            for backward in (False, True)
        ),
        max_mode(CASES["A"]),
    ]


def cliffs() -> list[Row]:
    lone_bins = Case((1, 1, 38, 50), 1000, (16, 64), 1 / 16, 1, 2)
    cases = {
        ("roi_pool", "one channel"): replace(FAST_RCNN, shape=(1, 1, 100, 136)),
        ("roi_pool", "tiny boxes, 2 x 2 bins"): Case((1, 8, 38, 50), 1000, (16, 64), 1 / 16, 2, 0),
        ("roi_pool", "a single box"): replace(FAST_RCNN, shape=(1, 256, 200, 272), count=1),
        ("ps_roi_pool", "one channel"): replace(R_FCN, shape=(1, 49, 38, 50)),
        ("ps_roi_pool", "tiny boxes, 3 x 3 bins"): Case(
            (1, 18, 38, 50), 1000, (16, 128), 1 / 16, 3, 2
        ),
        ("ps_roi_pool", "one bin of one channel"): lone_bins,
        ("ps_roi_align", "a single box"): replace(R_FCN, count=1),
    }
    return [
        row(name, case, PLAIN, backward, peers_of(name, case, backward)[:1], title)
        for (name, title), case in cases.items()
        for backward in (False, True)
    ]

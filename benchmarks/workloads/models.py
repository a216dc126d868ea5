"""Whole networks in PyTorch, and the pyramid pooling inside Mask R-CNN."""

from functools import cache, partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import DATA, Floats, has_data, noise
from openvino_model import NHWC, as_from_a_convolution, openvino_call
from sparse_layers import SWEEP, on_one_thread
from workload import Call, Peer, Row

PHOTO = "images/traffic.jpg"
LEVELS = range(2, 6)


@cache
def mask_rcnn() -> Any:
    from networks import MaskRcnn

    return MaskRcnn(DATA / PHOTO, min_size=480)


def patched(method: str) -> Call:
    import foveal.torch as ft

    run = getattr(mask_rcnn(), method)

    def call() -> Any:
        with ft.patch_torchvision():
            return run()

    return call


def check_mask_rcnn(ours: Any, theirs: Any) -> None:
    for name in ["scores"] if "scores" in ours else ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4)


@cache
def second(with_foveal: bool) -> Any:
    import foveal.torch as ft
    from networks import Second, import_spconv

    return Second(fv.io.read_points(DATA / SWEEP), ft if with_foveal else import_spconv())


def second_call(with_foveal: bool, method: str) -> Call:
    second(True).model.load_state_dict(second(False).model.state_dict())
    call: Call = getattr(second(with_foveal), method)
    return call


def check_array(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def proposals() -> Floats:
    """1,000, in an 800 x 1088 image."""
    rng = np.random.default_rng(1)
    sides = np.exp(rng.uniform(np.log(32), np.log(700), (1000, 1)) + rng.normal(0, 0.1, (1000, 2)))
    corners = rng.random((1000, 2)) * np.maximum((1088, 800) - sides, 0)
    return np.hstack([corners, corners + sides]).astype(np.float32)


def levels_of(boxes: Floats) -> Any:
    sides = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    return np.floor(4 + np.log2(sides / 224)).clip(LEVELS[0], LEVELS[-1])


def pyramid() -> list[Floats]:
    return [noise(1, 256, 800 >> level, 1088 >> level, seed=level) for level in LEVELS]


def pyramid_pooling_in_openvino() -> Call:
    """One RoIAlign per level, from and to NCHW. Sorting the boxes into levels is not timed."""
    boxes, maps = proposals(), pyramid()
    rois = [boxes[levels_of(boxes) == level] for level in LEVELS]

    def pool(ops: Any, level: int, x: Floats, nodes: Any) -> Any:
        images = np.zeros(nodes.shape[0], np.int32)
        options = (7, 7, 2, 2.0**-level, "avg", "asymmetric")
        return ops.roi_align(as_from_a_convolution(ops, x), nodes, images, *options)

    def graph(ops: Any, *nodes: Any) -> list[Any]:
        of_rois, of_maps = nodes[: len(rois)], nodes[len(rois) :]
        pooled = list(map(partial(pool, ops), LEVELS, maps, of_rois))
        return [ops.concat(pooled, 0), *(ops.transpose(x, NHWC) for x in of_maps)]

    return openvino_call(graph, *rois, *maps)


def in_order_of_boxes(by_level: Floats) -> Floats:
    return by_level[np.argsort(np.argsort(levels_of(proposals()), kind="stable"))]


def pyramid_pooling(with_foveal: bool, backward: bool) -> Call:
    import torch
    import torchvision

    import foveal.torch as ft

    boxes = [torch.from_numpy(proposals())]
    maps = {str(number): torch.from_numpy(x) for number, x in enumerate(pyramid())}
    pool = (ft if with_foveal else torchvision.ops).MultiScaleRoIAlign(list(maps), 7, 2)
    if not backward:
        return partial(pool, maps, boxes, [(800, 1088)])
    inputs = [x.requires_grad_() for x in maps.values()]
    pooled = pool(maps, boxes, [(800, 1088)])
    grad = torch.from_numpy(noise(*pooled.shape))
    return lambda: torch.autograd.grad(pooled, inputs, grad, retain_graph=True)[0]


def pyramid_row(backward: bool) -> Row:
    peers = [Peer("torchvision", partial(pyramid_pooling, False, backward))]
    if not backward:
        peers.append(Peer("OpenVINO", pyramid_pooling_in_openvino, in_order_of_boxes))
    name = f"MultiScaleRoIAlign {'backward' if backward else 'forward'}, 1,000 boxes"
    return Row(name, partial(pyramid_pooling, True, backward), peers, check=check_array)


def mask_rcnn_row(name: str, method: str) -> Row:
    peers = [Peer("torchvision", lambda: getattr(mask_rcnn(), method), lambda result: result)]
    setup = partial(patched, method)
    return Row(f"Mask R-CNN {name}, 480 x 640", setup, peers, check=check_mask_rcnn)


def second_row(name: str, method: str, passes: int) -> Row:
    spconv = partial(second_call, False, method)
    return Row(
        f"SECOND backbone {name}, KITTI",
        partial(second_call, True, method),
        [Peer("spconv", spconv, lambda _: on_one_thread(spconv))],
        flops=lambda: 2 * passes * second(True).multiply_adds(),
        check=check_array,
    )


def rows() -> list[Row]:
    return [pyramid_row(backward) for backward in (False, True)]


def models() -> list[Row]:
    found = []
    if has_data(PHOTO):
        found.append(mask_rcnn_row("inference", "detect"))
        found.append(mask_rcnn_row("training step", "train_step"))
    if has_data(SWEEP):
        found += [second_row("inference", "infer", 1), second_row("training step", "train_step", 3)]
    return found

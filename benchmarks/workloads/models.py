"""Whole networks in PyTorch, and the pyramid pooling inside Mask R-CNN."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from inputs import DATA, has_data, noise
from workload import Peer, Row

PHOTO = "images/traffic.jpg"
SWEEP = "lidar/kitti_000000_360.bin"

Call = Callable[[], Any]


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

    return Second(DATA / SWEEP, ft if with_foveal else import_spconv())


def second_call(with_foveal: bool, method: str) -> Call:
    second(True).model.load_state_dict(second(False).model.state_dict())
    call: Call = getattr(second(with_foveal), method)
    return call


def spconvs_true_result(method: str, _timed_result: Any) -> Any:
    from networks import one_thread

    with one_thread():
        return second_call(False, method)()


def second_flops(passes: int) -> float:
    return float(2 * passes * second(True).multiply_adds())


def check_array(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def pyramid_pooling(with_foveal: bool, backward: bool) -> Call:
    """1,000 proposals on the four levels of an 800 x 1088 image."""
    import torch
    import torchvision

    import foveal.torch as ft

    rng = np.random.default_rng(1)
    sides = np.exp(rng.uniform(np.log(32), np.log(700), (1000, 1)) + rng.normal(0, 0.1, (1000, 2)))
    corners = rng.random((1000, 2)) * np.maximum((1088, 800) - sides, 0)
    boxes = [torch.from_numpy(np.hstack([corners, corners + sides])).float()]
    maps = {
        str(level): torch.from_numpy(noise(1, 256, 800 >> level, 1088 >> level, seed=level))
        for level in range(2, 6)
    }
    pool = (ft if with_foveal else torchvision.ops).MultiScaleRoIAlign(list(maps), 7, 2)
    if not backward:
        return partial(pool, maps, boxes, [(800, 1088)])
    inputs = [x.requires_grad_() for x in maps.values()]
    pooled = pool(maps, boxes, [(800, 1088)])
    grad = torch.from_numpy(noise(*pooled.shape))
    return lambda: torch.autograd.grad(pooled, inputs, grad, retain_graph=True)[0]


def rows() -> list[Row]:
    found = [
        Row(
            f"MultiScaleRoIAlign {direction}, 1,000 boxes",
            partial(pyramid_pooling, True, direction == "backward"),
            [Peer("torchvision", partial(pyramid_pooling, False, direction == "backward"))],
            need,
            2 * need,
            check=check_array,
        )
        for direction, need in (("forward", 10), ("backward", 30))
    ]
    if has_data(PHOTO):
        for name, method in (("inference", "detect"), ("training step", "train_step")):
            unpatched = partial(lambda method: getattr(mask_rcnn(), method), method)
            peers = [Peer("torchvision", unpatched, lambda result: result)]
            setup = partial(patched, method)
            found.append(
                Row(f"Mask R-CNN {name}, 480 x 640", setup, peers, 1, check=check_mask_rcnn)
            )
    if has_data(SWEEP):
        for name, method, passes in (("inference", "infer", 1), ("training step", "train_step", 3)):
            found.append(
                Row(
                    f"SECOND backbone {name}, KITTI",
                    partial(second_call, True, method),
                    [
                        Peer(
                            "spconv",
                            partial(second_call, False, method),
                            partial(spconvs_true_result, method),
                        )
                    ],
                    3,
                    flops=partial(second_flops, passes),
                    check=check_array,
                )
            )
    return found

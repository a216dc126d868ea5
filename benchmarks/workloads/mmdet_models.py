"""mmdet's Faster R-CNN on a compiled mmcv, under `patch_mmcv` and without it.

Both sides run in mmcv's environment, so that they have the same torch.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workload import MMCV, Call, Peer, Row

HEIGHT, WIDTH = 800, 1067  # What its config makes of a 640 x 480 photo.


def faster_rcnn(patched: bool) -> Call:
    import mmcv
    import torch

    mmcv.__version__ = "2.1.0"  # mmdet refuses 2.2, conda-forge's only one, by its number alone.
    import mmdet
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmengine import Config, init_default_scope

    import foveal.torch as ft

    if patched:
        ft.patch_mmcv()
    configs = Path(mmdet.__file__).parent / ".mim/configs"
    config = Config.fromfile(configs / "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(config.model).eval()
    image = torch.randint(0, 256, (3, HEIGHT, WIDTH), dtype=torch.uint8)
    shapes = {"img_shape": (HEIGHT, WIDTH), "ori_shape": (480, 640), "scale_factor": (5 / 3, 5 / 3)}

    def detect() -> Any:
        data = {"inputs": [image], "data_samples": [DetDataSample(metainfo=shapes)]}
        with torch.no_grad():
            return model.test_step(data)[0].pred_instances.scores.numpy()

    # Random weights score every class alike. Let as many boxes reach NMS as a trained model does.
    scores = []
    hook = model.roi_head.bbox_head.register_forward_hook(lambda *call: scores.append(call[2][0]))
    detect()
    hook.remove()
    cut = scores[0].softmax(1)[:, :-1].flatten().topk(500).values[-1]
    model.roi_head.test_cfg.score_thr = float(cut)
    return detect


def check(ours: Any, theirs: Any) -> None:
    assert len(theirs) > 0
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def models() -> list[Row]:
    name = f"mmdet's Faster R-CNN inference, {HEIGHT} x {WIDTH}"
    peers = [Peer("mmcv", partial(faster_rcnn, False), helper=MMCV)]
    row = Row(name, partial(faster_rcnn, True), peers, check=check, helper=MMCV)
    return [row] if MMCV.exists() else []

"""mmdet3d's LiDAR detectors, with seeded random weights, on real sweeps and their labels.

They need `patch_mmcv` and `patch_spconv`, from before mmdet3d is first imported.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inputs import DATA

KITTI, NUSCENES = "kitti_000008_front", "nuscenes_lidar_top"
#: The config of each, and the sweep from its data set.
DETECTORS = {
    "PointPillars": ("pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py", KITTI),
    "SECOND": ("second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py", KITTI),
    "CenterPoint": (
        "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
        NUSCENES,
    ),
    "3DSSD": ("3dssd/3dssd_4xb4_kitti-3d-car.py", KITTI),
    "PV-RCNN": ("pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py", KITTI),
}


def read_config(path: str | Path) -> Any:
    import mmdet3d
    from mmengine import Config

    return Config.fromfile(Path(mmdet3d.__file__).parent / ".mim/configs" / path)


def build(config: Any) -> Any:
    """With the constructors' weights, since `init_weights` would download some."""
    from mmdet3d.registry import MODELS
    from mmengine.registry import init_default_scope

    init_default_scope(config.get("default_scope", "mmdet3d"))
    torch.manual_seed(0)
    return MODELS.build(config.model)


def read_sweep(name: str) -> Tensor:
    """As the data sets' pipelines give it. For nuScenes, the last column is a point's age."""
    if name == KITTI:
        return torch.from_numpy(np.fromfile(DATA / f"lidar/{name}.bin", "<f4")).view(-1, 4)
    points = np.fromfile(DATA / f"lidar/{name}.pcd.bin", "<f4").reshape(-1, 5)
    return torch.from_numpy(points).index_fill(1, torch.tensor(4), 0)


def read_labels(name: str) -> Any:
    return json.loads((DATA / f"labels/{name}.json").read_text())


def calibrate(model: Any, data: dict[str, Any]) -> Any:
    """Predicts with batch norms that measure their input, so that activations stay near 1."""
    model.eval()
    kind = torch.nn.modules.batchnorm._BatchNorm
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, kind)}
    for norm in momenta:
        norm.train().momentum = 1.0
    with torch.no_grad():
        results = model.test_step(data)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
    return results


class LidarDetector:
    """A model and a batch of `clouds`, each of which has the labelled `objects`."""

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        path, sweep = DETECTORS[name]
        self.config = read_config(path)
        self.config.merge_from_dict(options or {})
        self.model = build(self.config)
        self.clouds = [read_sweep(sweep)]
        self.objects = read_labels(sweep)["objects"]
        self.velocity = [0, 0] if sweep == NUSCENES else []

    def batch(self) -> dict[str, Any]:
        """What a data loader gives."""
        from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, PointData
        from mmengine.structures import InstanceData

        names = self.config.class_names
        known = [each for each in self.objects if each["name"] in names]
        rows = [each["box"] + self.velocity for each in known]
        samples = []
        for _ in self.clouds:
            sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
            sample.gt_instances_3d = InstanceData(
                bboxes_3d=LiDARInstance3DBoxes(rows, len(rows[0]), origin=(0.5, 0.5, 0.5)),
                labels_3d=torch.tensor([names.index(each["name"]) for each in known]),
            )
            sample.gt_pts_seg = PointData()
            samples.append(sample)
        return {"inputs": {"points": self.clouds}, "data_samples": samples}

    def calibrate(self) -> None:
        calibrate(self.model, self.batch())

    def infer(self) -> list[Any]:
        """The boxes, scores and labels in each cloud."""
        with torch.no_grad():
            return [each.pred_instances_3d for each in self.model.eval().test_step(self.batch())]

    def losses(self) -> dict[str, Tensor]:
        """By name, with their sum as "loss"."""
        torch.manual_seed(0)  # For dropout and the sampling of proposals.
        inputs = self.model.train().data_preprocessor(self.batch(), training=True)
        return dict(self.model.parse_losses(self.model(**inputs, mode="loss"))[1])

"""Inference of the first config of each mmdet3d family, at its real size: `make survey-mmdet3d`.

The weights are random. Every model gets a real sweep or photo, but no indoor scan is at hand, so
an indoor model gets a room-sized piece of a sweep.
"""

import foveal.torch

foveal.torch.patch_mmcv()
foveal.torch.patch_spconv()

# ruff: noqa: E402
import mmcv
import mmdet3d
import numpy as np
import torch
from driver import LeftOut, survey
from mmdet3d.structures import Det3DDataSample, PointData, get_box_type
from mmdet3d.utils import register_all_modules

from lidar_detectors import KITTI, NUSCENES, build, calibrate, read_config, read_labels, read_sweep
from real_data import real_data

LEFT_OUT = {
    "fcaf3d": "needs MinkowskiEngine",
    "minkunet": "needs TorchSparse",
    "spvcnn": "needs TorchSparse",
    "nuimages": "is an image model whose config is still in the format of mmdet 2",
    "paconv": "needs mmcv's assign_score_withk",
}
PHOTO_SIZE = 256, 448
VIEWS = 5  # Waymo's cameras.


def steps_of(pipeline):
    """By type, nested ones included."""
    steps = {}
    for step in pipeline:
        steps |= {step["type"]: step} | steps_of(step.get("transforms", []))
    return steps


def cloud_for(config, steps):
    """With the columns and the number of points that the test pipeline gives."""
    loading = steps["LoadPointsFromFile"]
    columns = loading.get("use_dim", 3)
    columns = columns if isinstance(columns, int) else len(columns)
    if merging := steps.get("LoadPointsFromMultiSweeps"):
        columns = len(merging.get("use_dim", range(4)))
    points = read_sweep(KITTI if config.get("dataset_type") == "KittiDataset" else NUSCENES)
    if loading["coord_type"] == "DEPTH":
        points = read_sweep(KITTI)
        side = 1.5 if config.model.get("test_cfg", {}).get("mode") == "slide" else 8
        points = points[:, :3] - points.new_tensor([6, 0, -1.8])
        points = points[((points >= 0) & (points < side)).all(1)]
        points = torch.cat([points, torch.rand(len(points), 3)], dim=1)  # Colours.
    points = points[:, :columns]
    if loading.get("shift_height"):
        points = torch.cat([points, points[:, 2:3]], dim=1)
    if sampling := steps.get("PointSample"):
        points = points[torch.randint(len(points), [sampling["num_points"]])]
    return points.contiguous()


def camera_facts():
    """KITTI's calibration, scaled to the photo."""
    labels = read_labels(KITTI)
    scale = np.diag([PHOTO_SIZE[1] / 1242, PHOTO_SIZE[0] / 375, 1, 1])
    cam2img, lidar2cam = scale @ labels["cam2img"], np.array(labels["lidar2cam"])
    return {
        **dict.fromkeys(["img_shape", "ori_shape", "pad_shape"], PHOTO_SIZE),
        **dict.fromkeys(["lidar2img", "depth2img"], (cam2img @ lidar2cam).astype("f4")),
        "cam2img": cam2img.astype("f4"),
        "lidar2cam": lidar2cam.astype("f4"),
        "scale_factor": (1.0, 1.0),
        "trans_mat": np.diag(np.float32([0.25, 0.25, 1])),
    }


def inputs_for(config):
    dataset = config.test_dataloader.dataset
    steps, inputs, facts = steps_of(dataset.pipeline), {}, {}
    if "LoadPointsFromFile" in steps:
        inputs["points"] = [cloud_for(config, steps)]
    if any("Image" in name for name in steps):
        photo = mmcv.imresize(mmcv.imread(real_data("images/traffic.jpg")), PHOTO_SIZE[::-1])
        inputs["img"], facts = [torch.from_numpy(photo).permute(2, 0, 1)], camera_facts()
    if "LoadMultiViewImageFromFiles" in steps:
        inputs["img"] = [inputs["img"][0].expand(VIEWS, -1, -1, -1)]
        facts |= {name: [facts[name]] * VIEWS for name in ("lidar2cam", "scale_factor")}
        facts |= {"ori_cam2img": [facts["cam2img"]] * VIEWS, "num_views": VIEWS}
        facts |= {"num_ref_frames": -1}
    facts["box_type_3d"], facts["box_mode_3d"] = get_box_type(dataset.get("box_type_3d", "LiDAR"))
    return {
        "inputs": inputs,
        "data_samples": [Det3DDataSample(metainfo=facts, gt_pts_seg=PointData())],
    }


def infer(path):
    if reason := LEFT_OUT.get(path.parent.name):
        raise LeftOut(reason)
    config = read_config(path)
    model = build(config)
    data = inputs_for(config)
    (result,) = calibrate(model, data)
    if "pred_pts_seg" in result:
        logits = result.pts_seg_logits.pts_seg_logits
        assert logits.shape[1] == len(data["inputs"]["points"][0])
        assert logits.isfinite().all()
        return f"{logits.shape[1]} points labelled"
    if found := result.get("pred_instances_3d"):
        assert found.bboxes_3d.tensor.isfinite().all()
        assert found.scores_3d.isfinite().all()
        return f"{len(found)} boxes"
    found = result.get("pred_instances")
    assert not found or found.bboxes.isfinite().all()
    return f"{len(found)} boxes in the photo" if found else "no boxes"


if __name__ == "__main__":
    register_all_modules()
    survey(mmdet3d, infer)

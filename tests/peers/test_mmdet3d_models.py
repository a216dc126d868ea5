"""mmdet3d's own LiDAR detectors, with random weights, on mmcv-lite and foveal.

Each is compared with itself on plain formulas. Their ranges are cropped to save time.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import foveal.torch as ft
import mmcv_formulas as plain
from lidar_detectors import DETECTORS, KITTI, LidarDetector, read_labels, read_sweep
from real_data import real_data

pytestmark = pytest.mark.filterwarnings("ignore")

AHEAD, AROUND = [0, -6.4, -3, 19.2, 6.4, 1], [-12.8, -12.8, -5, 12.8, 12.8, 3]
ANCHORS = [[0, -6.4, z, 19.2, 6.4, z] for z in (-0.6, -0.6, -1.78)]
VOXELS = {"data_preprocessor.voxel_layer.point_cloud_range": AHEAD}
SECOND = VOXELS | {"middle_encoder.sparse_shape": [41, 256, 384]}
OPTIONS = {
    "PointPillars": VOXELS
    | {
        "voxel_encoder.point_cloud_range": AHEAD,
        "middle_encoder.output_shape": [80, 120],
        "bbox_head.anchor_generator.ranges": ANCHORS,
    },
    "SECOND": SECOND | {"bbox_head.anchor_generator.ranges": ANCHORS},
    "CenterPoint": {
        "data_preprocessor.voxel_layer.point_cloud_range": AROUND,
        "pts_middle_encoder.sparse_shape": [41, 256, 256],
        "pts_bbox_head.bbox_coder.pc_range": AROUND[:2],
        "pts_bbox_head.bbox_coder.max_num": 100,
        "train_cfg.pts.grid_size": [256, 256, 40],
        "train_cfg.pts.point_cloud_range": AROUND,
    },
    "3DSSD": {
        "backbone.num_points": (512, 64, (32, 32)),
        "backbone.fps_sample_range_lists": (-1, -1, (64, -1)),
        "bbox_head.vote_module_cfg.num_points": 32,
        "bbox_head.vote_aggregation_cfg.num_point": 32,
    },
    "PV-RCNN": SECOND
    | {
        "points_encoder.point_cloud_range": AHEAD,
        "points_encoder.num_keypoints": 256,
        "rpn_head.anchor_generator.ranges": ANCHORS,
        "train_cfg.rpn_proposal.nms_pre": 200,
        "train_cfg.rcnn.sampler.num": 8,
        "test_cfg.rpn.nms_pre": 200,
        "test_cfg.rpn.nms_post": 8,
    },
}
POINT_SETS = {"furthest_point_sample", "ball_query", "grouping_operation"}
#: What each needs of mmcv, beside its sparse layers and upright NMS.
OPERATORS = dict.fromkeys(OPTIONS, frozenset({"voxelization", "nms_rotated"}))
OPERATORS["PV-RCNN"] |= POINT_SETS | {"box_iou_rotated", "points_in_boxes_part"}
OPERATORS["3DSSD"] = POINT_SETS | {"furthest_point_sample_with_dist", "gather_points"}
OPERATORS["3DSSD"] |= {"points_in_boxes_all"}


@pytest.fixture(scope="module", autouse=True)
def _patched():
    real_data("labels")
    # Importing mmdet3d sets these two, which must not reach the tests of other files.
    same = {name: getattr(ft.SparseModule, name) for name in ("_version", "_load_from_state_dict")}
    with ft.patch_mmcv(), ft.patch_spconv(), mock.patch.multiple(ft.SparseModule, **same):
        yield


def cropped_detector(name):
    detector = LidarDetector(name, {f"model.{key}": each for key, each in OPTIONS[name].items()})
    low, high = torch.tensor(AHEAD if DETECTORS[name][1] == KITTI else AROUND).view(2, 3)

    def is_inside(rows):
        return ((rows[..., :3] > low) & (rows[..., :3] < high)).all(-1)

    (points,) = detector.clouds
    points = points[is_inside(points)]
    detector.clouds = list(points[torch.randperm(len(points))[:3000]].view(2, 1500, -1))
    detector.objects = [each for each in detector.objects if is_inside(torch.tensor(each["box"]))]
    detector.calibrate()
    return detector


@contextmanager
def on_formulas(calls):
    def counted(name):
        def formula(*arguments):
            calls[name] += 1
            return getattr(plain, name)(*arguments)

        return formula

    modules = [each for name, each in sys.modules.items() if name.startswith(("mmcv.", "mmdet3d."))]
    with ExitStack() as stack:
        for module in modules:
            for name in vars(module).keys() & set().union(*OPERATORS.values()):
                if callable(vars(module)[name]):
                    stack.enter_context(mock.patch.object(module, name, counted(name)))
        yield


def predictions(detector):
    return [(each.bboxes_3d.tensor, each.scores_3d, each.labels_3d) for each in detector.infer()]


def losses_and_gradients(detector):
    losses = detector.losses()
    return losses, torch.autograd.grad(losses["loss"], list(detector.model.parameters()))


@pytest.mark.parametrize("name", DETECTORS)
def test_inference_and_a_training_step(name):
    detector, calls = cropped_detector(name), Counter()
    found = predictions(detector)
    with on_formulas(calls):
        assert_close(found, predictions(detector))
        expected_losses, expected = losses_and_gradients(detector)
    assert set(calls) == OPERATORS[name]
    assert all(len(boxes) > 1 and boxes.isfinite().all() for boxes, _, _ in found)

    losses, gradients = losses_and_gradients(detector)
    assert_close(losses, expected_losses)
    assert any(loss > 0 for key, loss in losses.items() if "bbox" in key or "size" in key)
    ours, theirs = (torch.nn.utils.parameters_to_vector(each) for each in (gradients, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    pairs = zip(detector.model.named_parameters(), gradients, strict=True)
    idle = [key for (key, _), grad in pairs if "weight" in key and not grad.any()]
    assert all("head" in key for key in idle), idle  # A head may have been given no objects.

    # The sparse layers have no formula here. A short step must gain what their gradients promise.
    sparse = [
        each.weight for each in detector.model.modules() if isinstance(each, ft.SparseConvolution)
    ]
    assert bool(sparse) == (name not in ("PointPillars", "3DSSD"))
    if name in ("SECOND", "CenterPoint"):
        pairs = zip(detector.model.parameters(), gradients, strict=True)
        steps = [(weight, grad) for weight, grad in pairs if any(weight is each for each in sparse)]
        gain, slope = 1e-3 * losses["loss"].item(), sum(grad.square().sum() for _, grad in steps)
        with torch.no_grad():
            for weight, grad in steps:
                weight -= grad * gain / slope
            assert (losses["loss"] - detector.losses()["loss"]).item() == pytest.approx(gain, 0.1)


def test_the_points_in_kittis_boxes_are_its_counts():
    from mmdet3d.structures import LiDARInstance3DBoxes

    objects = read_labels(KITTI)["objects"]
    boxes = LiDARInstance3DBoxes([each["box"] for each in objects], origin=(0.5, 0.5, 0.5))
    counts = boxes.points_in_boxes_all(read_sweep(KITTI)[:, :3]).sum(0)
    assert counts.tolist() == [each["num_lidar_pts"] for each in objects]


def test_the_kitti_metric_needs_no_gpu():
    from mmdet3d.evaluation.functional.kitti_utils import eval as metric

    # In the camera's frame, x and z span the ground. These are 4 x 1 and 2 x 1, and 2 high.
    step = np.sqrt(2)
    car, others = np.array([[0, 0, 0, 4, 2, 1, np.pi / 4]]), np.zeros((2, 7))
    others[:] = [[step, 1, -step, 2, 2, 1, np.pi / 4], [step, 1, step, 2, 2, 1, np.pi / 4]]
    footprints = car[:, [0, 2, 3, 5, 6]], others[:, [0, 2, 3, 5, 6]]
    for criterion, expected in {-1: 1 / 5, 0: 1 / 2, 1: 1 / 4, 2: 1}.items():
        assert_close(metric.bev_box_overlap(*footprints, criterion), np.float32([[expected, 0]]))
    # Compiling mmdet3d's part of this would take seconds.
    with mock.patch.object(metric, "d3_box_overlap_kernel", metric.d3_box_overlap_kernel.py_func):
        assert_close(metric.d3_box_overlap(car, others), np.float32([[1 / 11, 0]]))

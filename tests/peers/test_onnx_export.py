"""Exported modules in onnxruntime, against the same modules in torch."""

import collections
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import foveal as fv
import foveal.onnx
import foveal.torch as ft
from cases.draw import Inputs
from doc_examples import ROOT
from foveal.onnx._export import _translations
from onnx_graphs import session_of
from real_data import SWEEPS, real_data

DYNAMIC = torch.export.Dim.DYNAMIC


class Function(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, inputs):
        return self.function(**inputs)


def nodes_in(path):
    nodes = onnx.load(path).graph.node
    return collections.Counter(node.op_type for node in nodes if node.domain == "ai.foveal")


def check_export(module, make, path, fixed=()):
    """Exports with `make(12)`, whose first axes are dynamic, and compares at other sizes."""

    def tensors(count):
        return {name: torch.from_numpy(array) for name, array in make(count).items()}

    example = tensors(12)
    shapes = {name: None if name in fixed else {0: DYNAMIC} for name in example}
    options = {"dynamic_shapes": {"inputs": shapes}, "input_names": list(example)}
    foveal.onnx.export(module.eval(), (), path, kwargs={"inputs": example}, **options)
    session = session_of(str(path))
    for count in (31, 1, 0):
        with torch.no_grad():
            expected = module(tensors(count))
        for output, got in zip(expected.items(), session.run(None, make(count)), strict=True):
            name, wanted = output
            torch.testing.assert_close(torch.from_numpy(got), wanted, msg=f"{name}: {{}}".format)
    return nodes_in(path)


def test_every_forward_operator_is_translated():
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("foveal::")}
    translated = {operator.name() for operator in _translations(torch)}
    assert translated == {name for name in names if "backward" not in name}


def test_operators_on_boxes_and_maps(tmp_path):
    def make(count):
        a = Inputs()
        return {
            "x": a.floats(2, 8, 12, 16),
            "boxes": a.boxes(count),
            "scores": a.floats(count),
            "classes": np.arange(count) % 3,
            "rotated": a.rotated_boxes(count, 5),
            "solids": a.rotated_boxes(count, 7),
            "locations": a.floats(count, 2, 2, 2, 3, 2, low=0),
        }

    def run(x, boxes, scores, classes, rotated, solids, locations):
        rois, batch = [boxes, boxes * 0.5], torch.stack([boxes, boxes + 1])
        pyramid = {"fine": x, "coarse": x[:, :, ::2, ::2]}
        pool = ft.MultiScaleRoIAlign(list(pyramid), 2, 2, canonical_scale=8, canonical_level=2)
        value, queries = x.reshape(2, -1, 2, 4), locations.transpose(0, 1)
        levels, flat = [(12, 8), (6, 16)], queries.flatten(3, 4)
        offset = x.repeat(1, 3, 1, 1)[:, :18, ::2, ::2]
        return {
            "convert": ft.box_convert(boxes, "xyxy", "cxcywh"),
            "clip": ft.clip_boxes_to_image(boxes, (10, 14)),
            "clip one": ft.clip_boxes_to_image(x[0, 0, 0, :4] * 30, (10, 14)),
            "iou": ft.box_iou(boxes, boxes + 1),
            "batched iou": ft.box_iou(batch, batch.repeat(1, 2, 1)),
            "rotated iou": ft.rotated_iou(rotated, rotated + 1, overlap="ios"),
            "3D iou": ft.boxes3d_iou(solids, solids + 1, paired=True),
            "nms": ft.nms(boxes, scores, 0.1),
            "negative nms": ft.nms(boxes, scores, -1),
            "batched nms": ft.batched_nms(boxes, scores, classes, 0.1),
            "rotated nms": ft.rotated_nms(rotated, scores, 0.1, classes=classes),
            "3D nms": ft.boxes3d_nms(solids, scores, 0.1, bev=False),
            "align": ft.roi_align(x, rois, (3, 2), 1 / 3, 2, True),
            "rotated align": ft.rotated_roi_align(x, [rotated], 2, 0.5),
            "pyramid": pool(pyramid, rois, [(24, 32)] * 2),
            "pool": ft.roi_pool(x, rois, 2, 0.5),
            "ps pool": ft.ps_roi_pool(x, rois, 2, 0.5),
            "ps align": ft.ps_roi_align(x, rois, 2, 0.5),
            "attention": ft.deformable_attention(value, levels, queries, queries[..., 0]),
            "uneven": ft.deformable_attention(value, levels, flat, flat[..., 0], points=(2, 4)),
            "deform": ft.deform_conv2d(x, offset, x[:, :, :3, :3], x[:, 0, 0, 0], 2, 1),
            "sequence": ft.im2sequence(x, (2, 3), stride=2, padding=1)[0],
        }

    nodes = check_export(Function(run), make, tmp_path / "boxes.onnx", fixed=["x"])
    assert (nodes["Nms"], nodes["RoiAlign"], nodes["DeformableAttention"]) == (3, 1, 2)


def test_operators_on_points(tmp_path):
    def make(count):
        a = Inputs()
        return {
            "points": a.floats(count + 4, 3, low=0, high=12),
            "values": a.floats(count + 4, 5),
            "boxes": a.rotated_boxes(count, 7, side=12) + np.float32([0, 0, 0, 3, 3, 9, 0]),
            "lengths": np.int32([3, count + 1]),
        }

    def run(points, values, boxes, lengths):
        clouds, planes = torch.stack([points, points.flip(1)]), torch.stack([values.T, -values.T])
        indices, distances = ft.nearest_points(clouds, clouds + 0.5, 3)
        ragged = {"lengths": lengths, "query_lengths": lengths}
        near = ft.ball_query(points, points, 4.1, 3, **ragged)
        voxels = ft.voxelize(points, (3, 3, 3), (0, 0, 0, 12, 12, 12))
        pillars = ft.voxelize(points, (3, 3), (0, 0, 0, 12, 12, 12), max_points=2, max_voxels=5)
        pooled, counts = ft.roi_point_pool(values, points, boxes, 4)
        return {
            "farthest": ft.farthest_points(points, 3, start=1),
            "ragged farthest": ft.farthest_points(points, 3, lengths=lengths),
            "nearest": indices,
            "distances": distances,
            "ball": near,
            "group": ft.group_points(planes, indices, channels_first=True),
            "ragged group": ft.group_points(values, near, lengths=lengths, index_lengths=lengths),
            "blend": ft.interpolate_points(planes, indices, distances, channels_first=True),
            "scatter": ft.scatter_points(values, voxels.point_voxel, voxels.counts.shape[0], "max"),
            "means": voxels.features,
            "pillars": pillars.points,
            "first box": ft.points_in_boxes(points, boxes),
            "all boxes": ft.points_in_boxes_mask(clouds, torch.stack([boxes, boxes])),
            "aware": ft.roi_aware_pool(values, points, boxes, (2, 1, 3)),
            "pooled": pooled,
            "counts": counts,
        }

    nodes = check_export(Function(run), make, tmp_path / "points.onnx", fixed=["lengths"])
    assert (nodes["PointsScatter"], nodes["SparseVoxelize"]) == (1, 2)


def test_sparse_layers_share_their_rulebooks(tmp_path):
    def make(count):
        x = Inputs().sites(4)
        rows = np.arange(8 * count) % 200  # With duplicate sites, which spconv's layers take.
        return {"features": x.values[: len(rows)], "indices": x.coords[rows]}

    torch.manual_seed(0)
    unet = ft.SparseSequential(
        ft.SubMConv3d(4, 8, 3, indice_key="fine"),
        nn.BatchNorm1d(8),
        nn.ReLU(),
        ft.SubMConv3d(8, 8, 3, indice_key="fine"),
        ft.SparseConv3d(8, 16, 3, 2, 1, indice_key="down"),
        ft.SubMConv3d(16, 16, 1),
        ft.SparseInverseConv3d(16, 8, 3, indice_key="down"),
        ft.SubMConv3d(8, 5, 3, indice_key="fine", bias=False),
        nn.BatchNorm1d(5, eps=0.1),
    )
    for norm in unet[1], unet[-1]:
        for numbers in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            nn.init.uniform_(numbers, 0.5, 2)
    others = ft.SparseSequential(
        ft.SparseMaxPool3d(2),
        nn.BatchNorm1d(5),
        ft.SparseConvTranspose3d(5, 3, (1, 2, 3), 2),
        ft.SparseAvgPool3d(3, 2),
    )

    def run(features, indices):
        x = unet(ft.SparseConvTensor(features, indices, (6, 9, 11), 2))
        y = others(x)
        dense = {"first": y.dense(), "last": y.dense(channels_first=False)}
        return {"features": x.features, "sites": y.indices} | dense

    path = tmp_path / "sparse.onnx"
    nodes = check_export(Function(run, unet, others), make, path)
    assert (nodes["SparseRulebook"], nodes["SparseConv"]) == (5, 6)
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node].count("BatchNormalization") == 1
    weights = {node.input[4] for node in graph.node if node.op_type == "SparseConv"}
    assert weights <= {constant.name for constant in graph.initializer}


def test_a_convolution_takes_in_the_steps_after_it(tmp_path):
    def make(count):
        x = Inputs().sites(4)
        return {"features": x.values[: 6 * count], "indices": x.coords[: 6 * count]}

    torch.manual_seed(0)
    convs = [ft.SubMConv3d(4, 4, 3, bias=i % 2 == 0, indice_key="same") for i in range(6)]
    norm = nn.BatchNorm1d(4)
    nn.init.uniform_(norm.running_mean, -1, 1)

    def run(features, indices):
        x = ft.SparseConvTensor(features, indices, (6, 9, 11), 2)
        x = ft.sparse_conv_bn_relu(x, convs[0], norm, residual=x)
        seen = convs[1](x).features
        return {
            "shortcut": (norm(convs[2](x).features) + convs[3](x).features).relu(),
            "used twice": seen.relu() - seen,
            "broadcast": convs[4](x).features + features.sum(0, keepdim=True),
            "other order": norm(convs[5](x).features.relu()),
        }

    path = tmp_path / "blocks.onnx"
    check_export(Function(run, norm, *convs), make, path)
    onnx.checker.check_model(path)
    types = collections.Counter(node.op_type for node in onnx.load(path).graph.node)
    assert [types[name] for name in ("BatchNormalization", "Add", "Relu")] == [1, 1, 1]


def test_tables_and_global_poolings_with_any_batch_size(tmp_path):
    def make(count):
        x = Inputs().sites(4)
        sites = {"features": x.values[: 6 * count], "indices": x.coords[: 6 * count]}
        return sites | {"samples": np.zeros(count + 2, "f")}

    def run(features, indices, samples):
        x = ft.SparseConvTensor(features, indices, (6, 9, 11), samples.shape[0])
        y = ft.JoinTable()([x, ft.AddTable()([x, x])])
        return {"max": ft.SparseGlobalMaxPool()(y), "mean": ft.SparseGlobalAvgPool()(y)}

    assert check_export(Function(run), make, tmp_path / "pooled.onnx") == {"PointsScatter": 2}


def test_a_sum_of_other_sites_is_refused(tmp_path):
    def run(features, indices):
        x = ft.SparseConvTensor(features, indices, (2, 2), 1)
        return ft.sparse_add(x, x).features

    inputs = {"features": torch.ones(1, 2), "indices": torch.zeros(1, 3, dtype=torch.int32)}
    with pytest.raises(torch.onnx.OnnxExporterError, match="sparse_add cannot be exported"):
        foveal.onnx.export(Function(run).eval(), (), tmp_path / "x.onnx", kwargs={"inputs": inputs})


def test_a_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    def save_half(program, path, **options):
        path.write_bytes(b"half")
        raise OSError("the disk is full")

    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    arguments = nn.Linear(40, 40).eval(), (torch.ones(40),), path
    with monkeypatch.context() as patch:
        patch.setattr(torch.onnx.ONNXProgram, "save", save_half)
        with pytest.raises(OSError, match="disk is full"):
            foveal.onnx.export(*arguments)
    with pytest.raises(ValueError, match="dynamo must be True"):
        foveal.onnx.export(*arguments, dynamo=False)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_an_export_keeps_the_old_models_external_data(tmp_path, monkeypatch):
    path, replace = tmp_path / "model.onnx", Path.replace

    def export(weight):
        layer = nn.Linear(40, 40, bias=False).eval()
        nn.init.constant_(layer.weight, weight)
        foveal.onnx.export(layer, (torch.ones(40),), path, external_data=True)

    def state():
        (sums,) = session_of(str(path)).run(None, {"input": np.ones(40, "f")})
        return set(sums.tolist()), {file.name for file in tmp_path.iterdir()} - {path.name}

    def fail_for_the_model(file, target):
        if target == path:
            raise OSError("the disk is gone")
        return replace(file, target)

    export(1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_for_the_model)
        with pytest.raises(OSError, match="disk is gone"):
            export(2)
    assert state() == ({40}, {"model.onnx.data"})
    export(3)
    assert state() == ({120}, {"model.onnx.data", "model.onnx.2.data"})


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """The example's, made small, and a session of its file."""
    example = runpy.run_path(ROOT / "examples/lidar/export_detector.py")
    module = example["untrained"](torch.from_numpy(sweep(SWEEPS[2])), width=4, voxel_side=0.2)
    path = tmp_path_factory.mktemp("detector") / "second.onnx"
    example["export"](module, path)
    assert list(path.parent.iterdir()) == [path]
    assert nodes_in(path) == {
        "SparseVoxelize": 1,
        "SparseRulebook": 8,
        "SparseConv": 12,
        "SparseToDense": 1,
        "Boxes3dNms": 1,
    }
    return module, session_of(str(path), threads=2)


def sweep(name):
    points = fv.io.read_points(real_data(f"lidar/{name}"))
    points = np.pad(points, [(0, 0), (0, 1)])[:, :4].astype(np.float32, order="C")
    points[:, 3] /= max(points[:, 3].max(), 1)  # KITTI's intensities are at most 1.
    return points


@pytest.mark.parametrize("name", SWEEPS)
def test_the_detector_finds_what_torch_does(detector, name):
    module, session = detector
    with torch.no_grad():
        expected = np.column_stack(module(torch.from_numpy(sweep(name))))
    got = np.column_stack(session.run(None, {"points": sweep(name)}))
    assert len(expected) > 10
    # Rounding may swap boxes of nearly equal scores.
    nearest = abs(got[:, None] - expected).max(2).argmin(1)
    assert sorted(nearest) == list(range(len(expected)))
    np.testing.assert_allclose(got, expected[nearest], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("points", [np.zeros((0, 4), "f"), np.full((9, 4), np.nan, "f")])
def test_the_detector_finds_nothing_in_an_empty_sweep(detector, points):
    module, session = detector
    shapes = [output.shape for output in session.run(None, {"points": points})]
    assert shapes == [each.shape for each in module(torch.from_numpy(points))]
    assert shapes == [(0, 7), (0,), (0,)]


def test_many_runs_of_the_detector_at_once(detector):
    def run(points):
        return [output.tobytes() for output in detector[1].run(None, {"points": points})]

    sweeps = [*map(sweep, SWEEPS), np.zeros((0, 4), "f")]
    alone = [*map(run, sweeps)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, sweeps * 6)) == alone * 6

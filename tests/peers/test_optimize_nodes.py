"""The nodes with ONNX's semantics, against the standard's cases and onnxruntime's kernels."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import foveal.onnx
from onnx_operator import model_session, operator_model
from real_data import real_data
from rewritten import IS_THOROUGH, assert_same, foveal_nodes, optimized, run

SEEDS = range(1500 if IS_THOROUGH else 150)
onnxruntime.set_default_logger_severity(3)  # Its RoiAlign warns of "max".


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def both(operator, inputs, opset, **attributes):
    """foveal's result, and onnxruntime's."""
    model = operator_model(operator, inputs, opset, **attributes)
    result = foveal.onnx.optimize(model)
    assert foveal_nodes(result) == {f"Onnx{operator}": 1}
    return run(result, inputs), run(model, inputs)


def test_the_conformance_cases():
    folder = real_data("onnx-conformance")
    index = json.loads((folder / "index.json").read_text())
    cases = {name: case for name, case in index.items() if case["op"] != "Col2Im"}
    assert len(cases) == 13
    for name, case in cases.items():
        arrays = np.load(folder / name)
        inputs = {key: arrays[f"in_{key}"] for key in case["inputs"]}
        model = operator_model(case["op"], inputs, case["opset"], **case["attributes"])
        result = optimized(model, **{f"Onnx{case['op']}": 1})
        assert_same(run(result, inputs), [arrays[f"out_{key}"] for key in case["outputs"]], 1e-4)


def some_of(rng, **attributes):
    """The others take their defaults."""
    return {name: value for name, value in attributes.items() if rng.random() < 0.8}


def test_roi_align_on_random_boxes():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        opset, count = int(rng.choice([10, 13, 16, 21])), rng.integers(0, 9)
        x = floats(rng, *rng.integers(1, [4, 20, 14, 14])) - rng.choice([0, 5])
        attributes = some_of(
            rng,
            mode=str(rng.choice(["avg", "max"])),
            output_height=int(rng.integers(1, 5)),
            output_width=int(rng.integers(1, 5)),
            sampling_ratio=int(rng.integers(0, 4)),
            spatial_scale=float(rng.choice([1, 0.5, 0.3])),
        )
        if opset >= 16:
            mode = str(rng.choice(["half_pixel", "output_half_pixel"]))
            attributes |= some_of(rng, coordinate_transformation_mode=mode)
        rois = rng.uniform(-6, 20, (count, 2, 2))
        rois = rois.round() if seed % 2 else rois  # Empty boxes, and samples on the edge.
        if not attributes.get("sampling_ratio"):  # onnxruntime fails if just one axis is inverted.
            rois.sort(axis=1)
            rois[::3] = rois[::3, ::-1]
        inputs = {"x": x.astype(np.float32), "rois": np.float32(rois.reshape(-1, 4))}
        inputs["images"] = rng.integers(0, len(x), count)
        assert_same(*both("RoiAlign", inputs, opset, **attributes))


def nms_inputs(rng):
    images, classes, count = (
        rng.integers(1, 3),
        rng.integers(1, 5),
        rng.choice([0, 1, 9, 60, 400, 1500]),
    )
    # Whole numbers give ties, empty boxes, and IoUs that equal the threshold.
    is_whole = rng.random() < 0.6
    boxes = rng.uniform(-2, rng.choice([4, 12]), (images, count, 4))
    boxes = boxes.round() if is_whole else boxes
    odd = rng.random(boxes.shape) < rng.choice([0, 0.05])
    boxes[odd] = rng.choice([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-30], odd.sum())
    scores = floats(rng, images, classes, count)
    if is_whole:
        scores = rng.choice([-np.inf, -1, -0.0, 0.0, 0.5, 1, np.inf], scores.shape)
    if rng.random() < 0.2:
        scores.sort()
    settings = some_of(
        rng,
        cap=np.array(rng.choice([-1, 0, 1, 3, 20, 200, 2**63 - 1, 2**63 - 1])),
        iou=np.float32([rng.choice([0, 0.1, 0.25, 1 / 3, 0.5, 0.7, 1])]),
        threshold=np.float32([rng.choice([-np.inf, -1, 0, 0.5, 2, np.nan])]),
    )
    if "threshold" in settings:
        scores[rng.random(scores.shape) < 0.05] = np.nan
    inputs = {"boxes": np.float32(boxes), "scores": np.float32(scores)}
    return inputs | {name: settings.get(name) for name in ("cap", "iou", "threshold")}


def test_nms_on_random_boxes():
    kept = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        attributes = some_of(rng, center_point_box=seed % 2)
        ours, theirs = both("NonMaxSuppression", nms_inputs(rng), 10 + seed % 3, **attributes)
        assert_same(ours, theirs)
        kept += len(ours[0])
    assert kept > 10 * len(SEEDS)


@pytest.mark.parametrize("cap", [5, 200])
@pytest.mark.parametrize("extent", [3, 300])
def test_nms_of_far_more_boxes_than_its_cap(cap, extent):
    """The best alone fill the cap if they are spread out, and otherwise do not."""
    rng = np.random.default_rng(0)
    scores = np.float32(rng.integers(0, 500, (1, 2, 12000)))
    corners = rng.uniform(0, 1, (1, 12000, 2)) * np.where(scores[:, 0, :, None] > 400, extent, 300)
    inputs = {"boxes": np.float32(np.concatenate([corners, corners + 20], 2)), "scores": scores}
    inputs |= {"cap": np.array([cap]), "iou": np.float32([0.5])}
    ours, theirs = both("NonMaxSuppression", inputs, 11)
    assert len(theirs[0]) == 2 * cap
    assert_same(ours, theirs)


def test_nms_takes_constant_settings_and_keeps_a_nan_score_last():
    inputs = {
        "boxes": np.float32([[[0, 0, 1, 1], [2, 2, 3, 3], [0, 0, 1, 1.1], [5, 5, 6, 6]]]),
        "scores": np.float32([[[np.nan, 0.5, -1, 0.75]]]),
    }
    settings = {"cap": np.array([9]), "iou": np.float32([0.95])}
    model = operator_model("NonMaxSuppression", inputs | settings)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in settings.items())
    overridden = run(optimized(model, OnnxNonMaxSuppression=1), inputs | {"cap": np.array([1])})
    assert overridden[0].tolist() == [[0, 0, 3]]
    del model.graph.input[2:]
    (selected,) = run(optimized(model, OnnxNonMaxSuppression=1), inputs)
    assert selected[:, 2].tolist() == [3, 1, 2, 0]


def test_nms_takes_fewer_than_2_to_the_30_boxes():
    def selected(count):
        inputs = NMS | {"boxes": zeros(0, count, 4), "scores": zeros(0, 1, count)}  # No memory.
        model = operator_model("NonMaxSuppression", inputs)
        return run(optimized(model, OnnxNonMaxSuppression=1), inputs)[0]

    assert selected(2**30 - 1).shape == (0, 3)
    with pytest.raises(Exception, match="boxes must be at most 1073741823, got 1073741824"):
        selected(2**30)


def test_deform_conv_on_random_windows():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        kernel = rng.integers(1, 4, 2)
        attributes = some_of(
            rng,
            group=int(rng.integers(1, 4)),
            offset_group=int(rng.integers(1, 4)),
            kernel_shape=kernel.tolist(),
            strides=rng.integers(1, 3, 2).tolist(),
            dilations=rng.integers(1, 3, 2).tolist(),
            pads=rng.integers(0, 3, 4).tolist(),
        )
        images, size, groups = (
            rng.integers(1, 3),
            rng.integers(5, 11, 2),
            attributes.get("group", 1),
        )
        padded = size + np.reshape(attributes.get("pads", [0] * 4), (2, 2)).sum(0)
        window = (kernel - 1) * attributes.get("dilations", 1) + 1
        out = (padded - window) // attributes.get("strides", 1) + 1
        taps, outputs = (
            attributes.get("offset_group", 1) * kernel.prod(),
            groups * rng.integers(1, 6),
        )
        offset = 3 * floats(rng, images, 2 * taps, *out)
        offset.flat[::17] = rng.choice([-1, 0, 1e30, np.inf, np.nan])
        inputs = {
            "x": floats(rng, images, 6, *size),
            "weight": floats(rng, outputs, 6 // groups, *kernel),
            "offset": offset.round() if seed % 3 == 0 else offset,
            "bias": floats(rng, outputs) if seed & 1 else None,
            "mask": floats(rng, images, taps, *out) if seed & 2 else None,
        }
        assert_same(*both("DeformConv", inputs, int(rng.choice([19, 22])), **attributes))


def zeros(*shape):
    return np.zeros(shape, np.float32)


ROI = {"x": zeros(2, 3, 4, 4), "rois": zeros(5, 4), "images": np.zeros(5, np.int64)}
NMS = {"boxes": zeros(1, 6, 4), "scores": zeros(1, 2, 6), "cap": np.array([3]), "iou": zeros(1)}
CONV = {"x": zeros(1, 2, 5, 4), "weight": zeros(3, 2, 2, 2), "offset": zeros(1, 8, 4, 3)}


def of_type(inputs, dtype):
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in inputs.items()}


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("RoiAlign", of_type(ROI, np.float16), {}),
        ("RoiAlign", of_type(ROI, np.float64), {}),
        ("RoiAlign", ROI, {"spatial_scale": 0.0}),
        ("RoiAlign", ROI, {"spatial_scale": -1.0}),
        ("RoiAlign", ROI, {"sampling_ratio": 1025}),
        ("RoiAlign", ROI, {"sampling_ratio": "two"}),
        ("RoiAlign", ROI, {"mode": "MAX"}),
        ("RoiAlign", ROI, {"coordinate_transformation_mode": "asymmetric"}),
        ("RoiAlign", ROI, {"aligned": 1}),
        ("RoiAlign", ROI, {"domain": "mmcv"}),
        ("RoiAlign", ROI, {"opset": 1000}),
        ("DeformConv", of_type(CONV, np.float64), {}),
        ("DeformConv", {name: x[..., None] for name, x in CONV.items()}, {}),
        ("DeformConv", CONV, {"opset": 18}),
    ],
)
def test_what_a_node_lacks_is_left_alone(operator, inputs, attributes):
    model = operator_model(operator, inputs, **{"opset": 19} | attributes)
    model.opset_import.append(helper.make_opsetid("mmcv", 1))
    optimized(model)


def test_roi_align_is_replaced_where_onnxruntime_lacks_it():
    model = operator_model("RoiAlign", ROI, 22)
    assert_same(run(optimized(model, OnnxRoiAlign=1), ROI), [zeros(5, 3, 1, 1)])


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        (
            "RoiAlign",
            ROI | {"images": np.full(5, 2)},
            {},
            "batch_indices must be from 0 to below 2",
        ),
        ("RoiAlign", ROI | {"images": np.full(5, -1)}, {}, "batch_indices must be"),
        ("RoiAlign", ROI | {"rois": zeros(4, 4)}, {}, r"rois must have shape \[5, 4\]"),
        ("RoiAlign", ROI | {"rois": zeros(5, 4) + np.nan}, {}, "must be finite"),
        ("RoiAlign", ROI | {"x": zeros(3, 4, 4)}, {}, "X must be float32 of rank 4"),
        ("RoiAlign", ROI, {"output_width": 0}, "output_width must be positive"),
        ("NonMaxSuppression", NMS | {"iou": zeros(1) + 2}, {}, "iou_threshold must be from 0 to 1"),
        ("NonMaxSuppression", NMS | {"cap": zeros(1)}, {}, "per_class must be int64"),
        ("NonMaxSuppression", NMS | {"boxes": zeros(1, 5, 4)}, {}, r"shape \[1, 6, 4\]"),
        ("NonMaxSuppression", NMS, {"center_point_box": 2}, "must be 0 or 1"),
        ("DeformConv", CONV, {"group": 2}, "W must fit"),
        ("DeformConv", CONV, {"group": 0}, "must be positive"),
        ("DeformConv", CONV, {"kernel_shape": [3, 3]}, "W must fit"),
        ("DeformConv", CONV, {"offset_group": 2}, "offset must have offset_group"),
        ("DeformConv", CONV, {"strides": [2, 2]}, "offset must have shape"),
    ],
)
def test_bad_input_fails_the_run(operator, inputs, attributes, message):
    model = foveal.onnx.optimize(operator_model(operator, inputs, 19, **attributes))
    with pytest.raises(Exception, match=message):
        run(model, inputs)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "shape"),
    [
        ("RoiAlign", ROI, {"output_height": 7}, [5, 3, 7, 1]),
        ("NonMaxSuppression", NMS, {}, [3]),
        ("DeformConv", CONV, {}, [1, 3, 4, 3]),
    ],
)
def test_a_node_that_is_written_by_hand_infers_its_shape(operator, inputs, attributes, shape):
    model = operator_model(f"Onnx{operator}", inputs, domain="ai.foveal", **attributes)
    model.opset_import.append(helper.make_opsetid("ai.foveal", 1))
    assert model_session(model).get_outputs()[0].shape[-len(shape) :] == shape

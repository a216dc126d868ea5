import json

import numpy as np

import foveal as fv
from real_data import real_data


def cases_of(operator):
    folder = real_data("onnx-conformance")
    index = json.loads((folder / "index.json").read_text())
    return {name: np.load(folder / name) for name, case in index.items() if case["op"] == operator}


def test_roi_align(backend):
    cases = cases_of("RoiAlign").values()
    assert len(cases) == 3
    for case in cases:
        pooled = fv.roi_align(
            case["in_X"],
            np.column_stack([case["in_batch_indices"], case["in_rois"]]),
            (case["attr_output_height"], case["attr_output_width"]),
            spatial_scale=case["attr_spatial_scale"],
            sampling_ratio=case["attr_sampling_ratio"],
            aligned=case["attr_coordinate_transformation_mode"] == b"half_pixel",
            mode="max_corner" if case.get("attr_mode") == b"max" else "avg",
            backend=backend,
        )
        np.testing.assert_allclose(pooled, case["out_Y"], atol=1e-4)


def test_non_max_suppression(backend):
    cases = cases_of("NonMaxSuppression")
    assert len(cases) == 10
    for name, case in cases.items():
        boxes, centred = case["in_boxes"], bool(case.get("attr_center_point_box", 0))
        if not centred:  # ONNX takes the corners in either order.
            boxes = np.sort(boxes.reshape(len(boxes), -1, 2, 2), axis=2).reshape(boxes.shape)
        selected = [
            [image, label, index]
            for image, label in np.ndindex(case["in_scores"].shape[:2])
            for index in fv.nms(
                boxes[image],
                case["in_scores"][image, label],
                case["in_iou_threshold"].item(),
                score_threshold=case["in_score_threshold"].item(),
                max_detections=case["in_max_output_boxes_per_class"].item(),
                box_format="cxcywh" if centred else "xyxy",
                backend=backend,
            )
        ]
        assert selected == case["out_selected_indices"].tolist(), name


def test_col2im_is_the_backward_of_im2sequence(backend):
    cases = [case for case in cases_of("Col2Im").values() if len(case["in_image_shape"]) == 2]
    assert len(cases) == 4
    for case in cases:
        image = fv.im2sequence_backward(
            case["in_input"][0].T,
            case["out_output"].shape,
            case["in_block_shape"],
            stride=case.get("attr_strides", 1),
            padding=case.get("attr_pads", 0),
            dilation=case.get("attr_dilations", 1),
            backend=backend,
        )
        assert image.tolist() == case["out_output"].tolist()

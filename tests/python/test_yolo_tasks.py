"""Masks, keypoints and rotated boxes, against formulas in NumPy."""

import pickle

import numpy as np
import pytest

import foveal as fv
from cases.call import fetched
from foveal.yolo import preset

SIZE, ROWS, CLASSES = (64, 96), 126, 3
PHOTOS = [np.zeros((301, 1000), np.uint8), np.zeros((77, 50), np.uint8)]
LETTERBOXES = fv.yolo.preprocess(PHOTOS, preset("yolov8", size=SIZE))[1]
#: Dense rows, and those of an end-to-end head, under each name that reads them.
LAYOUTS = [("yolov8", False), ("yolo26", False), ("yolo26", True), ("end_to_end", True)]


def uniform(low, high, *shape):
    """Values that float16 holds."""
    values = np.random.default_rng(shape).uniform(low, high, (2, ROWS, *shape))
    return np.float64(np.float16(values))


# Sixteenths of the input, so that float16 also holds them as corners, and normalised.
BOXES = np.round(uniform([1, 1, 2, 2], [15, 15, 6, 6], 4)) / 16 * [96, 64, 96, 64]
SCORES = np.float64(np.float16(uniform(0, 1, CLASSES) ** 8))


def export(extras, name="yolov8", end_to_end=False, boxes=BOXES, is_rotated=False):
    if end_to_end:
        stored = boxes if is_rotated else corners(boxes)
        return np.dstack([stored, SCORES.max(2), SCORES.argmax(2), extras])
    if name == "yolov5":  # Its other two anchors find nothing.
        rows = np.dstack([boxes, np.ones((2, ROWS)), SCORES, extras])
        return np.pad(rows, [(0, 0), (0, 2 * ROWS), (0, 0)])
    return np.dstack([boxes, SCORES, extras]).swapaxes(1, 2).copy()


def corners(boxes):
    return np.dstack([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2])


def kept_rows(image, boxes=None):
    nms, boxes = (fv.nms, corners(BOXES)) if boxes is None else (fv.rotated.nms, boxes)
    scores = SCORES[image]
    rows = nms(
        np.float32(boxes[image]), scores.max(1), 0.3, classes=scores.argmax(1), score_threshold=0.25
    )
    assert 10 < len(rows) < (scores.max(1) > 0.25).sum()
    return rows


def in_photo(points, letterbox):
    return (points - [letterbox.left, letterbox.top]) / [letterbox.scale_x, letterbox.scale_y]


@pytest.mark.parametrize(("dtype", "normalized"), [("f4", False), ("f2", False), ("f8", True)])
@pytest.mark.parametrize("fields", [2, 3])
@pytest.mark.parametrize(("name", "end_to_end"), LAYOUTS)
def test_keypoints_are_mapped_and_not_clipped(name, end_to_end, fields, dtype, normalized, device):
    points = uniform([-9, -9, 0], [105, 73, 1], 5, 3)[..., :fields]
    unit = np.array([96, 64, 1] if normalized else [1, 1, 1])
    stored = (points / unit[:fields]).reshape(2, ROWS, -1)
    rows = export(stored, name, end_to_end, BOXES / unit[[0, 1, 0, 1]]).astype(dtype)
    given = preset(name, size=SIZE, num_classes=CLASSES, task="pose", keypoints=(5, fields))
    given.normalized = normalized
    for letterboxes in (LETTERBOXES, None):
        results = fv.yolo.postprocess(fv.to(rows, device), given, letterboxes, iou_threshold=0.3)
        for image, found in enumerate(results):
            expected = points[image, kept_rows(image)]
            if letterboxes:
                expected[..., :2] = in_photo(expected[..., :2], letterboxes[image])
            assert expected.min() < 0
            keypoints = fv.to(found.keypoints, "cpu")
            assert (keypoints.shape, keypoints.dtype) == (np.shape(expected), np.float32)
            np.testing.assert_allclose(keypoints, np.float32(expected), 1e-6, 1e-4)
            assert found.masks is found.rotated_boxes is None


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "end_to_end"), [*LAYOUTS, ("yolov5", False)])
def test_each_mask_has_its_own_row_and_image(name, end_to_end, order, dtype, backend):
    # The prototypes are 1 and each pixel's x, or y in the second image. So a mask is a half-plane.
    y, x = (np.indices((16, 24)) + 0.5) * 4
    prototypes = np.array([[x * 0 + 1, x], [y * 0 + 1, y]])
    edges = np.array([BOXES[0, :, 0], BOXES[1, :, 1]]) + 0.25
    rows = export(np.dstack([-edges, np.ones_like(edges)]), name, end_to_end)
    given = preset(name, size=SIZE, num_classes=CLASSES, task="segment", num_masks=2)
    outputs = [rows.astype(dtype), prototypes.astype(dtype)][::order]
    whole = fv.yolo.Letterbox(SIZE, SIZE, SIZE, 1, 1, 0, 0)
    for letterboxes in (LETTERBOXES, None):
        results = fv.yolo.postprocess(
            outputs, given, letterboxes, iou_threshold=0.3, backend=backend
        )
        for image, found in enumerate(results):
            np.testing.assert_array_equal(found.rows, kept_rows(image))
            letterbox = letterboxes[image] if letterboxes else whole
            y, x = np.ogrid[: letterbox.image_size[0], : letterbox.image_size[1]]
            edge = in_photo(edges[image, found.rows, None], letterbox)[:, image, None, None]
            x1, y1, x2, y2 = found.boxes.T[..., None, None]
            expected = (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2) & ((x, y)[image] + 0.5 > edge)
            assert expected.any()
            np.testing.assert_array_equal(found.masks.dense(), expected)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("name", "end_to_end"), LAYOUTS)
def test_rotated_boxes_go_through_rotated_nms(name, end_to_end, dtype, device):
    angles = uniform(-0.7, 2.3, 1)
    boxes = np.float32(np.dstack([BOXES, angles]))
    rows = fv.to(export(angles, name, end_to_end, is_rotated=True).astype(dtype), device)
    given = preset(name, size=SIZE, num_classes=CLASSES, task="obb")
    for image, found in enumerate(fv.yolo.postprocess(rows, given, iou_threshold=0.3)):
        bounds, _, _, kept, rotated = fetched(found)
        np.testing.assert_array_equal(kept, kept_rows(image, boxes))
        assert kept.tolist() != kept_rows(image).tolist()
        np.testing.assert_array_equal(rotated, boxes[image, kept], strict=True)
        points = fv.rotated.corners(rotated)
        np.testing.assert_allclose(bounds, np.hstack([points.min(1), points.max(1)]), atol=1e-4)


def decode_rotated(boxes, photo_size, device="cpu", **fields):
    given = preset("end_to_end", task="obb", **fields)
    _, (letterbox,) = fv.yolo.preprocess(np.broadcast_to(np.uint8(0), photo_size), given)
    rows = np.float32([[[*box[:4], 0.9, 0, box[4]] for box in boxes]])
    bounds, *_, rotated = fetched(fv.yolo.postprocess(fv.to(rows, device), given, letterbox)[0])
    return bounds, rotated, letterbox


def test_equal_scales_keep_the_angle_and_only_the_bounds_are_clipped(device):
    bounds, rotated, _ = decode_rotated(
        [[10, 90, 100, 8, 0], [50, 99, 8, 9, 2.5]], (960, 1280), device
    )
    assert rotated.tolist() == [[20, 20, 200, 16, 0], [100, 38, 16, 18, 2.5]]
    assert bounds[0].tolist() == [0, 12, 120, 28]
    _, rotated, _ = decode_rotated(
        [[0.5, 0.25, 0.25, 0.5, 1]], SIZE, device, size=SIZE, normalized=True
    )
    assert rotated.tolist() == [[48, 16, 24, 32, 1]]


@pytest.mark.parametrize(
    ("photo", "resize"),
    [
        ((1000, 3000), "center"),
        ((480, 640), "stretch"),
        ((9000, 30), "stretch"),
        ((30, 9000), "stretch"),
    ],
)
def test_unequal_scales_keep_the_centre_the_area_and_the_long_sides(photo, resize, device):
    boxes = np.float32(
        np.random.default_rng(0).uniform([0, 0, 2, 2, -4], [640, 640, 99, 99, 4], (200, 5))
    )
    _, rotated, letterbox = decode_rotated(boxes, photo, device, resize=resize)
    # The parallelogram that the box becomes.
    points = in_photo(fv.rotated.corners(np.float64(boxes)), letterbox)
    sides = np.diff(points, axis=1)[:, :2] @ [1, 1j]
    long_side = sides[np.arange(200), abs(sides).argmax(1)]
    area = abs((sides[:, 0].conj() * sides[:, 1]).imag)

    cx, cy, width, height, angle = np.float64(rotated).T
    ours = np.where(width > height, width, 1j * height) * np.exp(1j * angle)
    np.testing.assert_allclose(np.c_[cx, cy], points.mean(1), 1e-6, 1e-3)
    np.testing.assert_allclose(ours**2, long_side**2, 1e-5)  # A side has no sign.
    np.testing.assert_allclose(width * height, area, 1e-5)
    assert abs(angle - boxes[:, 4]).max() < (1e-3 if resize == "center" else np.pi / 2)


@pytest.mark.parametrize("iou_threshold", [0.5, 1])
def test_a_rotated_box_that_is_not_finite_is_dropped(iou_threshold, device):
    rows = [[9, 9, 4, 4, 0.9, 0, np.nan], [9, np.inf, 4, 4, 0.9, 0, 0], [9, 9, 4, 4, 0.5, 0, 0]]
    given = preset("end_to_end", task="obb", iou_threshold=iou_threshold)
    (found,) = fv.yolo.postprocess(fv.to(np.float32([rows]), device), given)
    assert fetched(found)[3].tolist() == [2]


@pytest.mark.parametrize(("rows", "cap"), [(0, 300), (9, 300), (9, 0)])
def test_no_detections_give_empty_parts(rows, cap, backend):
    def found(task, columns, *others):
        outputs = [np.zeros((1, 84 + columns, rows), np.float32), *others]
        given = preset("yolov8", task=task, max_detections=cap)
        return fv.yolo.postprocess(outputs, given, backend=backend)[0]

    assert found("pose", 51).keypoints.shape == (0, 17, 3)
    assert found("obb", 1).rotated_boxes.shape == (0, 5)
    assert found("segment", 32, np.zeros((1, 32, 160, 160))).masks.dense().shape == (0, 640, 640)
    plain = found("detect", 0)
    assert plain.masks is plain.keypoints is plain.rotated_boxes is None


def test_more_detections_than_the_first_capacity_keep_their_keypoints():
    x = np.arange(5000, dtype=np.float32) * 2 + 20
    rows = np.float32([[x, x, x * 0 + 1, x * 0 + 1, x * 0 + 0.5, x, -x]])
    given = preset("yolov8", num_classes=1, task="pose", keypoints=(1, 2), max_detections=10**6)
    (found,) = fv.yolo.postprocess(rows, given)
    np.testing.assert_array_equal(found.keypoints[:, 0], np.c_[x, -x])


SEGMENT = preset("end_to_end", size=32, task="segment", num_masks=1)
ONE_MASK = [np.float32([[[2, 4, 5, 6, 0.9, 0, 1]]]), np.ones((1, 1, 8, 8), np.float32)]


def test_results_are_pickled_whole():
    (found,) = pickle.loads(pickle.dumps(fv.yolo.postprocess(ONE_MASK, SEGMENT)))
    assert found.masks.dense().sum() == 6


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((1, 32, 80, 80), 'would fit preset("yolov8", size=320, num_classes=80, task="segment")'),
        ((1, 160, 160, 32), "the prototypes' channels first"),
        ((2, 32, 160, 160), "No built-in preset"),
    ],
)
def test_prototypes_that_contradict_the_preset_are_refused_with_both_shapes(shape, advice):
    with pytest.raises(ValueError, match="outputs must have shape") as caught:
        fv.yolo.postprocess(
            [np.zeros((1, 116, 2100)), np.zeros(shape)], preset("yolov8", task="segment")
        )
    for part in ("[1, 116, 8400], [1, 32, 160, 160]", f"got [1, 116, 2100], {list(shape)}", advice):
        assert part in str(caught.value)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "classes"), [("yolov8", 80), ("yolov5", 80), ("yolov5", 79)])
def test_transposed_rows_of_masks_are_not_taken_for_yolov5s(name, classes, order):
    outputs = [np.zeros((1, 8400, 116)), np.zeros((1, 32, 160, 160))][::order]
    assert fv.yolo.fitting_presets(outputs) == []
    other = "" if name == "yolov8" else r'preset\("yolov8", size=640, num_classes=80, .*\) '
    with pytest.raises(ValueError, match=f"would fit {other}with the rows' last two axes swapped"):
        fv.yolo.postprocess(outputs, preset(name, num_classes=classes, task="segment"))


def test_a_preset_without_strides_takes_prototypes_of_any_size():
    (found,) = fv.yolo.postprocess(
        [ONE_MASK[0], np.ones((1, 1, 3, 5))], SEGMENT.replace(strides=())
    )
    assert found.masks.dense().sum() == 6


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_padded_results_refuse_a_task_rather_than_drop_it(task):
    outputs = ONE_MASK if task == "segment" else ONE_MASK[0]
    with pytest.raises(ValueError, match=f"only boxes, got '{task}'. Use postprocess"):
        fv.yolo.postprocess_padded(outputs, SEGMENT.replace(task=task))


def test_masks_are_refused_on_a_gpu(gpu):
    with pytest.raises(NotImplementedError, match="masks are computed only on the host"):
        fv.yolo.postprocess([fv.to(output, gpu) for output in ONE_MASK], SEGMENT)

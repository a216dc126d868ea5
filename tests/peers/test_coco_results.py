"""pycocotools evaluates the results of `foveal detect`, with the AP that the truth is built for."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect_command import constant_model, detect, in_empty_folder, results  # noqa: F401

#: Two of four objects are found before any mistake: precision is 1 at 51 of the 101 recalls.
HALF = 51 / 101


@pytest.fixture(autouse=True)
def photos(in_empty_folder):  # noqa: F811
    """Both are 128 x 64 when upright. A point (x, y) of the input is their (2x, 2y - 32)."""
    Image.new("RGB", (128, 64)).save("7.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (64, 128)).save("9.jpg", exif=exif)


def statistics(kind, objects, category, found="detections/detections.json"):
    """COCOeval's, if each photo has these objects."""
    truth = COCO()
    placed = [each | {"image_id": image} for image in (7, 9) for each in objects]
    common = {"category_id": category, "iscrowd": 0, "area": 2000, "num_keypoints": 17}
    truth.dataset = {
        "images": [{"id": image, "width": 128, "height": 64} for image in (7, 9)],
        "categories": [{"id": category}],
        "annotations": [common | each | {"id": i} for i, each in enumerate(placed, 1)],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(found), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def rectangle(x1, y1, x2, y2):
    pixels = np.zeros((64, 128), np.uint8, order="F")
    pixels[y1:y2, x1:x2] = 1
    return coco_mask.encode(pixels)


def test_masks():
    """Each mask is the part of its box in the photo's top 24 rows."""
    prototypes = np.ones((1, 1, 16, 16), np.float32)
    prototypes[:, :, 7:] = -1
    rows = np.float32([[[4, 20, 28, 44, 0.9, 0, 1], [36, 20, 60, 44, 0.8, 0, 1]]])
    model = constant_model([rows, prototypes], end2end="True", names="['cat']")
    assert detect("7.jpg", "9.jpg", "--model", model) == 0

    left = {"bbox": [8, 8, 48, 48], "segmentation": rectangle(8, 8, 56, 24), "area": 768}
    right = {"bbox": [72, 8, 48, 48], "segmentation": rectangle(72, 40, 120, 56), "area": 768}
    assert [each["segmentation"]["counts"].encode() for each in results()[::2]] == [
        left["segmentation"]["counts"]
    ] * 2
    assert statistics("bbox", [left, right], 0)[0] == pytest.approx(1)
    assert statistics("segm", [left, right], 0)[0] == pytest.approx(HALF)

    # The best two are false. Their masks are small, but their boxes are not.
    right["segmentation"] = rectangle(72, 8, 120, 24)
    no_boxes = [{key: each[key] for key in each.keys() - {"bbox"}} for each in results()]
    overall_and_small = [0, 3]
    assert statistics("segm", [right], 0)[overall_and_small] == pytest.approx([0.5, 1])
    assert statistics("segm", [right], 0, no_boxes)[overall_and_small] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("fields", [2, 3])
def test_keypoints(fields):
    points = np.random.default_rng(0).uniform((4, 20, 0), (28, 44, 1), (17, 3))
    people = [points, points + np.array([32, 0, 0])]
    rows = np.zeros((1, 84, 5 + 17 * fields), np.float32)
    rows[0, :2, :5] = [[16, 32, 24, 24, 0.9], [48, 32, 24, 24, 0.8]]
    rows[0, :2, 5:] = [each[:, :fields].ravel() for each in people]
    model = constant_model([rows.transpose(0, 2, 1)], kpt_shape=f"[17, {fields}]")
    assert detect("7.jpg", "9.jpg", "--model", model) == 0

    left, right = (
        {"bbox": [x, 8, 48, 48], "keypoints": (each * (2, 2, 0) + (0, -32, 2)).ravel().tolist()}
        for x, each in zip((8, 72), people, strict=True)
    )
    assert statistics("keypoints", [left, right], 1)[0] == pytest.approx(1)
    right["keypoints"] = [0, 64, 2] * 17
    assert statistics("keypoints", [left, right], 1)[0] == pytest.approx(HALF)
    assert statistics("bbox", [left, right], 1)[0] == pytest.approx(1)


def test_rotated_boxes():
    angle = np.arctan2(3, 4)
    rows = np.float32([[[16, 32, 20, 5, 0.9, 0, angle], [48, 32, 20, 5, 0.8, 0, angle]]])
    model = constant_model([rows], end2end="True", task="obb", names="['ship']")
    assert detect("7.jpg", "9.jpg", "--model", model) == 0

    assert results()[0]["rotated_box"] == pytest.approx([32, 32, 40, 10, angle], abs=1e-5)
    left = {"bbox": [13, 16, 38, 32], "segmentation": [[19, 16, 51, 40, 45, 48, 13, 24]]}
    # Turned the other way, it has the same upright bounds.
    right = {"bbox": [77, 16, 38, 32], "segmentation": [[83, 48, 115, 24, 109, 16, 77, 40]]}
    assert statistics("bbox", [left, right], 0)[0] == pytest.approx(1)
    assert statistics("segm", [left, right], 0)[0] == pytest.approx(HALF)

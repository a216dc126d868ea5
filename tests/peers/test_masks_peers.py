"""Masks against pycocotools, torch's grid_sample and Ultralytics."""

import pickle

import numpy as np
import pytest
import torch
from pycocotools import mask as coco

import foveal as fv
from contained_ultralytics import contained
from real_data import real_data


def random_boxes(rng, count, size):
    corners = rng.uniform(-0.3, 0.9, (count, 2)) * size[::-1]
    return np.hstack([corners, corners + rng.uniform(0.1, 1.3, (count, 2)) ** 2 * size[::-1]])


@pytest.mark.parametrize("size", [(1, 1), (1, 200), (200, 1), (64, 64), (129, 193), (600, 800)])
def test_rle_is_that_of_pycocotools(backend, size):
    rng = np.random.default_rng(0)
    grids = rng.random((12, 7, 7)) + np.linspace(-0.6, 0.6, 12)[:, None, None]
    boxes = random_boxes(rng, 12, size)
    boxes[1::2] = [-1e3, -1e3, 2e3, 2e3]
    masks = fv.paste_masks(grids, boxes, size)
    ours = masks.rle(backend=backend)
    theirs = coco.encode(np.asfortranarray(masks.dense().transpose(1, 2, 0), np.uint8))
    assert ours == [code | {"counts": code["counts"].decode()} for code in theirs]
    assert coco.area(ours).tolist() == masks.areas.tolist()


@pytest.mark.parametrize("threshold", [0.5, 0.1])
@pytest.mark.parametrize(("dtype", "margin"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
def test_paste_is_grid_sample(backend, dtype, margin, threshold):
    rng, size = np.random.default_rng(0), (150, 230)
    grids = torch.from_numpy(rng.random((20, 1, 28, 28), np.float32)).to(dtype)
    boxes = torch.from_numpy(random_boxes(rng, 20, size))
    centres = torch.from_numpy(np.dstack(np.indices(size)[::-1]) + 0.5)
    low, high = boxes[:, None, None].split(2, -1)
    where = (centres - low) / (high - low) * 2 - 1
    values = torch.nn.functional.grid_sample(grids.double(), where, align_corners=False)[:, 0]
    got = fv.paste_masks(grids, boxes, size, threshold=threshold, backend=backend).dense()
    assert got.any()
    assert ((got == (values >= threshold)) | (abs(values - threshold) < margin)).all()


def test_tensors_give_tensors():
    masks = fv.paste_masks(torch.ones(3, 4, 4), [[1, 1, 5, 5], [0, 0, 0, 0], [0, 0, 2, 2]], (8, 9))
    assert masks.areas.tolist() == [16, 0, 4]
    for given in (masks, masks[masks.areas >= 0], pickle.loads(pickle.dumps(masks))):
        flags = [given[torch.tensor(0)], given.crop(1), given.dense(), given[:0].dense()]
        assert [array.dtype for array in flags] == [torch.bool] * 4
        assert given.windows.dtype == given.areas.dtype == torch.int64
    masks.crop(2)[:] = False
    out = torch.ones(3, 8, 9, dtype=torch.bool)
    assert masks.dense(out=out) is out
    assert (out.sum().item(), out._version) == (16, 1)


@pytest.fixture(scope="module")
def ultralytics_ops():
    with contained():
        from ultralytics.utils import ops
    return ops


@pytest.fixture(scope="module")
def session():
    import onnxruntime

    return onnxruntime.InferenceSession(real_data("models/yolov8n-seg_int8.onnx"))


def assert_same_masks(ours, theirs):
    assert len(ours) >= 2
    ours, theirs = ours.dense(), theirs.numpy() > 0
    for a, b in zip(ours, theirs, strict=True):
        assert np.count_nonzero(a & b) >= 0.999 * np.count_nonzero(a | b) > 0


# The padding is whole, half and quarter cells of the prototypes.
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("crosswalk.jpg", None),
        ("street_crowd.jpg", None),
        ("street_crowd.jpg", (720, 1280)),
        ("street_crowd.jpg", (667, 1000)),
        ("traffic.jpg", (1920, 1440)),
        ("traffic.jpg", (200, 151)),
        ("coffee.png", None),
    ],
)
def test_yolo_masks_are_those_of_ultralytics(ultralytics_ops, session, name, size):
    from PIL import Image

    with Image.open(real_data(f"images/{name}")) as image:
        photo = np.asarray(image.resize(size or image.size))
    preset = fv.yolo.preset("yolov8", size=320)
    batch, letterbox = fv.yolo.preprocess(photo, preset)
    output, prototypes = session.run(None, {"images": batch})

    (found,) = fv.yolo.postprocess(output[:, :84], preset, letterbox)
    arrays = prototypes[0], output[0, 84:].T[found.rows], found.boxes
    theirs = ultralytics_ops.process_mask_native(*map(torch.tensor, arrays), photo.shape[:2])
    assert_same_masks(fv.yolo.assemble_masks(*arrays, letterbox), theirs)

    arrays = *arrays[:2], fv.yolo.postprocess(output[:, :84], preset)[0].boxes
    theirs = ultralytics_ops.process_mask(*map(torch.tensor, arrays), (320, 320), upsample=True)
    assert_same_masks(fv.yolo.assemble_masks(*arrays, input_size=320), theirs)

"""Runs foveal, forward and backward, on a real photo with measured depth.

The scene is the motorcycle of the Middlebury 2014 stereo data set (Scharstein et al.), as
scikit-image ships it. The boxes are model-labelled: they come from a recording of YOLOX-Nano.
No other model runs. The masks and the 3D box come from the depth, and the text is synthetic.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import picture
import solids
import text_lines
from skimage.data import stereo_motorcycle
from stopwatch import step

import foveal as fv

CLASS_NAMES = {0: "person", 1: "bicycle", 3: "motorcycle", 13: "bench", 39: "bottle", 56: "chair"}
CROP, PATCH = 112, 16
VOXEL = 0.02  # metres

# The camera, as scikit-image documents it: pixels, and metres for the baseline.
FOCAL, CENTRE_X, CENTRE_Y, CENTRE_SHIFT, BASELINE = 994.978, 311.193, 254.877, 31.086, 0.193001


def detect(photo: Any) -> fv.yolo.Detections:
    preset = fv.yolo.preset("yolox", size=416)
    output = np.load(Path(__file__).with_name("yolox_nano.npz"))["output"]
    _, letterbox = step(
        "yolo.preprocess", lambda: fv.yolo.preprocess(photo, preset), lambda made: made[0].shape
    )
    return step(
        "yolo.postprocess, with NMS",
        lambda: fv.yolo.postprocess(output, preset, letterbox)[0],
        lambda found: f"{len(found)} of {output.shape[1]} rows",
    )


def cut_out(photo: Any, boxes: Any) -> tuple[Any, Any, Any]:
    """The crops, their sequences of patches, and the gradient of the patches' sum for the photo."""
    image = photo.astype(np.float32)[None].transpose(0, 3, 1, 2)  # Channels-last, without a copy.
    rois = [step("box_clip", lambda: fv.box_clip(boxes, photo.shape[:2]))]
    crops = step("roi_align", lambda: fv.roi_align(image, rois, CROP))
    patches = step("im2sequence", lambda: fv.im2sequence(crops, PATCH, stride=PATCH), repr)
    ones = np.ones_like(patches.values)
    d_crops = step(
        "im2sequence_backward",
        lambda: fv.im2sequence_backward(ones, crops.shape, PATCH, stride=PATCH),
    )
    d_image = step("roi_align_backward", lambda: fv.roi_align_backward(d_crops, rois, image.shape))
    return crops, patches, d_image


def points_of(photo: Any, disparity: Any) -> Any:
    """[P, 6] for the measured pixels: right, down and ahead in metres, then the colour."""
    row, column = np.nonzero(np.isfinite(disparity))
    depth = FOCAL * BASELINE / (disparity[row, column] + CENTRE_SHIFT)
    right, down = (column - CENTRE_X) * depth / FOCAL, (row - CENTRE_Y) * depth / FOCAL
    return np.column_stack([right, down, depth, photo[row, column]]).astype(np.float32)


def pool_voxels(points: Any) -> tuple[fv.sparse.Tensor[Any], fv.sparse.Tensor[Any]]:
    """The voxels, and what is left after a blur and a max pool."""
    sparse = fv.sparse
    bounds = [*points[:, :3].min(axis=0), *(points[:, :3].max(axis=0) + VOXEL)]
    x = step("sparse.voxelize", lambda: sparse.voxelize(points, [VOXEL] * 3, bounds).tensor, repr)

    # A surface fills about half of a 3 x 3 x 3 window.
    blur = np.broadcast_to(np.eye(6, dtype=np.float32) / 14, (3, 3, 3, 6, 6))
    near = step("sparse.rulebook", lambda: sparse.rulebook(x, 3, submanifold=True), repr)
    y = step("sparse.conv", lambda: sparse.conv(x, near, blur), repr)
    halve = step("sparse.rulebook, stride 2", lambda: sparse.rulebook(y, 2, stride=2), repr)
    z = step("sparse.max_pool", lambda: sparse.max_pool(y, halve), repr)

    dz = np.ones_like(z.values)
    dy = step("sparse.max_pool_backward", lambda: sparse.max_pool_backward(dz, y, z, halve))
    step(
        "sparse.conv_backward",
        lambda: sparse.conv_backward(dy, x, near, blur),
        lambda gradients: [gradient.shape for gradient in gradients],
    )
    return x, z


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="the picture")
    output = parser.parse_args().output
    backend = next(info for info in fv.describe_backends() if info.name == "cpu")
    in_use = f"cpu ({backend.detail})" if backend.available else "reference"
    print(f"foveal {fv.__version__}, backend {in_use}, {fv.get_num_threads()} threads")

    photo, _, disparity = stereo_motorcycle()
    print(f"\nA photo of {photo.shape[1]} x {photo.shape[0]}")
    found = detect(photo)
    crops, patches, gradient = cut_out(photo, found.boxes)
    points = points_of(photo, disparity)
    print(f"\nIts depth, as {len(points):,} points")
    voxels, pooled = pool_voxels(points)

    is_measured = np.isfinite(disparity)
    about_the_object = solids.panels(photo, is_measured, points, voxels, found.boxes[0])
    print("\nA page that the demo draws")
    about_the_page = text_lines.panels()

    print("\nFound")
    labels = []
    for box, score, label in zip(found.boxes, found.scores, found.classes, strict=True):
        labels.append(f"{CLASS_NAMES.get(label, f'COCO class {label}')} {score:.2f}")
        print(f"  {labels[-1]} at {tuple(round(float(side)) for side in box)}")
    panels = {
        "Detections (model-labelled)": picture.detections(photo, found.boxes, labels),
        "roi_align: crops": picture.crops(crops),
        "im2sequence: the best crop's patches": picture.patches(patches[0]),
        "Backward: the patches' gradient on the photo": picture.gradient(photo, gradient),
        f"voxelize: {voxels.nnz:,} voxels": picture.voxels(voxels),
        f"conv, then max_pool: {pooled.nnz:,} voxels": picture.voxels(pooled),
        **about_the_object,
        **about_the_page,
    }
    picture.sheet_of(panels).save(output)
    print(f"\nWrote {output}")


if __name__ == "__main__":
    main()

"""A 3D box, a mask and samples, from the photo's measured depth."""

from typing import Any

import numpy as np
import picture
from PIL import Image
from stopwatch import step

import foveal as fv

SAMPLES, MASK_SIDE = 150, 28
CLEARANCE = 0.04  # Metres above the floor, from which a point is not part of it.


def levelled(points: Any, floor: Any) -> Any:
    """(right, down, ahead) as (x, y, z), with z the height above the plane of `floor`."""
    centre = floor.mean(axis=0)
    up = np.linalg.svd(floor - centre, full_matrices=False)[2][2]
    up *= -np.sign(up[1])
    x = np.cross([0, 0, 1], up) / np.hypot(*up[:2])
    return ((points - centre) @ np.stack([x, np.cross(up, x), up]).T).astype(np.float32)


def box_around(places: Any) -> Any:
    """The 3D box [1, 7] that stands on the floor, with the least footprint around these points."""
    # Stereo leaves stray points behind edges, which have few neighbours.
    near = step("points.ball_query", lambda: fv.points.ball_query(places, places, 0.05, 16), len)
    places = places[near.lengths == 16]
    x, y, length, width, yaw = step(
        "rotated.from_points", lambda: fv.rotated.from_points(places[:, :2])
    )
    height = places[:, 2].max() - CLEARANCE
    return np.array([[x, y, CLEARANCE + height / 2, length, width, height, yaw]], np.float32)


def edges_of(box: Any) -> Any:
    """The four upright faces [4, 4, 3] of one 3D box."""
    footprint = fv.rotated.corners(box[[0, 1, 3, 4, 6]])
    low, high = (np.c_[footprint, [box[2] + side * box[5]] * 4] for side in (-0.5, 0.5))
    return np.stack([low, high, np.roll(high, 1, 0), np.roll(low, 1, 0)], axis=1)


def panels(
    photo: Any, is_measured: Any, points: Any, voxels: Any, box: Any
) -> dict[str, Image.Image]:
    """`points` has a row for each measured pixel, and `box` is a detection."""
    row, column = np.nonzero(is_measured)
    places = levelled(points[:, :3], points[row > 0.93 * len(photo), :3])

    def on_the_photo(values: Any, elsewhere: float) -> Any:
        image = np.full(is_measured.shape, elsewhere)
        image[is_measured] = values
        return image

    # The object is what stands in the detection, in front of the shelves.
    in_detection = (box[0] < column) & (column < box[2]) & (box[1] < row) & (row < box[3])
    stands = in_detection & (places[:, 2] > CLEARANCE)
    is_near = points[:, 2] < np.median(points[stands, 2]) + 0.5
    solid = box_around(places[stands & is_near][::10])
    is_inside = (
        step("boxes3d.points_in_boxes", lambda: fv.boxes3d.points_in_boxes(places, solid)) >= 0
    )

    # In place of a mask head: the share of each bin's pixels that are in the 3D box.
    shares = fv.roi_align(on_the_photo(is_inside, 0.0)[None, None], [box[None]], MASK_SIDE)
    masks = step("paste_masks", lambda: fv.paste_masks(shares, box[None], photo.shape[:2]), repr)

    means = voxels.values[:, :3]
    samples = means[step("points.farthest", lambda: fv.points.farthest(means, SAMPLES))]
    owners = step("points.nearest", lambda: fv.points.nearest(samples, points[:, :3], 1)[0])
    marks = fv.points.nearest(points[:, :3], samples, 1)[0][:, 0]
    return {
        f"points_in_boxes: {is_inside.sum():,} points in a box fitted to the depth": picture.cloud(
            places, points[:, 3:] * np.where(is_inside, 1.2, 0.35)[:, None], edges_of(solid[0])
        ),
        f"paste_masks: a {MASK_SIDE} x {MASK_SIDE} mask of those points (no model)": picture.tinted(
            photo, masks[0]
        ),
        f"farthest: {SAMPLES} samples in 3D, and each point's nearest": picture.cells(
            photo, on_the_photo(owners[:, 0], -1), np.c_[column[marks], row[marks]]
        ),
    }

import numpy as np


def random_rois(count, shape, scale, seed=0, smallest=0.2):
    """[count, 5] grouped by image, with sides from `smallest` pixels, some partly outside."""
    rng = np.random.default_rng(seed)
    extent = np.array(shape[:1:-1])
    corner = rng.uniform(-0.2, 1, (count, 2)) * extent
    size = np.exp(rng.uniform(np.log(smallest), np.log(extent), (count, 2)))
    image = np.sort(rng.integers(shape[0], size=count))
    return np.column_stack([image, corner / scale, (corner + size) / scale])


def crowded_boxes(count, seed=0):
    """float32 corners that often overlap, and distinct scores."""
    rng = np.random.default_rng(seed)
    centre, size = rng.uniform(0, 300, (count, 2)), rng.uniform(10, 90, (count, 2))
    boxes = np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)
    return boxes, ((rng.permutation(count) + 1) / (count + 1)).astype(np.float32)


def random_boxes(count, seed):
    rng = np.random.default_rng(seed)
    corner, size = rng.uniform(0, 200, (count, 2)), rng.uniform(1, 100, (count, 2))
    return np.hstack([corner, corner + size]).astype(np.float32)

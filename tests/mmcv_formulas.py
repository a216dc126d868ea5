"""mmcv's LiDAR operators as plain formulas, under the names and signatures of `mmcv.ops`."""

import numpy as np
import shapely
import torch


def polygons(boxes):
    x, y, w, h, angle = boxes.detach().double().numpy().T[..., None]
    along, across = w * [-0.5, 0.5, 0.5, -0.5], h * [-0.5, -0.5, 0.5, 0.5]
    corners = x + 1j * y + (along + 1j * across) * np.exp(1j * angle)
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def intersections(a, b):
    a, b = polygons(a), polygons(b)
    areas, (rows, columns) = np.zeros((len(a), len(b))), shapely.STRtree(b).query(a)
    areas[rows, columns] = shapely.area(shapely.intersection(a[rows], b[columns]))
    return torch.from_numpy(areas)


def box_iou_rotated(a, b):
    common = intersections(a, b)
    return (common / (a[:, 2:4].prod(1, keepdim=True) + b[:, 2:4].prod(1) - common)).float()


def nms_rotated(boxes, scores, threshold):
    overlapping, kept = (box_iou_rotated(boxes, boxes) > threshold).numpy(), []
    for index in scores.sort(descending=True)[1].tolist():
        if not overlapping[index, kept].any():
            kept.append(index)
    return None, torch.tensor(kept, dtype=torch.int64)


def voxelization(points, voxel_size, bounds, max_points, max_voxels, _deterministic=True):
    size, (low, high) = torch.tensor(voxel_size), torch.tensor(bounds).view(2, 3)
    cells = ((points[:, :3] - low) / size).floor()
    inside = ((cells >= 0) & (cells < ((high - low) / size).round())).all(1)
    members = {}
    for cell, point in zip(cells[inside].flip(1).tolist(), points[inside].tolist(), strict=True):
        members.setdefault(tuple(cell), []).append(point)
    kept = [each[:max_points] for each in members.values()][:max_voxels]
    voxels = np.zeros((len(kept), max_points, points.shape[1]), np.float32)
    for voxel, rows in zip(voxels, kept, strict=True):
        voxel[: len(rows)] = rows
    counts = torch.tensor([*map(len, kept)]).int()
    return torch.from_numpy(voxels), torch.tensor([*members][:max_voxels]).int(), counts


def squared_distances(queries, points):
    x, y, *others = (
        queries[..., None, i] - points[..., None, :, i] for i in range(points.size(-1))
    )
    return sum((each * each for each in others), x * x + y * y).detach()


def furthest_point_sample_with_dist(distances, count):
    picked = np.zeros((len(distances), count), np.int32)
    for indices, table in zip(picked, distances.detach().numpy(), strict=True):
        nearest = table[0]
        for i in range(1, count):
            indices[i] = nearest.argmax()
            nearest = np.minimum(nearest, table[indices[i]])
    return torch.from_numpy(picked)


def furthest_point_sample(points, count):
    return furthest_point_sample_with_dist(squared_distances(points, points), count)


def ball_query(low, high, k, points, queries, counts=None, query_counts=None):
    def search(points, queries, mark):
        distances = squared_distances(queries, points).numpy()
        low2, high2 = np.float32([low, high]) ** 2
        indices = np.zeros((len(queries), k), np.int32)
        inside = (distances == 0) | ((distances >= low2) & (distances < high2))
        for row, found in zip(indices, map(np.flatnonzero, inside), strict=True):
            row[0] = mark
            if len(found):
                row[:], row[: len(found)] = found[0], found[:k]
        return torch.from_numpy(indices)

    if counts is None:
        return torch.stack([search(*pair, 0) for pair in zip(points, queries, strict=True)])
    pairs = zip(points.split(counts.tolist()), queries.split(query_counts.tolist()), strict=True)
    return torch.cat([search(*pair, -1) for pair in pairs])


def gather_points(features, indices):
    return torch.stack([x[:, i.long()] for x, i in zip(features, indices, strict=True)])


def grouping_operation(features, indices, counts=None, index_counts=None):
    if counts is None:
        return gather_points(features, indices)
    firsts = (counts.cumsum(0) - counts).repeat_interleave(index_counts)
    return features[indices + firsts[:, None]].mT.contiguous()


def places_in_boxes(points, boxes):
    """[..., P, M, 3], from 0 to 1 inside a box, whose z is that of its bottom."""
    boxes = boxes.double().unsqueeze(-3)
    x, y, z = (points.double().unsqueeze(-2) - boxes[..., :3]).unbind(-1)
    flat = torch.complex(x, y) * torch.exp(-1j * boxes[..., 6])
    return torch.stack([flat.real, flat.imag, z], -1) / boxes[..., 3:6] + torch.tensor(
        [0.5, 0.5, 0]
    )


def points_in_boxes_all(points, boxes):
    return ((places_in_boxes(points, boxes) - 0.5).abs() < 0.5).all(-1).int()


def points_in_boxes_part(points, boxes):
    holds = points_in_boxes_all(points, boxes)
    return holds.argmax(-1).where(holds.any(-1), -1).int()

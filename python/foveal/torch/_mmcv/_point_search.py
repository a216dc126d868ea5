"""PointNet++'s sampling and neighbour search. Where foveal finds no point, mmcv names point 0."""

from typing import Any

import torch
from torch import Tensor

from foveal.torch._mmcv._registry import extension, wrapper
from foveal.torch._point_search import ball_query, farthest_points, nearest_points


@wrapper("furthest_point_sample", "FurthestPointSampling.forward")
def _furthest_point_sample(_ctx: Any, points_xyz: Tensor, num_points: int) -> Tensor:
    return farthest_points(points_xyz, num_points).clamp_(min=0).int()


@extension
def furthest_point_sampling_with_dist_forward(
    points: Tensor, temp: Tensor, idx: Tensor, b: int, n: int, m: int
) -> None:
    idx.copy_(farthest_points(points, m, precomputed=True).clamp_(min=0))


def _as_triples(clouds: Tensor) -> Tensor:
    """mmcv reads the memory of wider points as if it held (x, y, z). DGCNN was trained so."""
    batch, count, columns = clouds.shape
    return clouds if columns <= 3 else clouds.flatten()[: batch * count * 3].view(batch, count, 3)


@wrapper("knn", "KNN.forward")
def _knn(
    _ctx: Any, k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False
) -> Tensor:
    clouds = [xyz, xyz if center_xyz is None else center_xyz]
    points, queries = (_as_triples(each.mT if transposed else each) for each in clouds)
    indices, _ = nearest_points(points, queries, k, squared=True)
    return indices.clamp_(min=0).mT.to(torch.int32, memory_format=torch.contiguous_format)


@extension
def three_nn_forward(
    unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor, b: int, n: int, m: int
) -> None:
    indices, distances = nearest_points(known, unknown, 3, squared=True)
    idx.copy_(indices.clamp_(min=0))
    dist2.copy_(distances)


def _repeat_the_first(found: Tensor, idx: Tensor) -> None:
    """mmcv pads a ball with its first point."""
    idx.copy_(found.where(found >= 0, found[..., :1].clamp(min=0)))


@extension
def ball_query_forward(
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
) -> None:
    _repeat_the_first(ball_query(xyz, new_xyz, max_radius, nsample, min_radius=min_radius), idx)


@extension
def stack_ball_query_forward(
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
    max_radius: float,
    nsample: int,
) -> None:
    """Here an empty ball starts with -1."""
    found = ball_query(
        xyz, new_xyz, max_radius, nsample, lengths=xyz_batch_cnt, query_lengths=new_xyz_batch_cnt
    )
    _repeat_the_first(found, idx)
    idx[:, :1] = found[:, :1]

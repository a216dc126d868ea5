from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal._types import Array
from foveal.torch._arguments import ArgumentValueError, check_tensor, integer, real
from foveal.torch._boxes import geometry_type
from foveal.torch._bridge import as_array
from foveal.torch._operator import fx_leaf, operator

__all__ = ["ball_query", "farthest_points", "nearest_points"]


def _clouds(points: Tensor, lengths: Tensor | None) -> Array:
    values = as_array(points)
    return values if lengths is None else fv.Ragged.from_lengths(values, as_array(lengths))


def _check_clouds(caller: str, name: str, points: Tensor, lengths: Tensor | None) -> None:
    check_tensor(caller, name, points, None if lengths is None else 2)
    if lengths is not None:
        check_tensor(caller, f"the lengths of {name}", lengths, rank=1)
    if points.dim() not in (2, 3):
        raise ArgumentValueError(
            f"{caller}: {name} must be [N, D] or [B, N, D], got {list(points.shape)}"
        )


def _count(caller: str, name: str, value: Any) -> int:
    count = integer(caller, name, value)
    if isinstance(count, int) and not 0 <= count < 1 << 30:
        raise ArgumentValueError(f"{caller}: {name} must be from 0 to 2^30 - 1, got {count}")
    return count


def _new_samples(points: Tensor, lengths: Tensor | None, count: int, *_: Any) -> Tensor:
    batch = points.shape[:-2] if lengths is None else lengths.shape
    return points.new_empty((*batch, count), dtype=torch.int64)


@operator("points_farthest")
def _farthest(
    points: Tensor, lengths: Tensor | None, count: int, start: int, precomputed: bool
) -> Tensor:
    samples = _new_samples(points, lengths, count)
    out = as_array(samples if lengths is None else samples.view(-1))
    clouds = _clouds(points, lengths)
    fv.points.farthest(clouds, count, start=start, precomputed=precomputed, out=out)
    return samples


_farthest.register_fake(_new_samples)


@fx_leaf
def farthest_points(
    points: Tensor,
    count: int,
    *,
    lengths: Tensor | None = None,
    start: int = 0,
    precomputed: bool = False,
) -> Tensor:
    """`foveal.points.farthest`: repeatedly picks the point farthest from those picked so far.

    Args:
        points: [N, D] or [B, N, D], or with `lengths`, B clouds one after the other as [R, D].
        lengths: Integers [B]: the points in each cloud.
        start: The first sample of each cloud.
        precomputed: `points` is [N, N] or [B, N, N], and row i has the distances from point i.

    Returns:
        int64 [count] or [B, count]: indices within each cloud, and then -1 if the points run out.
    """
    name = "farthest_points"
    _check_clouds(name, "points", points, lengths)
    count, start = _count(name, "count", count), integer(name, "start", start)
    return _farthest(points.detach(), lengths, count, start, precomputed)


def _new_indices(queries: Tensor, k: int) -> Tensor:
    return queries.new_empty((*queries.shape[:-1], k), dtype=torch.int64)


def _new_neighbours(points: Tensor, queries: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    indices = _new_indices(queries, k)
    dtype = torch.promote_types(geometry_type(points), geometry_type(queries))
    return indices, torch.empty_like(indices, dtype=dtype)


@operator("points_nearest")
def _nearest(
    points: Tensor,
    queries: Tensor,
    k: int,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    squared: bool,
) -> tuple[Tensor, Tensor]:
    indices, distances = _new_neighbours(points, queries, k)
    clouds = _clouds(points, lengths), _clouds(queries, query_lengths)
    fv.points.nearest(*clouds, k, squared=squared, out=(as_array(indices), as_array(distances)))
    return indices, distances


def _lengths_of(clouds: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is not None:
        return lengths.long()
    batch = clouds.shape[0] if clouds.dim() == 3 else 1
    return clouds.new_full((batch,), clouds.shape[-2], dtype=torch.int64)


def _save_neighbours(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    points, queries, _k, lengths, query_lengths, ctx.squared = inputs
    ctx.save_for_backward(points, queries, lengths, query_lengths, *output)


def _nearest_backward(ctx: Any, _indices: Tensor, grad: Tensor) -> tuple[Tensor | None, ...]:
    points, queries, lengths, query_lengths, indices, distances = ctx.saved_tensors
    lengths, query_lengths = _lengths_of(points, lengths), _lengths_of(queries, query_lengths)
    sources, targets = (each.flatten(0, -2).to(grad.dtype) for each in (points, queries))
    grad, indices, distances = (each.flatten(0, -2) for each in (grad, indices, distances))
    firsts = (lengths.cumsum(0) - lengths).repeat_interleave(
        query_lengths, output_size=targets.shape[0]
    )
    # A missing neighbour is an extra row. It has no gradient, and neither has a distance of 0.
    sources = torch.cat([sources, sources.new_zeros(1, sources.shape[1])])
    rows = torch.where(indices < 0, sources.shape[0] - 1, indices + firsts[:, None])
    has_gradient = (indices >= 0) if ctx.squared else (indices >= 0) & (distances > 0)
    factors = 2 * grad if ctx.squared else grad / torch.where(has_gradient, distances, 1)
    terms = factors[..., None] * (sources[rows] - targets[:, None])
    terms = torch.where(has_gradient[..., None], terms, 0)
    of_points = torch.zeros_like(sources).index_add(0, rows.flatten(), terms.flatten(0, 1))[:-1]
    return of_points.view(points.shape), -terms.sum(1).view(queries.shape), None, None, None, None


_nearest.register_fake(_new_neighbours)
_nearest.register_autograd(_nearest_backward, setup_context=_save_neighbours)


@fx_leaf
def nearest_points(
    points: Tensor,
    queries: Tensor,
    k: int,
    *,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    squared: bool = False,
) -> tuple[Tensor, Tensor]:
    """`foveal.points.nearest`: the `k` nearest points to each query, nearest first.

    Args:
        points: [N, D] or [B, N, D], or with `lengths`, B clouds one after the other as [R, D].
        queries: The same, with as many clouds.
        lengths: Integers [B]: the points in each cloud.
        query_lengths: The same for the queries.
        squared: Gives squared distances.

    Returns:
        (indices, distances), shaped like `queries` with k in place of D. The indices are int64,
        within each cloud. The distances are differentiable. Where the points run out, they are -1
        and infinity.
    """
    name = "nearest_points"
    _check_clouds(name, "points", points, lengths)
    _check_clouds(name, "queries", queries, query_lengths)
    indices, distances = _nearest(
        points, queries, _count(name, "k", k), lengths, query_lengths, squared
    )
    return indices, distances


@operator("points_ball_query_padded")
def _ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    k: int,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    min_radius: float,
) -> Tensor:
    indices = _new_indices(queries, k)
    clouds = _clouds(points, lengths), _clouds(queries, query_lengths)
    fv.points.ball_query_padded(*clouds, radius, k, min_radius=min_radius, out=as_array(indices))
    return indices


_ball_query.register_fake(lambda _points, queries, _radius, k, *_: _new_indices(queries, k))


@fx_leaf
def ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    k: int,
    *,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    min_radius: float = 0.0,
) -> Tensor:
    """`foveal.points.ball_query_padded`: the first `k` points by index nearer than `radius`.

    The clouds are as in `nearest_points`.

    Args:
        min_radius: Leaves out points nearer than this, except at distance 0, as in 3DSSD.

    Returns:
        int64, shaped like `queries` with k in place of D: indices within each cloud, and then -1.
    """
    name = "ball_query"
    _check_clouds(name, "points", points, lengths)
    _check_clouds(name, "queries", queries, query_lengths)
    radius, min_radius = real(name, "radius", radius), real(name, "min_radius", min_radius)
    clouds, k = (points.detach(), queries.detach()), _count(name, "k", k)
    return _ball_query(*clouds, radius, k, lengths, query_lengths, min_radius)

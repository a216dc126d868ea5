from collections.abc import Sequence
from typing import Any

from foveal import _core
from foveal._boxes import _like
from foveal._nms import kept_indices
from foveal._ragged import Ragged, trusted_ragged, values_like
from foveal._types import Array, ArrayT

__all__ = ["ball_query", "ball_query_padded", "farthest", "nearest", "nearest_backward"]


def farthest(
    points: ArrayT,
    count: int | Sequence[int] | Array,
    *,
    start: int = 0,
    precomputed: bool = False,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Farthest-point sampling: repeatedly picks the point farthest from those picked so far.

    The lower index wins a tie. No index is picked twice, and no point that is not finite.

    Args:
        points: One cloud [N, D], a batch [B, N, D], or a Ragged [R, D]. All D columns count.
        count: Samples per cloud. For a Ragged, also one number for each cloud.
        start: The first sample of each cloud. If that is not finite, the first point that is.
        precomputed: `points` is [N, N] or [B, N, N], and row i has the distances from point i.

    Returns:
        int64 [count], [B, count] or a Ragged: indices within each cloud, in the order picked, and
        then -1 if the points run out.
    """
    is_one_count = (
        isinstance(count, str) or getattr(count, "ndim", isinstance(count, Sequence)) == 0
    )
    one: Any = count if is_one_count else 0
    each = None if is_one_count else count
    return kept_indices(*_core.points_farthest(points, one, start, each, precomputed, out, backend))


def nearest(
    points: ArrayT,
    queries: Array,
    k: int,
    *,
    squared: bool = False,
    out: tuple[Array, Array] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """The `k` nearest points to each query, nearest first. The lower index wins a tie.

    A point that is not finite is never found, and such a query finds nothing.

    Args:
        points: One cloud [N, D], a batch [B, N, D], or a Ragged [R, D]. All D columns count.
        queries: The same, with as many clouds. Each is searched for in its own cloud of points.
        squared: Gives squared distances.

    Returns:
        (indices, distances), shaped like `queries` with k in place of D. The indices are int64,
        within each cloud. The distances are float64 if an input is float64 or integer, and else
        float32. Where the points run out, they are -1 and infinity.
    """
    found: tuple[Any, Any] = _core.points_nearest(points, queries, k, squared, out, backend)
    if not isinstance(queries, Ragged):
        return found
    ragged: list[Any] = [x if isinstance(x, Ragged) else _like(queries, x) for x in found]
    return ragged[0], ragged[1]


def nearest_backward(
    grad: Array,
    points: ArrayT,
    queries: Array,
    indices: Array,
    *,
    squared: bool = False,
    out: tuple[Array, Array] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, Any]:
    """The gradients of `nearest` for `points` and `queries`, each in the form of its argument.

    Args:
        grad: That of the distances. A missing neighbour, or a distance of 0, adds nothing.
        indices: Those that `nearest` gave.
    """
    if isinstance(points, Ragged) and isinstance(out, tuple | list) and len(out) == 2:
        # The binding knows only the offsets of the queries.
        rows = values_like("points.nearest_backward", "out[0]", out[0], points.offsets)
        out = out if rows is out[0] else (rows, out[1])
    found = _core.points_nearest_backward(points, queries, grad, indices, squared, out, backend)
    return _like(points, found[0]), _like(queries, found[1])


def ball_query(
    points: Ragged[ArrayT] | ArrayT,
    queries: Array,
    radius: float,
    k: int | None = None,
    *,
    min_radius: float = 0.0,
    backend: str | None = None,
) -> Ragged[ArrayT]:
    """For each query, the first `k` points by index whose distance is below `radius`.

    A point that is not finite is never found, and such a query finds nothing.

    Args:
        points: One cloud [N, D], a batch [B, N, D], or a Ragged [R, D]. All D columns count.
        queries: The same, with as many clouds. Each is searched for in its own cloud of points.
        k: Maximum points per query, or None for all.
        min_radius: Leaves out points nearer than this, except at distance 0, as in 3DSSD.

    Returns:
        A Ragged with one item per query, cloud after cloud: int64 indices within that cloud.
    """
    found: tuple[Any, Any] = _core.points_ball_query(
        points, queries, radius, k, min_radius, backend
    )
    return trusted_ragged(*found)


def ball_query_padded(
    points: ArrayT,
    queries: Array,
    radius: float,
    k: int,
    *,
    min_radius: float = 0.0,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """`ball_query` as int64 in the shape of `queries`, with k in place of D, and padded with -1."""
    found = _core.points_ball_query_padded(points, queries, radius, k, min_radius, out, backend)
    result: ArrayT = _like(queries, found)
    return result

"""The nodes of foveal.torch's operators on point clouds."""

from collections.abc import Sequence

from onnxscript import opset18 as op

from foveal.onnx._recording import BOOL, INT64, Value, moved, result, results, translates, vector

Lengths = Value | None


def _clouds(name: str, rows: Value, lengths: Lengths) -> dict[str, Value]:
    if lengths is None:
        return {name: rows}
    ends = op.CumSum(op.Cast(lengths, to=INT64), op.Constant(value_int=0))
    return {name: rows, f"{name}.offsets": op.Concat(vector([0]), ends, axis=0)}


@translates("points_farthest")
def _farthest(points: Value, lengths: Lengths, count: int, start: int, precomputed: bool) -> Value:
    options = {"count": count, "start": start, "precomputed": precomputed}
    samples = result("points.farthest", INT64, **_clouds("points", points, lengths), **options)
    if lengths is None:
        return samples
    shape = op.Concat(op.Shape(lengths), vector([count]), axis=0)
    return op.Reshape(samples, shape, allowzero=True)


@translates("points_nearest")
def _nearest(
    points: Value, queries: Value, k: int, lengths: Lengths, query_lengths: Lengths, squared: bool
) -> tuple[Value, ...]:
    clouds = _clouds("points", points, lengths) | _clouds("queries", queries, query_lengths)
    return results("points.nearest", [INT64, None], **clouds, k=k, squared=squared)


@translates("points_ball_query_padded")
def _ball_query(
    points: Value,
    queries: Value,
    radius: float,
    k: int,
    lengths: Lengths,
    query_lengths: Lengths,
    min_radius: float,
) -> Value:
    clouds = _clouds("points", points, lengths) | _clouds("queries", queries, query_lengths)
    return result("points.ball_query_padded", **clouds, radius=radius, k=k, min_radius=min_radius)


def _gathered(
    operator: str,
    values: Value,
    indices: Value,
    weights: Value | None,
    channels_first: bool,
    lengths: Lengths,
    index_lengths: Lengths,
) -> Value:
    axis = values.rank - 2
    rows = moved(values, values.rank, axis, -1) if channels_first else values
    clouds = _clouds("values", rows, lengths) | _clouds("indices", indices, index_lengths)
    out = result(operator, values.dtype, **clouds, weights=weights)
    return moved(out, indices.rank + (weights is None), -1, axis) if channels_first else out


@translates("points_group")
def _group(
    values: Value, indices: Value, channels_first: bool, lengths: Lengths, index_lengths: Lengths
) -> Value:
    return _gathered("points.group", values, indices, None, channels_first, lengths, index_lengths)


@translates("points_interpolate")
def _interpolate(
    values: Value,
    indices: Value,
    weights: Value,
    channels_first: bool,
    lengths: Lengths,
    index_lengths: Lengths,
) -> Value:
    layout = channels_first, lengths, index_lengths
    return _gathered("points.interpolate", values, indices, weights, *layout)


@translates("points_scatter")
def _scatter(values: Value, index: Value, lengths: Lengths, size: int, reduce: str) -> Value:
    clouds = _clouds("values", values, lengths)
    return result("points.scatter", **clouds, index=index, size=size, reduce=reduce)


def _scene(points: Value, boxes: Value, lengths: Lengths, box_lengths: Lengths) -> dict[str, Value]:
    return _clouds("points", points, lengths) | _clouds("boxes", boxes, box_lengths)


@translates("boxes3d_points_in_boxes")
def _first_boxes(points: Value, boxes: Value, lengths: Lengths, box_lengths: Lengths) -> Value:
    return result("boxes3d.points_in_boxes", **_scene(points, boxes, lengths, box_lengths))


@translates("boxes3d_points_in_boxes_mask")
def _mask(points: Value, boxes: Value) -> Value:
    holders, offsets = results(
        "boxes3d.points_in_boxes_all", [INT64, INT64], points=points, boxes=boxes
    )
    zero, one = vector([0]), vector([1])
    # The point of each holder is the number of points whose holders end at or before it.
    ends = op.Slice(offsets, one, op.Shape(offsets))
    steps = op.Expand(zero, op.Add(op.Shape(holders), one))
    steps = op.ScatterElements(steps, ends, op.Expand(one, op.Shape(ends)), reduction="add")
    rows = op.Slice(op.CumSum(steps, op.Constant(value_int=0)), zero, op.Shape(holders))
    count = op.Shape(boxes, start=-2, end=-1)
    mask = op.Expand(op.Cast(zero, to=BOOL), op.Mul(op.Shape(ends), count))
    trues = op.Expand(op.Cast(one, to=BOOL), op.Shape(holders))
    mask = op.ScatterElements(mask, op.Add(op.Mul(rows, count), holders), trues)
    return op.Reshape(mask, op.Concat(op.Shape(points, end=-1), count, axis=0), allowzero=True)


@translates("boxes3d_roi_aware_pool")
def _roi_aware_pool(
    values: Value,
    points: Value,
    boxes: Value,
    lengths: Lengths,
    box_lengths: Lengths,
    bins: Sequence[int],
    mode: str,
    max_points: int | None,
) -> Value:
    scene = _scene(points, boxes, lengths, box_lengths)
    options = {"output_size": bins, "mode": mode, "max_points": max_points}
    return result("boxes3d.roi_aware_pool", values=values, **scene, **options)


@translates("boxes3d_roi_point_pool")
def _roi_point_pool(
    values: Value, points: Value, boxes: Value, lengths: Lengths, box_lengths: Lengths, count: int
) -> tuple[Value, ...]:
    scene = _scene(points, boxes, lengths, box_lengths)
    return results("boxes3d.roi_point_pool", [None, INT64], values=values, **scene, count=count)

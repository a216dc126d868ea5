"""Rotated and 3D boxes against exact arithmetic. The catalogue holds the GPUs to the same bits."""

import inspect

import numpy as np
import pytest

import foveal as fv
from exact_overlap import overlaps
from rotated_layouts import (
    ROTATED_LAYOUTS,
    crossing_pages,
    tower,
    turned_page,
    turned_rules_and_specks,
)

PAIRS = 40


def scattered(rng, count=PAIRS, extent=60):
    centres, sides = rng.uniform(0, extent, (count, 2)), rng.uniform(5, 80, (count, 2))
    return np.c_[centres, sides, rng.uniform(-7, 7, count)]


def ordinary(rng):
    return scattered(rng), scattered(rng)


def nearly_equal(rng):
    a = scattered(rng, extent=1000)
    return a, a + rng.normal(size=a.shape) * 10 ** rng.uniform(-8, -2, a.shape)


def shared_edges(rng):
    """Slid along one axis by a number of half widths, and described from any of their sides."""
    a = scattered(rng, extent=1000)
    b = a.copy()
    step = rng.integers(0, 3, PAIRS) * a[:, 2] / 2
    b[:, :2] += step[:, None] * np.c_[np.cos(a[:, 4]), np.sin(a[:, 4])]
    quarters = rng.integers(0, 4, PAIRS)
    b[:, 2:4] = np.where(quarters[:, None] % 2, b[:, [3, 2]], b[:, 2:4])
    b[:, 4] += quarters * np.pi / 2
    return a, b


def tiny(rng):
    return [boxes * [1e-12, 1e-12, 1e-12, 1e-12, 1] for boxes in ordinary(rng)]


def on_a_map(rng):
    return [boxes * [0.1, 0.1, 0.1, 0.1, 1] + [5e5, 9e6, 0, 0, 0] for boxes in ordinary(rng)]


def thin(rng):
    a = scattered(rng) * [1, 1, 0, 0, 1] + [0, 0, 1000, 2, 0]
    b = a + rng.normal(size=a.shape) * [0.5, 0.5, 9, 0.1, 1e-3]
    b[:, :2] += rng.uniform(0, 400, (PAIRS, 1)) * np.c_[np.cos(a[:, 4]), np.sin(a[:, 4])]
    return a, b


def specks_in_giants(rng):
    return scattered(rng) * [1, 1, 1e3, 1e3, 1], scattered(rng) * [9, 9, 1e-3, 1e-3, 1]


SCENES = [ordinary, nearly_equal, shared_edges, tiny, on_a_map, thin, specks_in_giants]
PRECISIONS = [(np.float32, 1e-4), (np.float64, 1e-12)]


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("scene", SCENES)
def test_overlaps_against_exact_arithmetic(scene, dtype, tolerance):
    a, b = (boxes.astype(dtype) for boxes in scene(np.random.default_rng(0)))
    exact = list(map(overlaps, a, b))
    for overlap in ("iou", "ios", "iof"):
        expected = [each[overlap] for each in exact]
        assert np.count_nonzero(expected) > PAIRS / 2
        got = fv.rotated.iou(a, b, overlap=overlap, paired=True)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)
        assert np.array_equal(fv.rotated.iou(a, b, overlap=overlap).diagonal(), got)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_angles_of_every_magnitude(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    a, b = (scattered(rng, 64, extent=5).astype(dtype) for _ in range(2))
    exponents = np.linspace(-3, limits.maxexp, 64).astype(int)
    a[:, 4] = np.ldexp(rng.uniform(0.5, 1, 64) * rng.choice([-1, 1], 64), exponents)
    expected = [overlaps(*pair)["iou"] for pair in zip(a, b, strict=True)]
    got = fv.rotated.iou(a, b, paired=True)
    np.testing.assert_allclose(got, expected, rtol=0, atol=8 * limits.eps)


@pytest.mark.parametrize("ratio", [120, 1e3, 1e5, 1e7])
def test_thin_boxes_in_float32(ratio):
    """Nearly parallel, slid along each other, and with either side the long one."""
    rng = np.random.default_rng(0)
    a = np.float32(scattered(rng) * [1, 1, 0, 0, 1] + [-30, -30, 1000, 1000 / ratio, 0])
    a[::4, 4] /= 1000
    step = rng.uniform(-400, 400, PAIRS) + 1j * rng.uniform(-500, 500, PAIRS) / ratio
    step *= np.exp(1j * a[:, 4].astype(np.float64))
    b = a + np.c_[step.real, step.imag, rng.normal(size=(PAIRS, 3)) * [9, 99 / ratio, 1 / ratio]]
    b[::3] = b[::3, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    b = np.float32(b)
    expected = [overlaps(*pair)["iou"] for pair in zip(a, b, strict=True)]
    assert np.median(expected) > 0.1
    np.testing.assert_allclose(fv.rotated.iou(a, b, paired=True), expected, rtol=0, atol=1e-5)


def lifted(rng, boxes):
    z, depth = rng.uniform(100, 102, len(boxes)), rng.uniform(0.5, 3, len(boxes))
    return np.c_[boxes[:, :2], z, boxes[:, 2:4], depth, boxes[:, 4]].astype(np.float32)


def footprints(boxes):
    return boxes[:, [0, 1, 3, 4, 6]]


@pytest.mark.parametrize("scene", [ordinary, nearly_equal, on_a_map])
def test_volumes_against_exact_arithmetic(scene):
    rng = np.random.default_rng(0)
    a, b = (lifted(rng, boxes) for boxes in scene(rng))
    expected = [overlaps(*pair)["iou"] for pair in zip(a, b, strict=True)]
    np.testing.assert_allclose(fv.boxes3d.iou(a, b, paired=True), expected, rtol=0, atol=1e-5)
    from_above = fv.rotated.iou(footprints(a), footprints(b))
    assert np.array_equal(fv.boxes3d.iou(a, b, bev=True), from_above)


def from_degrees(*boxes):
    """Those are counter-clockwise on a screen."""
    return np.float32(np.array(boxes) * [1, 1, 1, 1, -np.pi / 180])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((116, 596, 198, 44, -6), (116.0001, 596, 198, 44, -6), 0.999999),
        ((487, 555, 340, 62, 80), (487, 555, 356, 62, 80), 340 / 356),
        ((0.155, 0.331, 0.022, 0.002, 39), (0.155, 0.331, 0.022, 0.002, 69), 0.1),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, 45), 0.5**0.5),
    ],
)
def test_known_ious(a, b, expected, backend):
    boxes = from_degrees(a, b)
    got = fv.rotated.iou(boxes, boxes, backend=backend)
    np.testing.assert_allclose(got, [[1, expected], [expected, 1]], rtol=0, atol=1e-6)


def test_a_positive_yaw_turns_x_towards_y():
    car = [[10, 5, 0, 4, 1, 2, np.pi / 6]]
    specks = [[11.5, y, 0, 0.1, 0.1, 0.1, 0] for y in (5.9, 4.1)]
    np.testing.assert_allclose(fv.boxes3d.iou(car, specks), [[0.001 / 8, 0]])


def test_equal_boxes_give_exactly_one_and_separate_ones_exactly_zero():
    a = scattered(np.random.default_rng(0), 500).astype(np.float32)
    assert (fv.rotated.iou(a, a, paired=True) == 1).all()
    beside = a.copy()
    beside[:, :2] += 1.001 * a[:, 2:3] * np.c_[np.cos(a[:, 4]), np.sin(a[:, 4])]
    assert not fv.rotated.iou(a, beside, paired=True).any()
    for side in (-1, 1):  # Side by side, with edges that are parallel but for a few roundings.
        step = a[:, 2] / 3 + side * 1.01j * a[:, 3]
        step *= np.exp(1j * a[:, 4])
        near = a + np.c_[step.real, step.imag, np.zeros((500, 2)), np.linspace(-1e-6, 1e-6, 500)]
        assert not fv.rotated.iou(a, np.float32(near), paired=True).any()
    cars = np.float32([[12, -3, z, 4.5, 1.75, 1.5, np.pi / 8] for z in (0, 0.5, 1.5)])
    assert fv.boxes3d.iou(cars[:1], cars).tolist() == [[1, 0.5, 0]]


@pytest.mark.parametrize("bev", [False, True])
def test_empty_and_non_finite_boxes(bev, backend):
    box = np.float32([1, 2, 3, 4, 5, 6, 0.7])
    for value in (np.nan, np.inf, -np.inf):
        boxes = np.vstack([np.where(np.eye(7, dtype=bool), np.float32(value), box), box])
        got = fv.boxes3d.iou(boxes, boxes, bev=bev, backend=backend)
        assert np.isnan(got).sum() == 63
        assert got[7, 7] == 1
        assert fv.boxes3d.nms(boxes, np.ones(8), 0.5, bev=bev, backend=backend).tolist() == [7]
    for sides in ([0, 5, 6], [4, -5, 6], [-4, -5, 6], [4, 5, 0], [4, 5, -6]):
        boxes = np.float32([box, [1, 2, 3, *sides, 0.7], [1, 2, 3, *sides, 0.7]])
        has_size = bev and min(sides[:2]) > 0
        assert (fv.boxes3d.iou(boxes[1:], boxes, bev=bev, backend=backend) == has_size).all()
        kept = fv.boxes3d.nms(boxes, [3, 2, 1], 0, bev=bev, backend=backend)
        assert kept.tolist() == ([0] if has_size else [0, 1, 2])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_boxes_follow_the_rules_of_upright_ones(value, backend):
    scores = [0.9, 0.8, 0.7]
    upright = np.float32([[0, 0, value, 4], [0, 0, 4, 4], [0, 0, 4, 4]])
    for field in range(5):
        boxes = np.float32([[2, 2, 4, 4, 0]] * 3)
        boxes[0, field] = value
        for overlap in ("iou", "ios"):
            options = {"overlap": overlap, "backend": backend}
            got = fv.rotated.iou(boxes, boxes, **options)
            np.testing.assert_array_equal(got, fv.box_iou(upright, upright, **options))
            kept = fv.rotated.nms(boxes, scores, 0.5, **options)
            assert kept.tolist() == fv.nms(upright, scores, 0.5, **options).tolist() == [1]


def test_known_kept_boxes(backend):
    nested = from_degrees((50, 50, 40, 40, 30), (50, 50, 8, 8, 30))
    assert fv.rotated.nms(nested, [2, 1], 0.5, backend=backend).tolist() == [0, 1]
    assert fv.rotated.nms(nested, [1, 2], 0.5, overlap="ios", backend=backend).tolist() == [1]
    chain = from_degrees(*((100, y, 40, 10, 90) for y in (100, 110, 120)))
    assert fv.rotated.nms(chain, [3, 2, 1], 0.5, backend=backend).tolist() == [0, 2]
    stacked = [[0, 0, z, 4, 2, 1, 0.3] for z in (0, 5)]
    assert fv.boxes3d.nms(stacked, [1, 2], 0.5, backend=backend).tolist() == [1]
    assert fv.boxes3d.nms(stacked, [1, 2], 0.5, bev=False, backend=backend).tolist() == [1, 0]


def greedy(suppresses, scores):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if not suppresses[kept, i].any():
            kept.append(i)
    return kept


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
@pytest.mark.parametrize("bev", [False, True])
def test_nms_against_the_definition(bev, threshold, device):
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-2, 1, (1500, 2)))
    boxes = lifted(rng, scattered(rng, 1500, 200) * np.c_[np.ones((1500, 2)), sizes, np.ones(1500)])
    scores, classes = rng.random(1500), rng.integers(2, size=1500)
    ious = fv.boxes3d.iou(boxes, boxes, bev=bev).astype(np.float64)
    expected = greedy((ious > threshold) & (classes[:, None] == classes), scores)
    assert 100 < len(expected) < 1500
    scores, classes = fv.to(scores, device), fv.to(classes, device)
    kept = fv.boxes3d.nms(fv.to(boxes, device), scores, threshold, bev=bev, classes=classes)
    assert fv.to(kept, "cpu").tolist() == expected
    if bev:
        kept = fv.rotated.nms(fv.to(footprints(boxes), device), scores, threshold, classes=classes)
        assert fv.to(kept, "cpu").tolist() == expected


@pytest.mark.parametrize("columns", [5, 7])
def test_nms_by_ios_against_exact_arithmetic(columns, device):
    rng = np.random.default_rng(0)
    boxes = lifted(rng, scattered(rng, 24) * np.c_[np.ones((24, 2)), rng.random((24, 3))])
    boxes, scores = boxes if columns == 7 else footprints(boxes), rng.random(24)
    shares = {}
    for i, j in zip(*np.triu_indices(24), strict=True):
        shares[i, j] = shares[j, i] = overlaps(boxes[i], boxes[j])["ios"]
    expected = greedy(
        np.array([[shares[i, j] > 0.3 for j in range(24)] for i in range(24)]), scores
    )
    nms, options = (fv.boxes3d.nms, {"bev": False}) if columns == 7 else (fv.rotated.nms, {})
    assert nms(boxes, scores, 0.3, **options).tolist() != expected
    kept = nms(fv.to(boxes, device), fv.to(scores, device), 0.3, overlap="ios", **options)
    assert fv.to(kept, "cpu").tolist() == expected


def nms_of(boxes, scores, threshold, **options):
    if boxes.shape[1] == 5:
        return fv.rotated.nms(boxes, scores, threshold, **options)
    return fv.boxes3d.nms(boxes, scores, threshold, bev=False, **options)


@pytest.mark.parametrize("layout", ROTATED_LAYOUTS)
def test_deep_trees_against_the_reference(layout):
    """Each box has a near copy. Thresholds are just under overlaps that occur."""
    rng = np.random.default_rng(0)
    boxes = layout(rng, 600)
    boxes = np.float32([*boxes, *boxes * rng.normal(1, 10 ** rng.uniform(-7, -2, boxes.shape))])
    scores = rng.random(1200)
    iou = fv.rotated.iou if boxes.shape[1] == 5 else fv.boxes3d.iou
    ious = iou(boxes[:600], boxes[600:], paired=True)
    median = float(np.nextafter(np.sort(ious)[300], np.float32(0)))
    for threshold, overlap in ((0, "iou"), (0.002, "iou"), (median, "iou"), (0.4, "ios")):
        expected = nms_of(boxes, scores, threshold, overlap=overlap, backend="reference")
        assert np.array_equal(nms_of(boxes, scores, threshold, overlap=overlap), expected)


def test_shrunken_hulls_against_the_reference():
    """In their order, the lines cut ever shorter ones off the ends of the other pages."""
    boxes, scores = np.float32(crossing_pages(np.random.default_rng(0), 6000)), -np.arange(6000)
    kept = fv.rotated.nms(boxes, scores, 0)
    assert np.array_equal(kept, fv.rotated.nms(boxes, scores, 0, backend="reference"))


def test_a_rebuilt_tree_against_the_reference():
    """The first rule suppresses those that cross it, which leaves the specks in long bounds."""
    rng = np.random.default_rng(0)
    boxes = np.float32(turned_rules_and_specks(rng, 12_000))
    boxes[::50, 3] = 0
    scores = boxes[:, 2] + boxes[:, 3] + rng.random(12_000)
    kept = fv.rotated.nms(boxes, scores, 0)
    assert np.array_equal(kept, fv.rotated.nms(boxes, scores, 0, backend="reference"))


@pytest.mark.parametrize("layout", [turned_page, crossing_pages, tower])
def test_many_boxes_that_share_their_upright_bounds_all_survive(layout):
    count = 200_000
    boxes = np.float32(layout(np.random.default_rng(0), count))
    assert np.array_equal(nms_of(boxes, -np.arange(count), 0.7), np.arange(count))


def test_nms_has_the_options_of_upright_nms():
    upright = dict(inspect.signature(fv.nms).parameters)
    del upright["box_format"]
    assert inspect.signature(fv.rotated.nms).parameters == upright
    assert upright.items() <= inspect.signature(fv.boxes3d.nms).parameters.items()


def test_many_specks_under_as_many_giants():
    """Every speck meets every giant's bounds, so only their areas can rule the pairs out."""
    count = 100_000
    specks = np.c_[np.mgrid[:1000:2, :400:2].reshape(2, -1).T, np.ones((count, 3))]
    giants = np.random.default_rng(0).normal([500, 200, 3000, 3000, 1], 0.01, (count, 5))
    kept = fv.rotated.nms(np.float32(np.r_[specks, giants]), -np.arange(2.0 * count), 0.5)
    assert np.array_equal(kept, np.arange(count + 1))


def test_nms_of_a_batch_is_nms_of_each_image():
    rng, lengths = np.random.default_rng(0), [40, 0, 25]
    boxes = fv.Ragged.from_lengths(scattered(rng, 65), lengths)
    scores = fv.Ragged.from_lengths(rng.random(65), lengths)
    kept = fv.rotated.nms(boxes, scores, 0.3, max_detections=5, score_threshold=0.2)
    assert kept.lengths.tolist() == [5, 0, 5]
    for i, item in enumerate(kept):
        assert item.tolist() == fv.rotated.nms(boxes[i], scores[i], 0.3)[:5].tolist()


def test_refusals():
    boxes = np.ones((3, 5))
    with pytest.raises(ValueError, match=r"rotated.iou: b must .*\[K, 5\]"):
        fv.rotated.iou(boxes, boxes[:, :4])
    with pytest.raises(ValueError, match="paired needs as many boxes in b as in a, got 2 and 3"):
        fv.rotated.iou(boxes, boxes[:2], paired=True)
    with pytest.raises(ValueError, match="overlap must be one of 'iou', 'ios', 'iof'"):
        fv.rotated.iou(boxes, boxes, overlap="giou")
    with pytest.raises(ValueError, match=r"boxes3d.nms: boxes must .*\[R, 7\]"):
        fv.boxes3d.nms(boxes, np.ones(3), 0.5)

"""Arrays as programs really hold them: masked, empty, of integers, or columns of a table."""

import ml_dtypes
import numpy as np
import pytest

import foveal as fv
from cases import CASES
from cases.yolo import V8
from foveal import sparse

BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [0, 0, 5, 4]])
SCORES = np.float32([0.9, 0.8, 0.7])
COORDS = np.int32([[0, 1, 0], [0, 1, 1]])
VALUES = np.float32([[1], [2]])
MAPS = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
PHOTO = np.zeros((4, 4, 3), np.uint8)
ARRAYS = [(name, argument) for name in CASES for argument in CASES[name].sample().arrays()]
masked = np.ma.masked_less


@pytest.mark.parametrize(("name", "argument"), ARRAYS)
def test_a_masked_argument_is_refused(name, argument):
    call = CASES[name].sample()
    with pytest.raises(TypeError, match=f"{name}: {argument}.*got a masked one"):
        call(**{argument: masked(call.arguments[argument], 0)})


@pytest.mark.parametrize("name", ["nms_padded", "yolo_box", "multi_scale_roi_align_backward"])
def test_an_out_of_several_arrays_needs_them_all(name):
    call = CASES[name].sample()
    out = tuple(map(np.zeros_like, call()))
    with pytest.raises(TypeError, match=rf"{name}: out\[{len(out) - 1}\] must be an array"):
        call(out=(*out[:-1], None))
    assert not any(array.any() for array in out)
    assert call(out=out) is out or name == "multi_scale_roi_align_backward"  # That gives a list.


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].takes_out])
def test_a_masked_out_is_refused(name):
    call = CASES[name].sample()
    with pytest.raises(TypeError, match=f"{name}: out.*got a masked one"):
        call(out=CASES[name].out_like(call(), np.ma.array))


@pytest.mark.parametrize(("name", "argument"), ARRAYS)
def test_an_empty_argument_gives_the_references_result_or_an_error(name, argument):
    call = CASES[name].sample().with_rows(argument, 0)
    try:
        expected = call("reference")
    except ValueError:
        with pytest.raises(ValueError, match=f"^{name}: "):
            call()
    else:
        CASES[name].assert_matches(call, call(), expected)


class HidesAMask:
    def __array__(self, dtype=None, copy=None):
        return masked(BOXES, 1)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: fv.nms(BOXES, SCORES, 0.5, classes=masked([0, 1, 1], 1)), "nms: classes"),
        (lambda: fv.box_iou(BOXES, list(masked(BOXES, 1))), "box_iou: boxes2"),
        (lambda: fv.box_iou(HidesAMask(), BOXES), "box_iou: boxes1"),
        (lambda: fv.roi_align(MAPS, [masked(BOXES, 1)], 2), "roi_align: boxes"),
        (lambda: fv.Ragged(masked(BOXES, 1), [0, 3]), "Ragged: values"),
        (lambda: fv.Ragged(BOXES, masked([0, 1, 3], 1)), "Ragged: offsets"),
        (lambda: fv.Ragged.from_list([BOXES, list(masked(BOXES, 1))]), "Ragged: arrays"),
        (lambda: sparse.Tensor(masked(COORDS, 1), VALUES, (1, 2, 2)), "Tensor: coords"),
        (lambda: sparse.Tensor(COORDS, masked(VALUES, 2), (1, 2, 2)), "Tensor: values"),
        (lambda: fv.to(masked(BOXES, 1), "cpu"), "to: obj"),
        (lambda: fv.yolo.preprocess([masked(PHOTO, 1)], V8), "preprocess: images"),
    ],
)
def test_a_masked_array_is_refused(call, name):
    with pytest.raises(TypeError, match=f"{name}.*got a masked one"):
        call()


def test_a_list_that_contains_itself_is_refused():
    boxes = []
    boxes.append(boxes)
    with pytest.raises(ValueError, match="box_iou: boxes1"):
        fv.box_iou(boxes, BOXES)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_subclasses_are_accepted():
    assert fv.nms(np.matrix(BOXES), SCORES, 0.5).tolist() == [0]
    assert fv.nms(fv.Ragged.from_list([np.matrix(BOXES)]), SCORES, 0.5)[0].tolist() == [0]


@pytest.mark.parametrize(
    "dtype", [bool, "i1", "u1", "i2", "u2", "u4", "u8", "f2", "f4", ">f8", ml_dtypes.bfloat16]
)
def test_classes_of_any_type(dtype):
    table = np.array([[7, 0], [7, 1], [7, 1]], dtype)
    assert fv.nms(BOXES, SCORES, 0.5, classes=table[:, 1]).tolist() == [0, 1]
    indices, _ = fv.nms_padded(BOXES, SCORES, 0.5, classes=table[:, 1], max_detections=3)
    assert indices.tolist() == [[0, 1, -1]]


def test_large_and_negative_classes_stay_apart():
    assert fv.nms(BOXES, SCORES, 0.5, classes=[2.0**53, 2.0**53 - 1, -1.0]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("bad", [0.5, np.nan, np.inf, 2.0**63, np.uint64(2**63)])
def test_a_class_that_is_not_a_whole_number_is_refused(bad):
    with pytest.raises(ValueError, match="nms: classes: expected whole numbers") as refusal:
        fv.nms(BOXES, SCORES, 0.5, classes=np.array([0, bad, 1], type(bad)))
    assert str(refusal.value).endswith(f"got {bad}")


def test_columns_of_a_table_with_names():
    table = np.array([[*box, index % 2, "cat"] for index, box in enumerate(BOXES.tolist())], object)
    assert fv.nms(table[:, :4], SCORES, 0.5, classes=table[:, 4]).tolist() == [0, 1]
    assert fv.box_iou(table[:0, :4], BOXES).shape == (0, 3)
    with pytest.raises(TypeError, match="classes: expected floats or integers"):
        fv.nms(BOXES, SCORES, 0.5, classes=table[:, 5])


def test_plain_sequences():
    assert fv.nms(BOXES, SCORES, 0.5, classes=range(3)).tolist() == [0, 1, 2]
    assert fv.roi_align(MAPS, [[0, 1, 2, 3, 4]], 1).item() == 21.5


def test_sizes_may_be_arrays():
    window = {name: np.array([2, 4]) for name in ("kernel_size", "stride")}
    assert fv.im2sequence(MAPS, **window).values.shape == (8, 8)


def test_sizes_are_read_in_order_and_not_by_label():
    class LikeASeries(list):
        def __getitem__(self, label):
            return super().__getitem__(-1 - label)

    assert fv.roi_align(MAPS, [BOXES], LikeASeries([1, 2])).shape == (3, 1, 1, 2)
    assert sparse.voxelize(BOXES, LikeASeries([1, 2]), (0, 0, 0, 8, 8, 8)).tensor.shape == (1, 4, 8)


def test_booleans_are_not_boxes():
    with pytest.raises(TypeError, match="boxes1: expected floats or integers, got bool"):
        fv.box_iou(BOXES > 0, BOXES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint8])
def test_sites_and_pairs_of_any_type(dtype):
    x = sparse.Tensor(COORDS.astype(dtype), VALUES, (1, 2, 2))
    assert sparse.to_dense(x).tolist() == [[[[0, 0], [1, 2]]]]
    book = sparse.rulebook(x, 3, submanifold=True)
    book = sparse.rulebook_from_pairs(x, x, book.pairs.astype(dtype), book.counts.astype(dtype), 3)
    assert sparse.avg_pool(x, book).values.tolist() == [[1.5], [1.5]]


def test_a_site_between_cells_is_refused():
    with pytest.raises(ValueError, match=r"x\.coords: expected whole numbers .* got 0\.5"):
        sparse.to_dense(sparse.Tensor(COORDS / 2, VALUES, (1, 2, 2)))


@pytest.mark.parametrize("none", [[], (), np.array([])])
def test_no_boxes(none):
    assert fv.box_iou(none, BOXES).shape == (0, 3)
    assert fv.box_iou(BOXES, none).shape == (3, 0)
    assert fv.box_convert(none, "xyxy", "xywh").shape == (0, 4)
    assert fv.box_encode(none, none).shape == fv.box_decode(none, none).shape == (0, 4)
    assert fv.box_clip(none, (4, 4)).shape == (0, 4)
    assert fv.box_clip(fv.Ragged(none, [0, 0]), (4, 4))[0].shape == (0, 4)
    assert fv.nms(none, none, 0.5, classes=none).shape == (0,)
    assert fv.nms(fv.Ragged(none, [0, 0]), none, 0.5).lengths.tolist() == [0]
    assert fv.nms_padded(none, none, 0.5, max_detections=2)[0].tolist() == [[-1, -1]]
    for boxes in (none, [none]):
        pooled = fv.roi_align(MAPS, boxes, 2)
        assert pooled.shape == (0, 1, 2, 2)
        assert not fv.roi_align_backward(pooled, boxes, MAPS.shape).any()
        assert fv.multi_scale_roi_align([MAPS], boxes, 2, spatial_scales=[1]).shape == pooled.shape
    assert sparse.voxelize(none, (1, 1, 1), (0, 0, 0, 2, 2, 2)).tensor.nnz == 0


def test_no_boxes_in_place():
    none = np.array([])
    assert fv.box_clip(none, (4, 4), out=none) is none
    assert fv.box_convert(none, "xyxy", "xywh", out=none) is none
    with pytest.raises(ValueError, match=r"out must have shape \[0, 4\], got \[0\]"):
        fv.box_iou(none, np.zeros((4, 4)), out=none)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_integer_boxes_and_points(dtype, backend):
    boxes = np.array([[0, 0, 200, 200], [101, 100, 250, 250]], dtype)
    options = {"backend": backend}
    assert fv.box_iou(boxes, boxes, **options)[0].tolist() == [1, 9900 / 52450]
    assert fv.box_convert(boxes, "xyxy", "cxcywh", **options)[1].tolist() == [175.5, 175, 149, 150]
    deltas = fv.box_encode(boxes, boxes[::-1], **options)
    np.testing.assert_allclose(fv.box_decode(deltas, boxes[::-1], **options), boxes, atol=1e-12)
    assert fv.roi_align(MAPS, [np.array([[1, 2, 3, 4]], dtype)], 1, **options).item() == 21.5
    voxels = sparse.voxelize(boxes[:, :3], (128, 256, 256), (0, 0, 0, 256, 256, 256), **options)
    assert voxels.tensor.values.tolist() == [[50.5, 50, 225]]

    clipped = np.array([[0, 0, 200, 99], [101, 99, 219, 99]], dtype)
    np.testing.assert_array_equal(fv.box_clip(boxes, (100, 220), **options), clipped, strict=True)
    fv.box_clip(boxes, (100, 220), out=boxes, **options)
    np.testing.assert_array_equal(boxes, clipped)


def test_too_many_integers_are_refused_before_they_are_converted():
    rows = np.broadcast_to(np.int8(0), (1 << 40, 5))
    with pytest.raises(ValueError, match="number of boxes must be at most"):
        fv.roi_align(MAPS, rows, 1)
    with pytest.raises(ValueError, match="number of points must be at most"):
        sparse.voxelize(rows, (1, 1), (0, 0, 0, 1, 1, 1))


@pytest.mark.parametrize(
    ("dtype", "last"), [(ml_dtypes.bfloat16, 256), (np.float16, 2048), (np.float32, 2**24)]
)
def test_a_batch_that_outgrows_the_image_index_is_refused(dtype, last):
    boxes = np.array([[last, 0, 0, 1, 1]], dtype)
    grad = np.ones((1, 1, 1, 1), np.float32)
    fits, outgrows = (np.broadcast_to(grad, (last + extra, 1, 1, 1)) for extra in (1, 2))
    assert fv.roi_align(fits, boxes, 1).item() == 1
    one_level = {"spatial_scales": [1]}
    for call in (
        lambda: fv.roi_align(outgrows, boxes, 1),
        lambda: fv.roi_align_backward(grad, boxes, outgrows.shape),
        lambda: fv.multi_scale_roi_align([outgrows], boxes, 1, **one_level),
        lambda: fv.multi_scale_roi_align_backward(grad, boxes, [outgrows.shape], **one_level),
    ):
        with pytest.raises(ValueError, match=f"hold an image index only up to {last}"):
            call()

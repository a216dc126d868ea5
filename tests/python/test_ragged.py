import pickle

import numpy as np
import pytest

import foveal as fv

VALUES = np.arange(10.0).reshape(5, 2)


@pytest.mark.parametrize(
    "batch",
    [
        fv.Ragged(VALUES, [0, 2, 2, 5]),
        fv.Ragged(VALUES, np.array([0, 2, 2, 5], np.int32)),
        fv.Ragged.from_lengths(VALUES, np.array([2, 0, 3], np.uint8)),
        fv.Ragged.from_list([VALUES[:2], np.array([]), VALUES[2:].tolist()]),
    ],
)
def test_every_way_of_making_one(batch):
    assert len(batch) == 3
    assert batch.offsets.tolist() == [0, 2, 2, 5]
    assert batch.lengths.tolist() == [2, 0, 3]
    assert [item.tolist() for item in batch] == [VALUES[:2].tolist(), [], VALUES[2:].tolist()]
    assert batch[-1].tolist() == batch[2].tolist()
    with pytest.raises(IndexError):
        batch[3]


def test_values_are_not_copied():
    assert fv.Ragged(VALUES, [0, 5]).values is VALUES


def test_a_list_of_empty_items_holds_no_boxes():
    assert fv.Ragged.from_list([]).values.shape == (0, 4)
    assert fv.Ragged.from_list([[], np.array([])]).values.shape == (0, 4)
    assert fv.Ragged.from_list([np.zeros((0, 7))]).values.shape == (0, 7)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fv.Ragged(VALUES, []), ValueError, "from 0 to the 5 rows"),
        (lambda: fv.Ragged(VALUES, [1, 5]), ValueError, "from 0 to the 5 rows"),
        (lambda: fv.Ragged(VALUES, [0, 6, 5]), ValueError, "must not decrease"),
        (lambda: fv.Ragged(VALUES, [0.0, 5.0]), TypeError, "offsets must be integers"),
        (lambda: fv.Ragged(VALUES, [[0, 5]]), ValueError, "offsets must have one axis"),
        (lambda: fv.Ragged(3.0, [0]), ValueError, "values must be an array"),
        (lambda: fv.Ragged.from_lengths(VALUES, [6, -1]), ValueError, "lengths"),
        (lambda: fv.Ragged.from_list([VALUES, VALUES.T]), ValueError, r"\[5, 2\] and \[2, 5\]"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_offsets_changed_later_are_still_refused():
    batch = fv.Ragged(np.zeros((2, 4)), [0, 2])
    batch.offsets[1] = 1000
    with pytest.raises(ValueError, match="offsets of boxes must end at its 2 rows"):
        fv.box_clip(batch, [[4, 4]])


def test_pickle_names_only_the_public_class():
    stored = pickle.dumps(fv.Ragged(VALUES, [0, 1, 5]), protocol=0)
    assert stored.startswith(b"cfoveal\nRagged\n")
    assert pickle.loads(stored)[1].tolist() == VALUES[1:].tolist()


def test_a_batch_has_offsets_of_its_own():
    offsets = np.array([0, 1, 3])
    batch = fv.Ragged(np.ones((3, 4)), offsets)
    offsets[1] = 2
    fv.box_clip(batch, [[4, 4]] * 2).offsets[1] = 0
    fv.box_convert(batch, "xyxy", "xywh").offsets[1] = 0
    fv.to(batch, "cpu").offsets[1] = 0
    assert batch.lengths.tolist() == [1, 2]

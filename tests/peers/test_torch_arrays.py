"""torch tensors in the array API: writes that autograd must see, and tensors without memory."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import foveal as fv
from cases import CASES
from cases.call import arrays_in, bits_of
from torch_inputs import as_tensor


@pytest.mark.parametrize("name", CASES)
def test_tensors_give_tensors_with_the_bits_that_numpy_gets(name):
    call = CASES[name].sample()
    result = call.map(as_tensor)()
    assert {type(array) for array in arrays_in(result)} == {torch.Tensor}
    assert bits_of(result) == bits_of(call.map(np.ascontiguousarray)())


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].takes_out])
def test_autograd_notices_a_write_to_out(name):
    call, weight = CASES[name].sample().map(as_tensor), torch.ones((), requires_grad=True)
    out = CASES[name].out_like(call(), torch.clone)
    losses = [(weight * tensor).sum() for tensor in arrays_in(out)]
    call(out=out)
    assert losses
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("kind", [torch.Tensor, type("Subclass", (torch.Tensor,), {})])
def test_only_a_write_counts_as_one(kind):
    boxes = torch.ones(2, 4).as_subclass(kind)
    version = boxes._version
    fv.box_clip(boxes, (4, 4))
    with pytest.raises(ValueError, match="im_info"):
        fv.box_clip(boxes, (4, -4), out=boxes)
    assert boxes._version == version
    fv.box_clip(boxes, (4, 4), out=boxes)
    assert boxes._version > version


def test_an_inference_tensor_is_written():
    with torch.inference_mode():
        boxes = torch.full((1, 4), 9.0)
        assert fv.box_clip(boxes, (4, 4), out=boxes).tolist() == [[3] * 4]


def faked(function, rois):
    with FakeTensorMode() as mode:
        return function(mode.from_tensor(rois))


@pytest.mark.parametrize(
    "run",
    [
        lambda function, rois: torch.func.functionalize(function)(rois),
        lambda function, rois: torch.vmap(function)(rois[None]),
        lambda function, rois: torch.func.grad(lambda x: function(x.detach()).sum())(rois),
        lambda function, rois: function(rois.to("meta")),
        lambda function, rois: function(torch._efficientzerotensor(rois.shape)),
        faked,
    ],
)
@pytest.mark.parametrize("columns", [slice(0, 4), slice(1, 5)])
def test_a_tensor_without_memory_is_refused(run, columns):
    with pytest.raises(ValueError, match="box_convert: boxes"):
        run(lambda rois: fv.box_convert(rois[:, columns], "xyxy", "xywh"), torch.ones(3, 5))


@pytest.mark.parametrize("nbytes", [0, 56])
def test_a_tensor_whose_storage_has_shrunk_is_refused(nbytes):
    boxes = torch.ones(3, 5)[:, 1:]
    boxes.untyped_storage().resize_(nbytes)
    with pytest.raises(ValueError, match=r"box_clip: boxes: .* too small"):
        fv.box_clip(boxes, (4, 4))
    with pytest.raises(ValueError, match=r"box_clip: out: .* too small"):
        fv.box_clip(torch.ones(3, 4), (4, 4), out=boxes)


def test_a_sparse_tensor_is_refused():
    with pytest.raises(ValueError, match="box_clip: boxes"):
        fv.box_clip(torch.ones(3, 4).to_sparse(), (4, 4))


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.uint8])
def test_classes_of_any_type(dtype):
    boxes, scores = torch.tensor([[0.0, 0, 4, 4]] * 3), torch.tensor([0.9, 0.8, 0.7])
    classes = torch.tensor([0, 1, 1], dtype=dtype)
    assert fv.nms(boxes, scores, 0.5, classes=classes).tolist() == [0, 1]
    none = torch.tensor([], dtype=dtype)
    assert fv.nms(none.float(), none.float(), 0.5, classes=none).shape == (0,)


def test_a_write_to_a_results_sites_leaves_the_rulebook():
    sites = torch.tensor([[0, 0, 0], [0, 0, 1]])
    x = fv.sparse.Tensor(sites, torch.ones(2, 1), (1, 1, 8))
    book = fv.sparse.rulebook(x, 3, submanifold=True)
    y = fv.sparse.max_pool(x, book)
    y.coords[:, 2] = 7 - y.coords[:, 2]
    book.output_coords.zero_()
    with pytest.raises(ValueError, match="must be the rulebook's input sites"):
        fv.sparse.max_pool(y, book)
    assert torch.equal(fv.sparse.max_pool(x, book).coords, sites)


def test_nms_where_subnormals_are_flushed_and_no_pivot_lies_between_corners():
    x = 10.0 + 3 * torch.arange(300)
    apart = torch.stack([x, 0 * x, x + 1, 0 * x + 1], 1)
    alike = torch.tensor([[0, 0, 1, 1], [1.5e-38, 0, 1, 1]]).repeat(100, 1)
    scores = -torch.arange(500, dtype=torch.float64)
    torch.set_flush_denormal(True)
    try:
        kept = fv.nms(torch.cat([apart, alike]), scores, 0.5)
    finally:
        torch.set_flush_denormal(False)
    assert kept.tolist() == list(range(301))

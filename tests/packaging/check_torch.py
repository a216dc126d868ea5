"""Tries an installed foveal under whichever torch this environment has."""

import torch
import torchvision
from torch.testing import assert_close

import foveal.torch as ft

torch.manual_seed(0)
x = torch.randn(1, 40, 64, 64, requires_grad=True)
corners = torch.rand(200, 2) * 40
boxes = torch.cat([corners, corners + 1 + torch.rand(200, 2) * 20], dim=1)
scores = torch.rand(200)


def detect(ops):
    kept = ops.clip_boxes_to_image(boxes, (50, 50))[ops.nms(boxes, scores, 0.5)]
    pool = ops.MultiScaleRoIAlign(["0", "1"], 7, 2, canonical_scale=10, canonical_level=1)
    pyramid = pool({"0": x, "1": x[..., ::2, ::2]}, [kept], [(64, 64)])
    pooled = pyramid + ops.roi_align(x, [kept], 7)
    return ops.box_iou(kept, boxes), pooled, torch.autograd.grad(pooled.square().sum(), x)


expected = detect(torchvision.ops)
assert_close(detect(ft), expected, rtol=1e-4, atol=1e-4)
with ft.patch_torchvision():
    assert_close(detect(torchvision.ops), detect(ft), rtol=1e-4, atol=1e-4)
    for pool in (
        torchvision.ops.roi_align,
        torch.jit.script(torchvision.ops.roi_align),
        torch.compile(torchvision.ops.roi_align, fullgraph=True, backend="aot_eager"),
    ):
        assert torch.equal(pool(x, [boxes], 7), ft.roi_align(x, [boxes], 7))
    assert len(torchvision.ops.nms(boxes, scores * torch.nan, 0.5)) > 0  # foveal would keep none.
assert not torch.equal(torchvision.ops.roi_align(x, [boxes], 7), ft.roi_align(x, [boxes], 7))
assert x.untyped_storage().resizable()

compiled = torch.compile(ft.roi_align, fullgraph=True, backend="aot_eager")
assert_close(compiled(x, [boxes], 7), ft.roi_align(x, [boxes], 7), rtol=0, atol=0)
cross = torch.tensor([[0.0, 0, 6, 2, 30], [0, 0, 6, 2, 120]])  # Older torchvisions lack these.
compiled = torch.compile(ft.box_iou, fullgraph=True, backend="aot_eager")
assert_close(compiled(cross, cross, "cxcywhr"), torch.tensor([[1, 0.2], [0.2, 1]]))
slope = torch.func.grad(lambda maps: ft.roi_align(maps, [boxes], 7).sum())(x.detach())
assert_close(slope, torch.autograd.grad(ft.roi_align(x, [boxes], 7).sum(), x)[0])
assert_close(ft.im2sequence(x, 2)[0], torch.nn.functional.unfold(x, 2)[0].T)

dense = torch.randn(1, 6, 6, 6, 3) * (torch.rand(1, 6, 6, 6, 1) < 0.2)
layer = ft.SparseConv3d(3, 4, 3, stride=2, bias=False)
ours = layer(ft.SparseConvTensor.from_dense(dense)).dense()
theirs = torch.nn.functional.conv3d(dense.movedim(-1, 1), layer.weight.movedim(-1, 1), stride=2)
assert_close(ours, theirs)
assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (ours, theirs)))
print(f"{ft.__file__} works under torch {torch.__version__}")

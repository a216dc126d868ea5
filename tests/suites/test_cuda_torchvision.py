"""foveal.torch and the patch beside torchvision's CUDA kernels. Skipped without a GPU."""

import math

import pytest

from environment import absence_of

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
ops = pytest.importorskip("torchvision.ops")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

import foveal.torch as ft  # noqa: E402
from torch_inputs import kernels_run, noise, random_boxes, with_gradients  # noqa: E402

# Large enough for the patch to take them.
BOXES, SCORES = random_boxes(3000, side=60).cuda(), noise(3000).cuda()
ROIS = torch.nn.functional.pad(BOXES, (1, 0))
CLOSE = {"rtol": 1e-4, "atol": 2e-3}  # torchvision sums thousands of gradients in any order.


def on_cuda():
    return ft.patch_torchvision(devices=["cuda"])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_are_torchvisions(layout):
    maps = {
        str(side): noise(1, 64, side, side).cuda().contiguous(memory_format=layout).requires_grad_()
        for side in (32, 16)
    }

    def run(kind):
        pool = kind.MultiScaleRoIAlign(list(maps), 7, 2, canonical_scale=30, canonical_level=3)
        return (
            kind.batched_nms(BOXES, SCORES, SCORES.round().long(), 0.4),
            kind.box_iou(BOXES, kind.clip_boxes_to_image(BOXES, (90, 70))),
            with_gradients(pool(maps, [BOXES], [(128, 128)]), maps.values()),
        )

    with ft.patch_torchvision(devices=["cpu"]), kernels_run() as ran:
        expected = run(ops)
    assert not ran
    with on_cuda(), kernels_run() as ran:
        torch.testing.assert_close(run(ops), expected, **CLOSE)
    assert set(ran) == {"nms", "roi_align", "roi_align_backward"}
    torch.testing.assert_close(run(ft), expected, **CLOSE)


@pytest.mark.parametrize("spoiled", ["boxes", "scores"])
def test_nms_of_values_that_are_not_finite_is_torchvisions(spoiled):
    arguments = {"boxes": BOXES.clone(), "scores": SCORES.clone(), "iou_threshold": 0.4}
    arguments[spoiled][7] = math.nan
    expected = ops.nms(**arguments)
    assert 7 in expected
    with on_cuda():
        assert ops.nms(**arguments).equal(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0.4, 0.7])  # float32 rounds one up, and one down.
def test_nms_of_an_iou_that_equals_the_threshold_is_torchvisions(dtype, threshold):
    pair = torch.tensor([[0, 0, 10, 1], [0, 0, round(10 * threshold), 1]], dtype=dtype)
    boxes = (pair + 20 * torch.arange(500).view(-1, 1, 1)).flatten(0, 1).cuda()
    scores = torch.arange(1000, dtype=dtype).cuda()
    expected = ops.nms(boxes, scores, threshold)
    with on_cuda(), kernels_run() as ran:
        assert ops.nms(boxes, scores, threshold).equal(expected)
    assert ran == ["nms"]


def test_a_graph_captures_the_patched_roi_align():
    x, graph = noise(1, 64, 32, 32).cuda().requires_grad_(), torch.cuda.CUDAGraph()

    def step():
        pooled = ops.roi_align(x, ROIS, 7, 0.25)
        return pooled.detach(), *torch.autograd.grad(pooled.square().mean(), x)

    with on_cuda(), kernels_run() as ran, torch.cuda.graph(graph):
        captured = step()
    assert ran == ["roi_align", "roi_align_backward"]
    x.detach().uniform_()
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=1e-4, atol=1e-5)


def test_an_image_outside_the_batch_is_reported_by_the_next_nms():
    rois = ROIS.clone()
    rois[5, 0] = 9
    with on_cuda():
        assert not ops.roi_align(noise(1, 64, 32, 32).cuda(), rois, 7)[5].any()
        with pytest.raises(ValueError, match=r"earlier call of roi_align, .* image \(box 5\)"):
            ops.nms(BOXES, SCORES, 0.4)

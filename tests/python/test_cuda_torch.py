"""foveal.torch on CUDA tensors. Skipped where there is no GPU."""

import copy

import pytest

from device_calls import absence_of

if reason := absence_of("cuda"):
    pytest.skip(reason, allow_module_level=True)
torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
if not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

import foveal.torch as ft  # noqa: E402
from torch_inputs import (  # noqa: E402
    kernels_run,
    noise,
    random_boxes,
    random_sparse,
    u_net,
    with_gradients,
)


def test_patched_operators_give_torchvisions_results_and_gradients():
    boxes, scores = random_boxes(300, side=60).cuda(), noise(300).cuda()
    maps = {str(side): noise(1, 8, side, side).cuda().requires_grad_() for side in (32, 16)}

    def run(ops=torchvision.ops):
        pool = ops.MultiScaleRoIAlign(list(maps), 3, 2, canonical_scale=30, canonical_level=3)
        return (
            ops.batched_nms(boxes, scores, scores.round().long(), 0.4),
            ops.box_iou(boxes, ops.clip_boxes_to_image(boxes, (90, 70))),
            with_gradients(pool(maps, [boxes], [(128, 128)]), maps.values()),
        )

    expected = run()
    with ft.patch_torchvision(), kernels_run() as ran:
        run()
    assert not ran
    with ft.patch_torchvision(devices=["cuda"]), kernels_run() as ran:
        torch.testing.assert_close(run(), expected, rtol=1e-4, atol=1e-4)
    assert set(ran) == {"nms", "roi_align", "roi_align_backward"}
    torch.testing.assert_close(run(ft), expected, rtol=1e-4, atol=1e-4)


def test_a_sparse_network_gives_what_it_does_on_the_host():
    torch.manual_seed(0)
    model, x = u_net(ft), random_sparse(150, 3)

    def run(device):
        network, features = copy.deepcopy(model).to(device), x.features.to(device)
        y = network(ft.SparseConvTensor(features, x.indices.to(device), x.spatial_shape, 2))
        return with_gradients(y.dense(), [features, *network.parameters()])

    torch.testing.assert_close(run("cuda"), run("cpu"), rtol=1e-4, atol=1e-4, check_device=False)

"""Whole networks, and the patch that routes torchvision's through foveal."""

import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection import faster_rcnn, rpn

import foveal as fv
import foveal.torch as ft
from networks import MaskRcnn, Second, import_spconv, one_thread
from real_data import real_data
from torch_inputs import kernels_run, noise


def operators_in(run):
    """What `run` returns, and the foveal operators in its profile."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = run()
    names = {event.name for event in profile.events()}
    return result, {name for name in names if name.startswith("foveal::")}


def gradients_of(network):
    return {name: parameter.grad for name, parameter in network.model.named_parameters()}


def assert_gradients_close(ours, theirs):
    """By norm, because a rounding error that flips a ReLU moves a few elements by much more."""
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert (ours[name] - expected).norm() <= 2e-3 * expected.norm(), name


@pytest.fixture(scope="module")
def mask_rcnn():
    return MaskRcnn(
        real_data("images/traffic.jpg"),
        min_size=192,
        rpn_post_nms_top_n_test=100,
        box_batch_size_per_image=64,
        box_detections_per_img=10,
    )


def test_patched_mask_rcnn_detects_the_same(mask_rcnn):
    expected = mask_rcnn.detect()
    with ft.patch_torchvision():
        found, called = operators_in(mask_rcnn.detect)
    assert called == {"foveal::roi_align", "foveal::nms"}
    assert len(expected["boxes"]) == 10
    assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_patched_mask_rcnn_trains_the_same(mask_rcnn):
    expected, expected_gradients = mask_rcnn.train_step(), gradients_of(mask_rcnn)
    with ft.patch_torchvision(), kernels_run() as ran:
        losses = mask_rcnn.train_step()
    assert set(ran) == {"nms", "roi_align", "roi_align_backward"}
    assert_close(losses, expected)
    assert_gradients_close(gradients_of(mask_rcnn), expected_gradients)


def second_and_spconvs(sweep):
    points = fv.io.read_points(real_data(sweep))
    ours, theirs = (Second(points, kind) for kind in (ft, import_spconv()))
    ours.model.load_state_dict(theirs.model.state_dict())
    return ours, theirs


def test_second_with_spconvs_weights_gives_its_output():
    ours, theirs = second_and_spconvs("lidar/kitti_000000_360.bin")
    with one_thread():
        expected = theirs.infer()
    assert expected.shape == (1, 128, 2, 200, 176)
    assert expected.count_nonzero() > 100_000
    assert_close(ours.infer(), expected, rtol=1e-4, atol=1e-4)


def test_second_gives_spconvs_gradients():
    """In float64, where no rounding error flips a ReLU."""
    ours, theirs = second_and_spconvs("lidar/kitti_000008_front.bin")
    for network in (ours, theirs):
        network.model.double()
        network.voxels = network.voxels.replace_feature(network.voxels.features.double())
    with one_thread():
        expected = theirs.train_step()
    assert_close(ours.train_step(), expected)
    assert_close(gradients_of(ours), gradients_of(theirs), rtol=1e-8, atol=1e-10)


def test_torchvisions_models_take_foveals_pooler():
    backbone = torch.nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    model = faster_rcnn.FasterRCNN(
        backbone,
        min_size=64,
        rpn_anchor_generator=rpn.AnchorGenerator(((16,),), ((1.0,),)),
        box_roi_pool=ft.MultiScaleRoIAlign(["0"], 7, 2),
        box_head=torch.nn.Flatten(),
        box_predictor=faster_rcnn.FastRCNNPredictor(196, 2),
    ).eval()
    assert "foveal::multi_scale_roi_align" in operators_in(lambda: model([noise(3, 64, 64)]))[1]

"""A two-stage detector like PaddleDetection's, on Paddle's operators and on foveal's."""

import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.vision import ops

import foveal.paddle as fp

SIDE = 32


class Detector(paddle.nn.Layer):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.offsets = paddle.nn.Conv2D(3, 18, 3, stride=4, padding=1)
        self.stem = kind.DeformConv2D(3, 8, 3, stride=4, padding=1)
        self.rpn = paddle.nn.Conv2D(8, 15, 1)
        self.pools = paddle.nn.LayerList([kind.RoIAlign(2, 1 / 4), kind.RoIPool(2, 1 / 8)])
        self.head = paddle.nn.Linear(32, 15)

    def forward(self, images):
        kind = self.kind
        fine = self.stem(images, self.offsets(images))
        maps, rpn = (fine, paddle.nn.functional.avg_pool2d(fine, 2)), self.rpn(fine)
        anchors, variances = kind.prior_box(fine, images, [16], aspect_ratios=[2], flip=True)
        sizes = paddle.full([2, 2], SIDE, "float32")
        rois, _, counts = kind.generate_proposals(
            rpn[:, :3],
            rpn[:, 3:],
            sizes,
            anchors * SIDE,
            variances,
            100,
            12,
            0.7,
            8.5,
            1,
            False,
            True,
        )
        levels, order, numbers = kind.distribute_fpn_proposals(rois, 2, 3, 3, 15, rois_num=counts)
        pooled = [self.pools[i](maps[i], levels[i], numbers[i]) for i in range(2)]
        outputs = self.head(paddle.gather(paddle.concat(pooled), order).flatten(1))
        deltas = outputs[:, 3:].reshape([-1, 3, 4])
        boxes = kind.box_coder(rois, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", axis=1)
        return outputs, boxes[:, 0][kind.nms(boxes[:, 0], 0.3, outputs[:, 0])]


def training_step(model):
    paddle.seed(1)
    outputs, boxes = model(paddle.randn([2, 3, SIDE, SIDE]))
    outputs.square().mean().backward()
    grads = [model.offsets.weight.grad, model.stem.weight.grad]
    return [result.numpy() for result in (outputs, boxes, *grads)]


def under_amp(model):
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        return training_step(model)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "step",
    [training_step, under_amp, lambda model: training_step(paddle.jit.to_static(model))],
    ids=["dynamic", "amp", "to_static"],
)
def test_a_training_step_is_paddles(step):
    paddle.seed(0)
    theirs, ours = Detector(ops), Detector(fp)
    ours.set_state_dict(theirs.state_dict())
    for got, expected in zip(step(ours), training_step(theirs), strict=True):
        assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_a_static_graph_is_refused(tmp_path):
    spec = [paddle.static.InputSpec([2, 3, SIDE, SIDE])]
    with pytest.raises(TypeError, match=r"deform_conv2d: foveal\.paddle needs dynamic mode"):
        paddle.jit.save(Detector(fp), str(tmp_path / "model"), spec)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("pool", [fp.roi_align, fp.roi_pool, fp.psroi_pool])
def test_narrow_features_keep_their_type(pool, dtype):
    x = paddle.ones([1, 4, 4, 4]).astype(dtype)
    x.stop_gradient = False
    pooled = pool(x, paddle.to_tensor([[0.0, 0, 3, 3]]), paddle.to_tensor([1]), 2)
    pooled.astype("float32").sum().backward()
    assert pooled.dtype == x.grad.dtype == x.dtype
    assert_allclose(x.grad.astype("float32").sum(), pooled.size, rtol=1e-2)

import paddle
import pytest

import foveal as fv


def test_autograd_notices_a_write_to_out():
    boxes, weight = paddle.full([1, 4], 9.0), paddle.to_tensor(1.0, stop_gradient=False)
    loss = (weight * boxes).sum()
    assert fv.box_clip(boxes, (4, 4), out=boxes).tolist() == [[3] * 4]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

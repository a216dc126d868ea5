"""Seeded inputs that the tests of foveal.torch share, and helpers that observe a call."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch

import foveal as fv
import foveal.torch as ft


def as_tensor(array, device="cpu"):
    """A contiguous copy. Through float32, since torch does not know NumPy's bfloat16."""
    wide = array.astype("float32") if array.dtype.name == "bfloat16" else array
    return torch.from_numpy(wide.copy()).to(device, getattr(torch, array.dtype.name))


def noise(*shape, seed=0, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), **options)


def random_boxes(count, side=40.0, seed=0, dtype=torch.float32):
    """[count, 4], with corners and sides of up to `side`."""
    numbers = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return side * torch.cat([numbers[:, :2], numbers[:, :2] + 0.02 + numbers[:, 2:] ** 2], dim=1)


def rotated_boxes(count, seed=0, dtype=torch.float32):
    """[count, 5] in torchvision's "cxcywhr", most of which overlap."""
    numbers = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return numbers * torch.tensor([20, 20, 30, 30, 1000]) + torch.tensor([0, 0, 2, 2, -500])


def random_sparse(count, channels, shape=(2, 7, 8, 9), seed=0, kind=ft, dtype=torch.float32):
    """A tensor of foveal's or spconv's kind with unsorted sites, whose features require grad."""
    generator = torch.Generator().manual_seed(seed)
    cells = torch.randperm(torch.Size(shape).numel(), generator=generator)[:count]
    indices = torch.stack(torch.unravel_index(cells, shape), dim=1).int()
    features = noise(count, channels, seed=seed, dtype=dtype).requires_grad_()
    return kind.SparseConvTensor(features, indices, list(shape[1:]), shape[0])


def with_gradients(outputs, inputs):
    """The outputs, and the gradients for the inputs of a fixed mixture of them."""
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    loss = sum((y * noise(*y.shape, seed=9).to(y)).sum() for y in outputs)
    return [y.detach() for y in outputs], torch.autograd.grad(loss, list(inputs))


def compiled(model, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(model, backend=backend, **options)


@contextmanager
def kernels_run():
    """Lists the calls that the kernels behind `patch_torchvision` complete."""
    ran = []

    def record(kernel, *arguments, **options):
        result = kernel(*arguments, **options)
        ran.append(kernel.__name__)
        return result

    with ExitStack() as stack:
        pooling = [getattr(fv, name) for name in dir(fv) if name.startswith(("roi_", "ps_roi_"))]
        for kernel in (fv.nms, *pooling):
            stack.enter_context(mock.patch.object(fv, kernel.__name__, partial(record, kernel)))
        for kernel in (fv.deform_conv2d, fv.deform_conv2d_backward):
            stack.enter_context(mock.patch.object(fv, kernel.__name__, partial(record, kernel)))
        iou = partial(record, fv.rotated.iou)
        stack.enter_context(mock.patch.object(fv.rotated, "iou", iou))
        yield ran


def outcome(run):
    try:
        return run()
    except Exception as error:
        return type(error), str(error)


def assert_same_outcome(found, expected, **options):
    """The same error, or results that are close by the options of `assert_close`."""
    if isinstance(expected, tuple) and isinstance(expected[0], type):
        assert found == expected
    else:
        torch.testing.assert_close(found, expected, equal_nan=True, **options)


def assert_unchanged(run):
    """Returns the names of the foveal kernels that ran."""
    expected = outcome(run)
    with ft.patch_torchvision(), kernels_run() as ran:
        found = outcome(run)
    assert_same_outcome(found, expected, check_stride=True)
    return set(ran)


def u_net(kind, channels=3):
    """Every sort of sparse layer, from foveal.torch or spconv.pytorch."""
    return kind.SparseSequential(
        kind.SubMConv3d(channels, 8, 3, indice_key="fine"),
        torch.nn.BatchNorm1d(8),
        torch.nn.ReLU(inplace=True),
        kind.SparseConv3d(8, 6, 3, stride=2, padding=1, indice_key="down"),
        kind.SubMConv3d(6, 5, 1),
        torch.nn.Softplus(),
        kind.SparseMaxPool3d(2, padding=1, indice_key="pool"),
        kind.SparseInverseConv3d(5, 7, 2, indice_key="pool"),
        kind.SparseInverseConv3d(7, 4, 3, indice_key="down"),
        kind.SubMConv3d(4, 2, 3, indice_key="fine"),
    )


def operator_schemas():
    """Those of torch.ops.foveal, which exported programs hold."""
    schemas = map(str, torch._C._jit_get_all_schemas())
    return sorted(schema for schema in schemas if schema.startswith("foveal::"))

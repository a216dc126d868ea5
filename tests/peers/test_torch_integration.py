"""foveal.torch under torch's own machinery."""

import copy
import multiprocessing
import os
import pickle
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import foveal as fv
import foveal.torch as ft
from environment import run_python
from foveal.torch import _sparse_ops
from torch_inputs import compiled, noise, random_boxes, random_sparse, u_net, with_gradients

EXACTLY = {"rtol": 0, "atol": 0}


def operator_calls():
    """Small float64 arguments. The backward operators are checked through their forwards."""

    def floats(*shape):
        return noise(*shape, dtype=torch.float64).requires_grad_()

    x = floats(2, 3, 5, 6)
    x_last = x.detach().to(memory_format=torch.channels_last).requires_grad_()
    boxes = random_boxes(4, 4, dtype=torch.float64)
    rois = torch.cat([torch.tensor([[0], [1], [1], [0]]), boxes], dim=1)
    turned = torch.cat([rois, torch.tensor([[0.3], [-2], [0], [5]])], dim=1)
    pair = [each[None].clone().requires_grad_() for each in (boxes, boxes + 0.3)]
    window = [2, 3, 2, 1, 1, 1, 1, 1, 1, 0, 0, 2]
    shape = [2, 3, 4, 5]
    sparse = random_sparse(12, 2, shape, dtype=torch.float64)
    features, inputs = sparse.features, sparse.indices
    geometry = (shape, [3] * 3 + [2] * 3 + [1] * 6)
    outputs = _sparse_ops.output_sites(inputs, *geometry, "regular")
    sites = (inputs, outputs, *geometry)
    weights = (floats(2, 3, 3, 3, 2), floats(2))
    return {
        "roi_align": (x, rois, [2, 3], 1.0, 2, False),
        "roi_align, channels-last": (x_last, rois, [2, 3], 1.0, 0, True),
        "roi_align, no boxes": (x, rois[:0], [2, 3], 1.0, 0, True),
        "roi_align_rotated": (x, turned, [2, 3], 1.0, 2, False),
        "roi_align_rotated, channels-last": (x_last, turned, [2, 3], 1.0, 0, True),
        "roi_pool": (x, rois, [2, 3], 1.0),
        "roi_pool_with_argmax": (x_last, rois, [2, 3], 1.0),
        "ps_roi_pool": (x, rois, [1, 3], 1.0),
        "ps_roi_align": (x_last, rois, [3, 1], 1.0, 2, True),
        "multi_scale_roi_align": ([x, floats(2, 3, 3, 3)], rois, [2, 2], [1, 0.5], 2, 1.5, 1),
        "nms": (boxes, noise(4), torch.tensor([0, 1, 0, 0]), 0.1),
        "box_convert": (pair[0], "xyxy", "cxcywh"),
        "clip_boxes": (pair[0], 3, 4),
        "box_iou": tuple(pair),
        "rotated_iou": (rois[None], rois[None, :3] + 0.3, "iou", False),
        "rotated_nms": (rois, noise(len(rois)), None, 0.1),
        "boxes3d_iou": (noise(4, 7).abs(), noise(4, 7, seed=1).abs(), False, True),
        "boxes3d_nms": (noise(4, 7).abs(), noise(4), torch.tensor([0, 1, 0, 0]), 0.1, True),
        "voxelize": (noise(50, 4), [1, 1, 1], [-2, -2, -2, 2, 2, 2], 3, 20),
        "im2sequence": (x_last, None, window),
        "im2sequence, sizes": (x, torch.tensor([[5, 3], [2, 6]]), window),
        "sparse_sites": (inputs, *geometry, "regular"),
        "sparse_conv": (features, *weights, inputs, *sites, "regular"),
        "sparse_conv, inverse": (floats(len(outputs), 2), *weights, outputs, *sites, "inverse"),
        "sparse_avg_pool": (features, *sites),
        "sparse_max_pool": (features, *sites),
        "sparse_to_dense": (features, inputs, shape, True),
        "sparse_to_dense, channels-last": (features, inputs, shape, False),
    }


CALLS = operator_calls()
NOT_DIFFERENTIABLE = ("nms", "sparse_sites", "voxelize")
NOT_DIFFERENTIABLE += ("rotated_iou", "rotated_nms", "boxes3d_iou", "boxes3d_nms")


def operator_of(case):
    return getattr(torch.ops.foveal, case.partition(",")[0]).default


@pytest.mark.parametrize("case", CALLS)
def test_opcheck(case):
    assert set(torch.library.opcheck(operator_of(case), CALLS[case]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("case", [case for case in CALLS if case not in NOT_DIFFERENTIABLE])
def test_gradcheck(case):
    operator, arguments = operator_of(case), CALLS[case]
    if case == "multi_scale_roi_align":
        assert torch.autograd.gradcheck(lambda *maps: operator(maps, *arguments[1:]), arguments[0])
    else:
        assert torch.autograd.gradcheck(operator, arguments)
    if case in ("roi_align", "roi_align_rotated", "im2sequence") or case.startswith(
        "sparse_to_dense"
    ):
        assert torch.autograd.gradgradcheck(operator, arguments, fast_mode=True)


class Detector(nn.Module):
    """Uses every operator."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = ft.MultiScaleRoIAlign(["0", "1"], 2, 2, canonical_scale=6, canonical_level=1)
        self.align = ft.RoIAlign(2, 1.0, 0)
        self.align_rotated = ft.RoIAlignRotated(2, 0.5)
        self.backbone = u_net(ft)

    def forward(self, image, boxes, features, indices):
        x = self.stem(image)
        boxes = ft.clip_boxes_to_image(boxes, image.shape[2:])
        kept = boxes[ft.nms(boxes, ft.box_iou(boxes, boxes).sum(1), 0.5)]
        kept = kept[ft.batched_nms(kept, kept[:, 0], kept[:, 1] > 5, 0.3)]
        pooled = self.pool({"0": x, "1": x[..., ::2, ::2]}, [kept], [image.shape[2:]])
        grid = self.backbone(ft.SparseConvTensor(features, indices, [7, 8, 9], 2)).dense()
        turned = self.align_rotated(x, [torch.cat([kept, kept[:, :1]], dim=1)])
        return pooled, self.align(x, [kept]), turned, ft.im2sequence(x, 2)[0], grid


def sample(boxes=9, sites=60, seed=0):
    sparse = random_sparse(sites, 3, seed=seed)
    image = noise(1, 3, 16, 16, seed=seed)
    return image, random_boxes(boxes, 10, seed), sparse.features.detach(), sparse.indices


def step(model, inputs):
    return with_gradients(model(*inputs), model.parameters())


def test_torch_func_gives_autograds_gradients():
    model, (image, boxes, *sparse) = Detector().eval(), sample()

    def loss_at(parameters, corners):
        outputs = torch.func.functional_call(model, parameters, (image, corners, *sparse))
        clipped = ft.clip_boxes_to_image(corners, (16, 16))
        return sum(y.square().sum() for y in (*outputs, ft.box_iou(clipped, corners)))

    parameters = dict(model.named_parameters())
    found, for_boxes = torch.func.grad(loss_at, argnums=(0, 1))(parameters, boxes)
    wanted = [*parameters.values(), boxes.requires_grad_()]
    expected = torch.autograd.grad(loss_at(parameters, boxes), wanted)
    assert_close([*found.values(), for_boxes], expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_maps_over_a_batch():
    x, boxes = noise(3, 1, 2, 6, 6), [random_boxes(3, 3)]

    def pool(image):
        return ft.roi_align(image, boxes, 2)

    assert_close(torch.vmap(pool)(x), torch.stack([pool(image) for image in x]))
    assert_close(torch.func.jacrev(pool)(x[0]), torch.autograd.functional.jacobian(pool, x[0]))


def test_torch_func_takes_second_derivatives_where_there_are_any():
    x, boxes = noise(1, 2, 6, 6), [random_boxes(3, 3)]

    def curvature(pool):
        slope = torch.func.grad(lambda x: pool(x).square().sum() / 2)
        return slope(x), torch.func.grad(lambda other: (slope(other) * x).sum())(x + 1)

    # Both are the same symmetric matrix times x.
    assert_close(*curvature(lambda x: ft.roi_align(x, boxes, 2)))
    with pytest.raises(RuntimeError, match="multi_scale_roi_align_backward has no derivative"):
        curvature(lambda x: ft.MultiScaleRoIAlign(["0"], 2, 2)({"0": x}, boxes, [(6, 6)]))


@pytest.mark.parametrize("training", [True, False])
def test_the_whole_graph_compiles(training):
    model = Detector().train(training)
    graph = compiled(model, fullgraph=True)
    for inputs in (sample(), sample(14, 45, seed=1)):
        assert_close(step(graph, inputs), step(model, inputs), rtol=1e-4, atol=1e-4)


def test_scales_are_inferred_under_dynamic_shapes():
    pool, boxes = ft.MultiScaleRoIAlign(["0", "1"], 2, 2), [random_boxes(9, 10)]
    graph = compiled(pool, "eager", fullgraph=True, dynamic=True)
    for image, side in [((20, 20), 8), ((100, 120), 32), ((250, 250), 32)]:
        maps = {"0": noise(1, 3, side, side), "1": noise(1, 3, side // 2, side // 2)}
        assert_close(graph(maps, boxes, [image]), pool(maps, boxes, [image]), **EXACTLY)


def test_inductor_compiles_it(monkeypatch):
    # Compiled C++ is kept between runs. Graphs are not, since their keys miss changes to foveal.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveal/inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(cache))
    monkeypatch.setattr("torch._functorch.config.enable_autograd_cache", False)
    model = Detector().eval()
    graph = compiled(model, "inductor", fullgraph=True, options={"fx_graph_cache": False})
    assert_close(step(graph, sample()), step(model, sample()), rtol=1e-4, atol=1e-4)


def test_autocast_narrows_features_but_not_boxes():
    stripes = (torch.arange(4096) % 2).expand(1, 1, 2, 4096).bfloat16()
    layer, x = ft.SubMConv3d(3, 4, 3), random_sparse(60, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert ft.roi_align(stripes, torch.tensor([[0.0, 3001, 0, 3002, 1]]), 1, 1, 1, True) == 1
        assert ft.roi_align_rotated(stripes, [torch.tensor([[3001.5, 1, 1, 1, 2]])], 1) == 1
        narrow = layer(x).features
        outputs, grads = step(Detector(), sample())
    assert_close(narrow, layer(x).features.bfloat16(), rtol=0, atol=2**-6)
    assert {y.dtype for y in outputs} == {torch.bfloat16}
    assert all(grad.dtype == torch.float32 and grad.isfinite().all() for grad in grads)


def large_step():
    """Large enough for every kernel to use threads."""
    x, sparse = noise(1, 64, 64, 64).requires_grad_(), random_sparse(5000, 32, (1, 20, 20, 30))
    torch.manual_seed(0)
    layer = ft.SubMConv3d(32, 32, 3)
    outputs = [ft.roi_align(x, [random_boxes(300)], 7), layer(sparse).features]
    return outputs, torch.autograd.grad(outputs, [x, sparse.features, layer.weight], outputs)


def test_deterministic_mode_gives_the_same_bits_on_any_threads(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    expected = large_step()
    torch.use_deterministic_algorithms(True)
    for threads in (1, 3):
        torch.set_num_threads(threads)
        assert_close(large_step(), expected, **EXACTLY)
    assert_close(step(Detector(), sample()), step(Detector(), sample()), **EXACTLY)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_kernels_run_on_torchs_threads_and_no_others():
    script = """
import os, torch, foveal as fv, foveal.torch as ft
fv.set_num_threads(7)
x, boxes = torch.empty(1, 256, 64, 64), [torch.tensor([[0.0, 0, 60, 60]] * 100)]
def count_after(threads, work):
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    work()
    return len(os.listdir("/proc/self/task")) - before
pool = lambda: ft.roi_align(x, boxes, 7)
print(count_after(1, pool), count_after(2, pool), count_after(2, x.sum), fv.get_num_threads())
"""
    assert run_python("-c", script).split() == ["0", "1", "0", "7"]


def test_a_call_leaves_every_tensor_resizable():
    """FSDP frees a parameter by resizing its storage."""
    model, inputs = Detector(), sample()
    outputs = model(*inputs)
    grads = with_gradients(outputs, model.parameters())[1]
    sparse = ft.SparseMaxPool3d(2)(random_sparse(40, 3))
    others = [ft.nms(inputs[1], noise(9), 0.5), *ft.im2sequence(inputs[0].bfloat16(), 2)]
    for tensor in (*inputs, *model.parameters(), *outputs, *grads, sparse.indices, *others):
        assert tensor.untyped_storage().resizable()


def test_a_freed_parameter_is_refused():
    layer = ft.SubMConv3d(3, 4, 3)
    layer.bias.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"storage is .*freed"):
        layer(random_sparse(9, 3))


@pytest.mark.parametrize("bytes_left", [0, 64])
def test_a_view_of_a_shrunken_storage_is_refused(bytes_left):
    rows = torch.ones(1000, 5)
    boxes = rows[:, 1:]
    rows.untyped_storage().resize_(bytes_left)
    with pytest.raises(ValueError, match=r"storage is .*too small"):
        ft.nms(boxes, torch.ones(1000), 0.5)


def test_changing_a_results_indices_cannot_change_a_rulebook():
    down, up = ft.SparseMaxPool3d(2, indice_key="a"), ft.SparseInverseConv3d(3, 2, 2, "a")
    y = down(random_sparse(50, 3))
    expected, sites = up(y).features, y.indices.clone()
    y.indices[:, 3] = 3 - y.indices[:, 3]
    with pytest.raises(ValueError, match="sites"):
        up(y)
    y.indices = sites
    assert torch.equal(up(y).features, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize(
    "without_a_team",
    [
        "torch.backends.openmp.is_available = lambda: False",
        "if os.fork(): os._exit(os.waitstatus_to_exitcode(os.wait()[1]))",
    ],
    ids=["no OpenMP", "first imported after a fork"],
)
def test_without_torchs_team_foveals_pool_runs_as_many_threads(without_a_team):
    script = f"""
import os, signal, torch, foveal as fv
fv.set_num_threads(7)
torch.set_num_threads(3)
x, boxes = torch.ones(1, 256, 64, 64), [torch.tensor([[0.0, 0, 60, 60]] * 500)]
{without_a_team}
signal.alarm(240)
import foveal.torch as ft
from foveal.torch._bridge import _openmp_entry
torch.set_num_threads(3)  # LLVM's OpenMP forgets it in a fork.
before = len(os.listdir("/proc/self/task"))
ft.roi_align(x, boxes, 7)
print(len(os.listdir("/proc/self/task")) - before, fv.get_num_threads(), _openmp_entry(os.getpid()))
"""
    assert run_python("-c", script).split() == ["2", "7", "0"]


class Steps(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        pooled = large_step()[0][0].detach()
        with torch.no_grad():
            return pooled, ft.SparseMaxPool3d(2, indice_key="pool")(random_sparse(40, 3))


def test_forked_data_loader_workers():
    expected, sparse = Steps()[0]  # Which also starts the threads that a fork loses.
    loader = torch.utils.data.DataLoader(
        Steps(), None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    batches = list(loader)
    assert len(batches) == 2
    for pooled, received in batches:
        assert torch.equal(pooled, expected)
        assert torch.equal(received.dense(), sparse.dense())


def test_modules_and_tensors_pickle_under_their_public_names(tmp_path):
    model = Detector()
    expected = model(*sample())
    saved = pickle.dumps(model)
    assert b"foveal.torch._" not in saved
    for twin in (pickle.loads(saved), copy.deepcopy(model)):
        assert_close(twin(*sample()), expected, **EXACTLY)

    up = ft.SparseInverseConv3d(3, 2, 2, "down")
    with torch.no_grad():
        x = ft.SparseMaxPool3d(2, indice_key="down")(random_sparse(50, 3))
    torch.save(x, tmp_path / "x.pt")
    with torch.serialization.safe_globals([ft.SparseConvTensor]):
        loaded = torch.load(tmp_path / "x.pt", weights_only=True)
    assert torch.equal(up(loaded).dense(), up(x).dense())
    assert loaded.indice_dict["down"].ksize == [2, 2, 2]


def test_a_rulebook_is_built_once_and_freed_with_its_tensors(monkeypatch):
    built, build = [], fv.sparse.rulebook
    monkeypatch.setattr(fv.sparse, "rulebook", lambda *a, **k: built.append(1) or build(*a, **k))
    model, x, held = u_net(ft), random_sparse(60, 3), len(_sparse_ops._rulebooks)
    model(x).features.sum().backward()
    assert len(built) == 3
    assert len(_sparse_ops._rulebooks) <= held


#: For each step, the (boxes, sites) of each rank.
SHARES = [[(9, 60), (5, 30)], [(9, 60), (0, 30)], [(9, 0), (5, 30)], [(0, 0), (5, 30)]]


def loss_of(model, share, rank):
    return sum(y.square().sum() for y in model(*sample(*share[rank], seed=rank)))


def train_rank(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", timedelta(seconds=120), world_size=2, rank=rank
    )
    model = nn.parallel.DistributedDataParallel(Detector())
    grads = []
    for share in SHARES:
        model.zero_grad()
        loss_of(model, share, rank).backward()
        grads.append([parameter.grad.clone() for parameter in model.parameters()])
    torch.save(grads, folder / f"{rank}.pt")
    # A model that outlives the group joins Gloo's threads with the GIL held, which can deadlock.
    del model
    torch.distributed.destroy_process_group()


def test_two_ranks_give_the_single_process_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train_rank, args=(rank, tmp_path), daemon=True) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(240)
    assert [process.exitcode for process in ranks] == [0, 0]

    model = Detector()
    losses = [(loss_of(model, share, 0) + loss_of(model, share, 1)) / 2 for share in SHARES]
    expected = [list(torch.autograd.grad(loss, model.parameters())) for loss in losses]
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-5, atol=1e-5)


def test_a_tangent_is_refused_rather_than_dropped():
    x, boxes = noise(1, 2, 8, 8), [random_boxes(3, side=4)]
    with torch.autograd.forward_ad.dual_level():
        assert ft.roi_align(x, boxes, 2).shape == (3, 2, 2, 2)
        with pytest.raises(NotImplementedError, match="roi_align has no forward-mode derivative"):
            ft.roi_align(torch.autograd.forward_ad.make_dual(x, x), boxes, 2)

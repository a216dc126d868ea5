"""foveal.torch on torch's threads, in forked workers, and across ranks."""

import multiprocessing
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import foveal.torch as ft
from environment import run_python
from torch_detector import EXACTLY, Detector, sample, step
from torch_inputs import noise, random_boxes, random_sparse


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

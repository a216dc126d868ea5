"""`patch_spconv`, and the voxel generators, against the real spconv."""

import importlib
import importlib.util
import io
import pickle
import runpy
import sys

import numpy as np
import pytest
import torch
from cumm import tensorview
from spconv.pytorch import utils as real_utils
from torch.testing import assert_close

import foveal.torch as ft
from environment import run_python
from networks import import_spconv, one_thread
from torch_inputs import noise, random_sparse, u_net

real = import_spconv()
pytestmark = pytest.mark.filterwarnings("ignore:patch_spconv. spconv is imported already")


def test_the_real_spconv_is_set_aside_until_the_last_patch_ends():
    before = {name: each for name, each in sys.modules.items() if name.startswith("spconv")}
    with pytest.warns(RuntimeWarning, match="spconv is imported already") as caught:
        patch = ft.patch_spconv()
    with patch:
        assert caught[0].filename == __file__
        ft.patch_spconv().undo()
        assert importlib.import_module("spconv.pytorch").SubMConv3d is ft.SubMConv3d
        assert importlib.util.find_spec("spconv").origin == "foveal"
        assert importlib.reload(sys.modules["spconv.pytorch"]).SubMConv3d is ft.SubMConv3d
        with pytest.raises(ModuleNotFoundError, match="quantization"):
            importlib.import_module("spconv.pytorch.quantization")
    assert {name: each for name, each in sys.modules.items() if name.startswith("spconv")} == before


@pytest.mark.parametrize("module", ["", ".conv", ".pool", ".tables", ".utils", ".identity"])
def test_a_module_has_spconvs_classes(module):
    theirs = importlib.import_module(f"spconv.pytorch{module}")
    names = {
        name
        for name, each in vars(theirs).items()
        if callable(each) and each.__module__.startswith(theirs.__name__) and name[0] != "_"
    }
    with ft.patch_spconv():
        ours = importlib.import_module(theirs.__name__)
    assert names
    assert names - set(vars(ours)) <= {"SparseConvolutionBase", "SparseGlobalMaxOrAvgPool"}


def test_a_4d_layer_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="SubMConv4d"):
        ft.SubMConv4d(1, 1, 3)


@one_thread()
def test_a_model_that_spconv_pickled_opens():
    theirs, file = u_net(real), io.BytesIO()
    torch.save(theirs, file)
    with ft.patch_spconv():
        ours = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    ours.load_state_dict(theirs.state_dict())
    expected = theirs(random_sparse(60, 3, kind=real)).features
    assert_close(ours(random_sparse(60, 3)).features, expected)


WITHOUT_SPCONV = """
import importlib.machinery, pickle, sys
import numpy as np, torch
import foveal.torch as ft

class WithoutThem(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in ("spconv", "cumm") else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = WithoutThem
with ft.patch_spconv():
    import spconv
    from cumm import tensorview
    from spconv.utils import Point2VoxelCPU3d

    assert float(spconv.__version__[2:]) >= 2.2 and spconv.constants.SPCONV_USE_DIRECT_TABLE
    generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
    indices = generator.point_to_voxel(tensorview.from_numpy(np.float32([[3, 2, 1]])))[1]
    assert indices.numpy().tolist() == [[1, 2, 3]]
    saved = pickle.dumps((generator, spconv.pytorch.SparseConvTranspose2d(1, 1, 2)))
assert not {"spconv", "spconv.pytorch", "cumm"} & set(sys.modules)
pickle.loads(saved)

# From here on `foveal run` provides them, in either order.
from cumm import tensorview
import spconv.pytorch

assert tensorview.__spec__.origin == spconv.pytorch.__spec__.origin == "foveal"
"""


def test_neither_spconv_nor_cumm_need_be_installed(tmp_path):
    (tmp_path / "main.py").write_text(WITHOUT_SPCONV)
    run_python("-m", "foveal", "run", tmp_path / "main.py")


@pytest.mark.parametrize("channels", [(4, 4), (3, 5)])
@pytest.mark.parametrize("kernel", [3, 1])
def test_checkpoints_load_through_mmdet3ds_loader(channels, kernel, monkeypatch):
    # Importing mmdet3d's models takes seconds, and would register these layers for other tests.
    folder = importlib.util.find_spec("mmdet3d").submodule_search_locations[0]
    file = f"{folder}/models/layers/spconv/overwrite_spconv/write_spconv2.py"
    loader = runpy.run_path(file)["_load_from_state_dict"]
    monkeypatch.setattr(ft.SparseModule, "_load_from_state_dict", loader, raising=False)
    monkeypatch.setattr(ft.SparseModule, "_version", 2)

    early, x = noise(kernel, kernel, kernel, *channels), random_sparse(60, channels[0])
    layer, twin = (ft.SubMConv3d(*channels, kernel, bias=False) for _ in range(2))
    layer.load_state_dict({"weight": early})
    twin.load_state_dict(layer.state_dict())
    dense = torch.conv3d(x.dense(), early.permute(4, 3, 0, 1, 2), padding=kernel // 2)
    assert_close(twin(x).features, dense.movedim(1, -1)[tuple(x.indices.T)])


GRID = [0.5, 0.25, 1], [-2, -1, -2, 2, 1.5, 1]


@pytest.mark.parametrize("axes", [3, 2, 1])
@pytest.mark.parametrize("caps", [(1000, 50), (5, 2)])
@pytest.mark.parametrize("count", [600, 0])
def test_voxels_and_their_order_are_spconvs(axes, caps, count):
    size, bounds = GRID
    arguments = size[:axes], bounds[:axes] + bounds[3 : 3 + axes], 5, *caps
    ours, theirs = (kind.PointToVoxel(*arguments) for kind in (ft, real_utils))
    for name in ("vsize", "grid_size", "coors_range"):
        assert getattr(ours, name) == getattr(theirs, name)
    points = noise(600, 5)[:count]
    if count == 0:  # spconv refuses these.
        assert [len(each) for each in ours.generate_voxel_with_id(points)] == [0] * 4
        return
    *_, ids = results = ours.generate_voxel_with_id(points)
    assert_close(results, theirs.generate_voxel_with_id(points), rtol=0, atol=0)
    with torch.overrides.BaseTorchFunctionMode():  # Then torch reorders sorted voxels, as on a GPU.
        assert_close(ours.generate_voxel_with_id(points), results, rtol=0, atol=0)
    gather = [kind.gather_features_by_pc_voxel_id for kind in (ft, real_utils)]
    assert torch.equal(*(each(results[0], ids, 7) for each in gather))


def test_float64_points_meet_spconvs_float32_grid_and_voxels():
    arguments = [0.1] * 3, [-3.3] * 3 + [3.3] * 3, 3, 999, 2
    points = noise(600, 3).double().round(decimals=1)
    assert_close(*(kind.PointToVoxel(*arguments)(points) for kind in (ft, real_utils)))


def test_empty_slots_can_hold_the_mean():
    points = torch.tensor([[0.1, 0.1, 0.1, 2], [0.3, 0.2, 0.5, 4]])
    voxels, _, _ = ft.PointToVoxel(*GRID, 4, 9, 3)(points, empty_mean=True)
    assert_close(voxels[0], torch.cat([points, points.mean(0, keepdim=True)]))


def test_the_generators_on_arrays_are_spconvs():
    points, caps = noise(600, 4).numpy(), (70, 3)
    theirs = importlib.import_module("spconv.utils").Point2VoxelCPU3d(*GRID, 4, *caps)
    expected = [each.numpy() for each in theirs.point_to_voxel(tensorview.from_numpy(points))]
    ours = pickle.loads(pickle.dumps(ft.Point2VoxelCPU3d(*GRID, 4, *caps)))
    got = ours.point_to_voxel(tensorview.from_numpy(points))
    np.testing.assert_equal([each.numpy() for each in got], expected)
    np.testing.assert_equal(list(ft.VoxelGenerator(*GRID, 3, 70).generate(points)), expected)
    named = ft.VoxelGeneratorV2(*GRID, max_num_points=3).generate(points, max_voxels=70)
    names = ("voxels", "coordinates", "num_points_per_voxel")
    np.testing.assert_equal([named[name] for name in names], expected)


def test_bad_points_and_grids_are_refused():
    with pytest.raises(ValueError, match="num_point_features = 4"):
        ft.PointToVoxel(*GRID, 4, 9, 3)(torch.zeros(2, 5))
    with pytest.raises(ValueError, match="coors_range_xyz"):
        ft.PointToVoxel([1, 1], GRID[1], 4, 9, 3)

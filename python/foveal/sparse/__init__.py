"""Sparse tensors on 3D and 2D grids, and their operators.

A `Rulebook` maps input sites to output sites. Build one for a set of sites, and reuse it for any
number of poolings and convolutions. Gradients are plain arrays with one row per site.
"""

from foveal import _publish
from foveal.sparse._conv import PackedWeight, conv, conv_backward, pack_weight
from foveal.sparse._dense import from_dense, from_dense_backward, to_dense, to_dense_backward
from foveal.sparse._pool import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from foveal.sparse._rulebook import Rulebook, rulebook, rulebook_from_pairs
from foveal.sparse._tensor import Tensor, coalesce
from foveal.sparse._voxelize import Voxels, voxelize

__all__ = [
    "PackedWeight",
    "Rulebook",
    "Tensor",
    "Voxels",
    "avg_pool",
    "avg_pool_backward",
    "coalesce",
    "conv",
    "conv_backward",
    "from_dense",
    "from_dense_backward",
    "max_pool",
    "max_pool_backward",
    "pack_weight",
    "rulebook",
    "rulebook_from_pairs",
    "to_dense",
    "to_dense_backward",
    "voxelize",
]

_publish.publish(globals())

"""Sparse tensors on 3D and 2D grids, and their operators.

A `Rulebook` maps input sites to output sites. Build one for a set of sites, and reuse it for any
number of poolings and convolutions. Gradients are plain arrays with one row per site.
"""

from foveal import _publish
from foveal.sparse._conv import *
from foveal.sparse._dense import *
from foveal.sparse._pool import *
from foveal.sparse._rulebook import *
from foveal.sparse._tensor import *
from foveal.sparse._voxelize import *

_publish.publish(globals())

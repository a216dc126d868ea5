"""foveal's operators for PyTorch, under torchvision's and spconv's names and signatures.

This is pure Python over `torch.library`, so one build of foveal serves every version of torch.
"""

from foveal import _extras, _publish

_extras.require("torch", "foveal.torch", extra="torch")

from foveal.torch._box_convert import *
from foveal.torch._boxes import *
from foveal.torch._deform_conv import *
from foveal.torch._deformable import *
from foveal.torch._im2sequence import *
from foveal.torch._mmcv import *
from foveal.torch._multi_scale import *
from foveal.torch._point_features import *
from foveal.torch._point_search import *
from foveal.torch._points_in_boxes import *
from foveal.torch._roi_align import *
from foveal.torch._roi_pool import *
from foveal.torch._rotated_boxes import *
from foveal.torch._sparse_checkpoints import *
from foveal.torch._sparse_containers import *
from foveal.torch._sparse_fusion import *
from foveal.torch._sparse_layers import *
from foveal.torch._sparse_pooling import *
from foveal.torch._sparse_sequential import *
from foveal.torch._sparse_tables import *
from foveal.torch._sparse_tensor import *
from foveal.torch._sparse_voxels import *
from foveal.torch._sparse_window import *
from foveal.torch._spconv import *
from foveal.torch._synchronize import *
from foveal.torch._torchvision import *
from foveal.torch._transformers import *
from foveal.torch._voxelize import *

_publish.publish(globals())

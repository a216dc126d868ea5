"""Fast, deterministic operators for detection, OCR and LiDAR networks.

Arrays are NumPy's or anything that speaks DLPack, taken without a copy, and results are of the kind
that went in. Bad values raise ValueError, bad types TypeError, and too large a result MemoryError.

In every operator, `backend` names the backend to use, in place of the best one for the arrays'
device, and `out` is an array for the result.
"""

from foveal import _core, _publish, _runtime
from foveal import boxes3d as boxes3d
from foveal import io as io
from foveal import ocr as ocr
from foveal import points as points
from foveal import rotated as rotated
from foveal import sparse as sparse
from foveal import yolo as yolo
from foveal._boxes import *
from foveal._deform_conv import *
from foveal._deformable import *
from foveal._device_array import DeviceArray as DeviceArray
from foveal._masks import *
from foveal._nms import *
from foveal._proposals import *
from foveal._ragged import Ragged as Ragged
from foveal._roi import *
from foveal._roi_pool import *
from foveal._runtime import *
from foveal._sequence import *
from foveal._soft_nms import *
from foveal._to import to as to
from foveal._yolo_heads import *

__version__: str = _core.version

_publish.publish(globals())
_runtime.warn_if_slow()

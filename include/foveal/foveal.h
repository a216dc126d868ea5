#pragma once

#include "foveal/box_clip.h"
#include "foveal/boxes.h"
#include "foveal/boxes3d.h"
#include "foveal/im2sequence.h"
#include "foveal/nms.h"
#include "foveal/roi_align.h"
#include "foveal/rotated.h"
#include "foveal/runtime.h"
#include "foveal/sparse.h"
#include "foveal/yolo.h"
#include "foveal/yolo_box.h"
#include "foveal/yolo_decode.h"

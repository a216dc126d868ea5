#pragma once

// The formulas that every GPU program can use.

#include "math/box.h"
#include "math/box_coding.h"
#include "math/deformable.h"
#include "math/exponential.h"
#include "math/resampling.h"
#include "math/roi.h"
#include "math/rotated_box.h"
#include "math/yolo.h"
#include "math/yolo_box.h"

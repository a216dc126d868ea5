#pragma once

#include "foveal/masks.h"
#include "foveal/yolo.h"

namespace foveal::yolo {

/// One image's masks, at its own resolution, from the outputs of a segmentation model.
///
/// `prototypes` are [M, h, w] or [1, M, h, w], and cover the network's input. A mask's logits are
/// their sum, weighted by its row of `coefficients` [K, M], and resampled bilinearly. Pixel (x, y)
/// is set if its logit is positive, x1 <= x < x2 and y1 <= y < y2. `boxes` [K, 4] are in the
/// image's pixels. One that is not finite gives an empty mask.
FOVEAL_API Masks assemble_masks(const Context& context, const ConstView& prototypes,
                                const ConstView& coefficients, const ConstView& boxes,
                                const Letterbox& letterbox);

/// The same with the boxes and the masks in the pixels of the network's input.
inline Masks assemble_masks(const Context& context, const ConstView& prototypes,
                            const ConstView& coefficients, const ConstView& boxes,
                            Size2d input_size) {
  return assemble_masks(context, prototypes, coefficients, boxes,
                        Letterbox{input_size, input_size, input_size});
}

}  // namespace foveal::yolo

#pragma once

#include <string>
#include <vector>

#include "foveal/tensor.h"

namespace foveal {

/// The binary masks of K objects in one image, in arrays that the caller owns. Each is stored only
/// inside its window, and is unset elsewhere. Every function checks that the parts fit together.
struct MasksView {
  Size2d image_size;
  ConstView windows;  ///< int32 or int64 [K, 4]: x1 <= x < x2 and y1 <= y < y2, inside the image.
  ConstView pixels;   ///< uint8 [P]: window after window, each row by row. Nonzero is set.
};

/// The same as a result, with int64 windows and pixels of 0 and 1.
struct Masks {
  Size2d image_size;
  Tensor windows;
  Tensor pixels;

  operator MasksView() const { return {image_size, windows, pixels}; }

  /// The number of masks.
  int64_t size() const { return windows.size() / 4; }
};

struct PasteMasksOptions {
  double threshold = 0.5;  ///< Positive. A pixel is set where its probability is at least this.
};

/// Stretches each of Mask R-CNN's `masks`, [K, M, M] or [K, 1, M, M], over its box of [K, 4].
/// Sampling is bilinear at pixel centres, with zeros around the mask, as in detectron2 and mmdet.
/// A box that has no area or is not finite gives an empty mask.
FOVEAL_API Masks paste_masks(const Context& context, const ConstView& masks, const ConstView& boxes,
                             Size2d image_size, const PasteMasksOptions& options = {});

namespace masks {

/// Each window's pixels, uint8 [y2 - y1, x2 - x1], as a view into `masks.pixels`.
FOVEAL_API std::vector<ConstView> crops(const Context& context, const MasksView& masks);

/// int64 [K]: the number of set pixels in each mask.
FOVEAL_API Tensor areas(const Context& context, const MasksView& masks);

/// uint8 [K, H, W], of 0 and 1.
FOVEAL_API Tensor dense(const Context& context, const MasksView& masks);
FOVEAL_API void dense(const Context& context, const MasksView& masks, const View& out);

/// Each mask in COCO's compressed run-length encoding: the "counts" that go with the "size"
/// [H, W]. They are ASCII, and may hold backslashes, which JSON must escape.
FOVEAL_API std::vector<std::string> rle(const Context& context, const MasksView& masks);

}  // namespace masks
}  // namespace foveal

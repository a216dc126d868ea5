#pragma once

#include <optional>

#include "foveal/ragged.h"

namespace foveal {

/// Zero padding: one number, (height, width), or (top, left, bottom, right).
struct Padding2d {
  int64_t top;
  int64_t left;
  int64_t bottom;
  int64_t right;

  constexpr Padding2d(int64_t all = 0) : Padding2d(all, all) {}
  constexpr Padding2d(int64_t height, int64_t width) : Padding2d(height, width, height, width) {}
  constexpr Padding2d(int64_t above, int64_t before, int64_t below, int64_t after)
      : top(above), left(before), bottom(below), right(after) {}
};

struct Im2SequenceOptions {
  Size2d kernel_size{};
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  /// [N, 2] real (height, width) of the images, of any type; floats are truncated. An image is
  /// cropped to ceil(size / out_stride) before it is padded.
  std::optional<ConstView> sizes{};
  Size2d out_stride = 1;
  /// The gradient's memory layout, when im2sequence_backward allocates it.
  Layout layout = Layout::Contiguous;
};

/// Cuts each image of `x` [N, C, H, W], of any type, into a sequence of windows in reading order.
/// A window is one row of C * kernel height * kernel width values.
FOVEAL_API RaggedTensor im2sequence(const Context& context, const ConstView& x,
                                    const Im2SequenceOptions& options);

/// Writes the values into `out`, and returns the offsets.
FOVEAL_API Tensor im2sequence(const Context& context, const ConstView& x,
                              const Im2SequenceOptions& options, const View& out);

/// The gradient with respect to `x`, of shape `input_shape`. `grad` is that of the sequences,
/// either ragged or as their plain values.
FOVEAL_API Tensor im2sequence_backward(const Context& context, const MaybeRagged& grad,
                                       const Dims& input_shape, const Im2SequenceOptions& options);
FOVEAL_API void im2sequence_backward(const Context& context, const MaybeRagged& grad,
                                     const Dims& input_shape, const Im2SequenceOptions& options,
                                     const View& out);

}  // namespace foveal

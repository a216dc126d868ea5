#pragma once

// The 8-bit images that pre-processing takes.

#include "foveal/yolo.h"
#include "ops/operator.h"

namespace foveal::ops {

// The names of yolo::ChannelOrder's values, and of the float DTypes.
inline constexpr std::string_view kChannelOrders[]{"rgb", "bgr"};
inline constexpr std::string_view kBatchTypes[]{"float32", "float64", "float16", "bfloat16"};

/// A checked image as [H, W, 3]. With `reversed`, its channels are in the opposite order.
ConstView pixels_of(Call& call, const std::string& name, const ConstView& image, bool reversed);

/// The images of a stack [N, H, W, C].
std::span<const ConstView> unstacked(Call& call, const ConstView& stack);

/// Checks the type that the caller wants a batch to have.
void check_batch_type(const Call& call, DType dtype);

/// Runs an operator whose run() returns letterboxes. The batch is empty if there is an `out`.
template <class Operator>
yolo::Preprocessed make_batch(const Context& context, const Operator& op,
                              const std::optional<View>& out = {}) {
  Outputs outputs;
  if (out) outputs.given = std::span(&out, 1);
  std::vector<yolo::Letterbox> letterboxes = evaluate(context, op, outputs);
  return {out ? Tensor() : outputs.take(), std::move(letterboxes)};
}

}  // namespace foveal::ops

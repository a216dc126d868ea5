#pragma once

// What the host backends share of soft and matrix NMS: the formulas, and the writing of results.

#include <limits>
#include <numbers>
#include <span>
#include <vector>

#include "core/elements.h"
#include "foveal/backend/soft_nms.h"
#include "math/box.h"
#include "math/exponential.h"

namespace foveal {

/// Where power_of_two() reaches zero.
template <class T>
inline constexpr T kLeastExponent = std::is_same_v<T, float> ? -127 : -1076;

/// For x from kLeastExponent to 0. Each pick of soft-NMS waits for this, and without the range that
/// portable_exp() covers, its chain of operations is half as long. The relative error is under
/// 3e-7.
[[gnu::always_inline]] inline float power_of_two(float x) {
  const float rounder = 0x1.8p23F + 127;  // Leaves the biased exponent of round(x) in the low bits.
  const float shifted = x + rounder;
  const float r = x - (shifted - rounder);
  const float r2 = r * r;
  // The Taylor series of 2^r. It forms no r^4, which for small IoUs would be subnormal, and slow.
  const float high = (0.00961812911F + r * 0.00133335581F) + r2 * 0.000154035304F;
  const float middle = (0.240226507F + r * 0.0555041087F) + r2 * high;
  return ((1 + r * 0.693147182F) + r2 * middle) * f32_of_bits(bits_of_f32(shifted) << 23);
}

[[gnu::always_inline]] inline double power_of_two(double x) {
  return exp_f64(x * std::numbers::ln2);
}

/// The factor by which soft-NMS lowers a score.
template <class T>
struct SoftDecay {
  explicit SoftDecay(const backend::SoftNms& call)
      : is_gaussian(call.method == SoftNmsMethod::Gaussian),
        threshold(is_gaussian ? 0 : static_cast<T>(call.iou_threshold)),
        rate(static_cast<T>(
            -std::min<double>(std::numbers::log2e / call.sigma, std::numeric_limits<T>::max()))) {}

  /// For an IoU above the threshold.
  T factor(T iou) const {
    return is_gaussian ? power_of_two(max_of(iou * iou * rate, kLeastExponent<T>)) : 1 - iou;
  }

  bool is_gaussian;
  T threshold;
  T rate;  ///< Finite, so that an IoU of 0 gives a factor of 1.
};

/// With `margin` added to the width and the height.
template <class T>
T padded_area(const BasicBox<T>& box, T margin) {
  return (box.x2 - box.x1 + margin) * (box.y2 - box.y1 + margin);
}

/// Matrix NMS multiplies a score by the least of some factors. Each grows with its term, so only
/// the least term needs an exponential.
template <class T>
struct MatrixDecay {
  explicit MatrixDecay(const MatrixNmsOptions& options)
      : is_gaussian(options.use_gaussian),
        sigma(static_cast<T>(options.gaussian_sigma)),
        margin(options.normalized ? 0 : 1) {}

  /// Boxes that are apart share nothing, even by less than the margin. NaN for two empty ones.
  T iou(const BasicBox<T>& a, const BasicBox<T>& b) const {
    const BasicBox<T> common{max_of(a.x1, b.x1), max_of(a.y1, b.y1), min_of(a.x2, b.x2),
                             min_of(a.y2, b.y2)};
    if (common.x2 < common.x1 || common.y2 < common.y1) return 0;
    return overlap_of_areas(padded_area(common, margin), padded_area(a, margin),
                            padded_area(b, margin), kIou);
  }

  /// The term of a factor of 1.
  T neutral_term() const { return is_gaussian ? 0 : 1; }

  /// For a better box whose own largest IoU with a still better one is `max_iou`. If that is 1, the
  /// linear term is infinite or NaN, and so less than no other.
  T term(T iou, T max_iou) const {
    return is_gaussian ? max_iou * max_iou - iou * iou : (1 - iou) / (1 - max_iou);
  }

  T factor(T term) const {
    if (!is_gaussian) return term;
    return term < 0 ? portable_exp(term * sigma) : 1;
  }

  bool is_gaussian;
  T sigma;
  T margin;
};

template <class T>
BasicBox<T> read_box(const backend::MatrixNms& call, int64_t image, int64_t row) {
  return visit_float(call.bboxes.dtype, [&]<class Stored>(Stored) {
    const auto at = [&](int i) {
      return convert<T>(load<Stored>(call.bboxes, offset_of(call.bboxes, image, row, i)));
    };
    return BasicBox<T>{at(0), at(1), at(2), at(3)};
  });
}

/// A kept box and its final score.
struct Pick {
  double score;
  uint32_t row;        ///< Within its image.
  uint32_t label = 0;  ///< For matrix NMS.
};

using Picks = std::vector<Pick>;

/// From each image's picks, in their final order.
backend::SoftNms::Result result_of(const Context& context, const backend::SoftNms& call,
                                   std::span<const Picks> images);
MatrixNmsResult result_of(const Context& context, const backend::MatrixNms& call,
                          std::span<const Picks> images);

}  // namespace foveal

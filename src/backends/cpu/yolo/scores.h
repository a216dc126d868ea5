#pragma once

// The stored scores that post-processing scans. None of this depends on the SIMD target.

#include <cmath>
#include <limits>

#include "backends/cpu/cache.h"
#include "backends/cpu/staging.h"
#include "foveal/backend/yolo_postprocess.h"

namespace foveal::cpu {

inline constexpr int64_t kWordCells = 64;  // Bits per word of the bitmap.
inline constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// One image's [channels, cells] of a grid. One of the steps is 1, unless there is one channel.
template <class T>
struct Scores {
  const T* data;
  int64_t channels;
  int64_t cells;
  int64_t channel_step;
  int64_t cell_step;

  bool is_planar() const { return cell_step == 1; }
  const T* at(int64_t channel, int64_t cell) const {
    return data + channel * channel_step + cell * cell_step;
  }
  float value(int64_t channel, int64_t cell) const { return convert<float>(*at(channel, cell)); }
};

/// A stored value below which a class cannot pass, given its cell's objectness. It errs low, and
/// the exact test follows.
[[gnu::noinline]] inline float cutoff_of(const backend::YoloPostprocess& call,
                                         float objectness = 1) {
  if (!(call.score_threshold > 1e-30F && objectness > 0)) return kLowest;
  const float min_score = call.score_threshold / objectness * 0.9999F;
  if (!call.logits)
    return min_score < 1e-30F ? 0 : std::min(min_score, std::numeric_limits<float>::max());
  const float probability = std::min(min_score, 0.9999F);
  return std::log(probability / (1 - probability));
}

/// A grid's objectness or classes, in a layout that Scores can describe.
class ScoreArray {
 public:
  ScoreArray(const Context& context, const ConstView& given, Scratch& scratch) {
    if (given.size() == 0) return;  // Its buffer may be null, and its strides anything.
    const bool has_one_cell_stride =
        given.shape[2] == 1 || given.strides[2] == given.shape[3] * given.strides[3];
    const bool has_unit_stride =
        given.strides[3] == 1 || given.strides[1] == 1 || given.shape[1] == 1;
    ConstView view = given;
    if (!has_one_cell_stride || !has_unit_stride || !is_aligned(given)) {
      const View copy = scratch.take_array(given.shape, given.dtype);
      copy_view(context, given, copy);
      view = copy;
    }
    data_ = address_of(view);
    image_step_ = view.strides[0];
    shape_ = {nullptr, view.shape[1], view.shape[2] * view.shape[3], view.strides[1],
              view.strides[3]};
  }

  template <class T>
  Scores<T> of(int64_t image) const {
    return {reinterpret_cast<const T*>(data_) + image * image_step_, shape_.channels, shape_.cells,
            shape_.channel_step, shape_.cell_step};
  }

  /// The memory that a pass over one image's scores touches.
  int64_t bytes(DType dtype) const {
    const int64_t cell_bytes = std::min(std::abs(shape_.cell_step) * size_of(dtype), kCacheLine);
    return shape_.cells * std::max(shape_.channels * size_of(dtype), cell_bytes);
  }

 private:
  const std::byte* data_ = nullptr;
  int64_t image_step_ = 0;
  Scores<float> shape_{};
};

struct StagedGrid {
  const backend::YoloPostprocess::Grid* grid;
  ScoreArray classes;
  ScoreArray filtered;  // The objectness, or else the classes.
  int64_t first_word;   // Among an image's marks.
  int64_t words;
};

}  // namespace foveal::cpu

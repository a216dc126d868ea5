#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "foveal/dims.h"

namespace foveal {

/// Writes COCO's compressed RLE: the lengths of the runs of an image that is read column by column,
/// starting with a run of unset pixels.
class RleWriter {
 public:
  explicit RleWriter(Size2d image) : height_(image.height), size_(image.height * image.width) {}

  /// Notes that pixel (x, y) differs from the one above it, where all beyond the image are unset.
  /// So `y` may be the height. Calls come in column-major order.
  void flip(int64_t x, int64_t y) {
    const int64_t position = x * height_ + y;
    // A run that ends at a column's foot goes on at the head of the next.
    const bool cancels = position == pending_;
    if (!cancels && pending_ != kNone) end_run(pending_);
    pending_ = cancels ? kNone : position;
  }

  std::string finish() && {
    if (pending_ != kNone) end_run(pending_);
    if (pending_ != size_) end_run(size_);
    return std::move(text_);
  }

 private:
  static constexpr int64_t kNone = -1;

  /// From the fourth on, a length is written as its difference from the last run of its kind. The
  /// number is signed, five bits to a character, lowest first. A sixth bit says that more follow.
  void end_run(int64_t position) {
    const int64_t length = position - std::exchange(run_start_, position);
    const int64_t earlier = std::exchange(lengths_[runs_ % 2], length);
    int64_t rest = runs_++ < 3 ? length : length - earlier;
    for (; rest < -16 || rest > 15; rest >>= 5) put(32 + (rest & 31));
    put(rest & 31);
  }

  void put(int64_t bits) { text_.push_back(static_cast<char>('0' + bits)); }

  int64_t height_;
  int64_t size_;
  int64_t pending_ = kNone;  // The latest flip, unless it has been cancelled.
  int64_t run_start_ = 0;
  int64_t runs_ = 0;
  int64_t lengths_[2]{};
  std::string text_;
};

}  // namespace foveal

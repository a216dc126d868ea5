#include "backends/kernels.h"
#include "backends/shared/boxes/rectangle.h"

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/corners.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// The compiler vectorises the loop over the angles, which is most of the work.
template <class T>
void corners_in(const ConstView& boxes, const View& out, int64_t first, int64_t count) {
  // Enough for several vectors, and few enough to stay in the L1 cache.
  constexpr int64_t kBlockBoxes = 64;
  const int64_t size = size_of(boxes.dtype);
  std::array<std::array<T, 5>, kBlockBoxes> read{};
  std::array<std::array<T, 8>, kBlockBoxes> corners;
  std::array<T, kBlockBoxes> cosines;
  std::array<T, kBlockBoxes> sines;
  for (int64_t at = first; at < first + count; at += kBlockBoxes) {
    const int64_t part = std::min(kBlockBoxes, first + count - at);
    convert_run(address_of(boxes) + 5 * at * size, boxes.dtype, &read, dtype_of<T>(), 5 * part);
    for (int64_t i = 0; i < kBlockBoxes; ++i) cosines[i] = read[i][4];
    for (int64_t i = 0; i < kBlockBoxes; ++i) {
      const Direction<T> direction = usual_direction_of(cosines[i]);
      cosines[i] = direction.cosine;
      sines[i] = direction.sine;
    }
    for (int64_t i = 0; i < part; ++i) {
      const auto [x, y, width, height, angle] = read[i];
      const bool is_usual = std::abs(angle) <= MAX_USUAL_ANGLE && isfinite(x + y + width + height);
      corners[i] = is_usual ? corners_facing(read[i], {cosines[i], sines[i]}) : corners_of(read[i]);
    }
    convert_run(&corners, dtype_of<T>(), address_of(out) + 8 * at * size, out.dtype, 8 * part);
  }
}

}  // namespace

/// Of `count` boxes from `first` on, between dense arrays.
void write_corners(const ConstView& boxes, const View& out, int64_t first, int64_t count) {
  if (boxes.dtype == DType::Float64) return corners_in<double>(boxes, out, first, count);
  corners_in<float>(boxes, out, first, count);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(write_corners);

template <>
void kernel(const Context& context, const backend::RotatedCorners& call) {
  // Rough estimates, for scheduling: the boxes in a task, and one's cost as memory traffic.
  constexpr int64_t kTaskBoxes = 2048;
  constexpr int64_t kBytesPerBox = 64;
  Scratch scratch(context);
  const ConstView boxes = dense_input(context, call.boxes, scratch);
  const DenseOutput out(call.out, scratch);
  const int64_t total = boxes.size() / 5;
  parallel_for_ranges(context, total, kTaskBoxes, total * kBytesPerBox,
                      [&](int64_t first, int64_t count) {
                        HWY_DYNAMIC_DISPATCH(write_corners)(boxes, out.view(), first, count);
                      });
  out.commit(context);
}

}  // namespace foveal::cpu
#endif

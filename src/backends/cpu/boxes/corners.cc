#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/boxes/rectangle.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The boxes and corners of a block fit the L1 cache.
constexpr int64_t kBlockBoxes = 128;
/// A rough estimate of a box's cost, as memory traffic.
constexpr int64_t kBytesPerBox = 128;

template <class T>
void write_block(const ConstView& boxes, const View& out, int64_t first, int64_t count) {
  std::array<std::array<T, 5>, kBlockBoxes> read;
  std::array<std::array<T, 8>, kBlockBoxes> corners;
  const int64_t size = size_of(boxes.dtype);
  convert_run(address_of(boxes) + 5 * first * size, boxes.dtype, read.data(), dtype_of<T>(),
              5 * count);
  for (int64_t i = 0; i < count; ++i) corners[i] = corners_of(read[i]);
  convert_run(corners.data(), dtype_of<T>(), address_of(out) + 8 * first * size, out.dtype,
              8 * count);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RotatedCorners& call) {
  Scratch scratch(context);
  const ConstView boxes = dense_input(context, call.boxes, scratch);
  const DenseOutput out(call.out, scratch);
  const int64_t total = boxes.size() / 5;
  const auto write = boxes.dtype == DType::Float64 ? write_block<double> : write_block<float>;
  parallel_for_ranges(
      context, total, kBlockBoxes, total * kBytesPerBox,
      [&](int64_t first, int64_t count) { write(boxes, out.view(), first, count); });
  out.commit(context);
}

}  // namespace foveal::cpu

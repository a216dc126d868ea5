// A counting sort of boxes by their level in a feature pyramid.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/kernels.h"
#include "core/buffer.h"
#include "core/elements.h"
#include "foveal/backend/proposals.h"

namespace foveal::host {
namespace {

using Distribute = backend::DistributeFpnProposals;

/// floor(log2(ratio) + level) as T rounds it, for a normal, positive or infinite ratio. That is the
/// exponent, unless the ratio is so close to the next power of two that the sum may round up.
template <class T>
int64_t floor_of_log2_plus(T ratio, int64_t level) {
  constexpr uint64_t kNearlyTwo = uint64_t{0x3FF} << 42;  // The mantissa's ten highest bits.
  const auto bits = std::bit_cast<uint64_t>(double{ratio});
  if ((bits & kNearlyTwo) != kNearlyTwo) return static_cast<int64_t>(bits >> 52) - 1023 + level;
  return static_cast<int64_t>(std::floor(std::log2(ratio) + static_cast<T>(level)));
}

template <class Stored>
void distribute(const Context& context, const Distribute& call) {
  using T = Wide<Stored>;
  const ConstView rois = call.rois;
  const FpnLevelOptions options = call.options;
  const int64_t count = rois.shape[0];
  const int64_t images = std::ssize(call.lengths);
  const auto field = [&](int64_t row, int i) {
    return load<Stored>(rois, offset_of(rois, row, i));
  };
  Scratch scratch(context);
  auto* const levels = scratch.take<uint8_t>(count);
  T* const ratios = scratch.take<T>(count);

  const T margin = options.pixel_offset ? 1 : 0;
  for (int64_t row = 0; row < count; ++row) {
    const T width = convert<T>(field(row, 2)) - convert<T>(field(row, 0));
    const T height = convert<T>(field(row, 3)) - convert<T>(field(row, 1));
    ratios[row] = width >= 0 && height >= 0 ? (width + margin) * (height + margin) : 0;
  }
  // A loop of its own, which the compiler vectorises. The maximum turns a NaN into 0.
  const auto refer_scale = static_cast<T>(options.refer_scale);
  for (T& ratio : std::span(ratios, count))
    ratio = std::max(T{0}, std::sqrt(ratio) / refer_scale) + static_cast<T>(1e-6);

  auto* const counts = address_of<int64_t>(call.counts);
  std::fill_n(counts, call.counts.size(), 0);
  for (int64_t image = 0, row = 0; image < images; ++image) {
    for (const int64_t end = row + call.lengths[image]; row < end; ++row) {
      const int64_t exact = floor_of_log2_plus(ratios[row], options.refer_level);
      const int64_t level =
          std::min(std::max(exact, options.min_level), options.max_level) - options.min_level;
      levels[row] = level;
      ++counts[level * images + image];
    }
  }
  std::array<int64_t, Distribute::kMaxLevels> next_rows{};
  for (int64_t level = 0, total = 0; level < call.counts.shape[0]; ++level) {
    next_rows[level] = total;
    for (int64_t image = 0; image < images; ++image) total += counts[level * images + image];
  }

  auto* const sorted = address_of<Stored>(call.sorted);
  auto* const restore_index = address_of<int64_t>(call.restore_index);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t target = next_rows[levels[row]]++;
    restore_index[row] = target;
    const std::array box{field(row, 0), field(row, 1), field(row, 2), field(row, 3)};
    std::memcpy(sorted + 4 * target, box.data(), sizeof box);
  }
}

}  // namespace

template <>
void kernel(const Context& context, const Distribute& call) {
  visit_float(call.rois.dtype, [&]<class Stored>(Stored) { distribute<Stored>(context, call); });
}

}  // namespace foveal::host

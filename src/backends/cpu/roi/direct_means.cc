#include "backends/cpu/roi/direct_means.h"

#include "backends/cpu/cache.h"
#include "core/elements.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// A task takes one plane at a time for this many boxes, whose bins stay in the cache meanwhile.
constexpr int64_t kBoxesPerTask = 64;

template <class T, class W>
W mean_of(const ConstView& map, int64_t plane, const BinSide<W>& rows, const BinSide<W>& columns) {
  W sum = 0;
  for (const PixelTap<W>& y : rows.taps) {
    const int64_t start = plane + y.pixel * map.strides[2];
    W row = 0;
    for (const PixelTap<W>& x : columns.taps)
      row += x.weight * convert<W>(load<T>(map, start + x.pixel * map.strides[3]));
    sum += y.weight * row;
  }
  return sum;
}

}  // namespace

void direct_means(const Context& context, const backend::RoiAlign& call, Pooling pooling,
                  BinRounding rounding) {
  visit_float(call.x.dtype, [&]<class T>(T) {
    Scratch scratch(context);
    const Dims& shape = call.out.shape;
    const Bins<Wide<T>> bins(pooling, rounding, call.rois, call.x.shape, shape, scratch);
    const auto pool_boxes = [&](int64_t first, int64_t count) {
      for (int64_t channel = 0; channel < call.x.shape[1]; ++channel) {
        const int64_t i = channel / shape[3];
        const int64_t j = channel % shape[3];
        for (int64_t box = first; box < first + count; ++box) {
          const int64_t plane = offset_of(call.x, bins.footprints()[box].image, channel);
          const auto mean = mean_of<T>(call.x, plane, bins[box].rows[i], bins[box].columns[j]);
          store(call.out, offset_of(call.out, box, 0, i, j), convert<T>(mean));
        }
      }
    };
    const int64_t bytes = saturating_product(call.out.size(), 4 * kCacheLine);
    parallel_for_ranges(context, shape[0], kBoxesPerTask, bytes, pool_boxes);
  });
}

}  // namespace foveal::cpu

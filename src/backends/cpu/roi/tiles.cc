#include "backends/cpu/roi/tiles.h"

#include <numeric>

namespace foveal::cpu {
namespace {

/// The cost of starting to copy a row, in pixels: about one register tile of a transposition.
constexpr int64_t kPixelsPerRowStart = 16;

int64_t cost_of_loading(const Footprint& area) {
  return (area.bottom - area.top) * (area.right - area.left + kPixelsPerRowStart);
}

}  // namespace

BoxesByImage::BoxesByImage(std::span<const Footprint> footprints, Size2d map, bool always_shares,
                           Scratch& scratch) {
  const auto order = scratch.take_span<int32_t>(std::ssize(footprints));
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int32_t box) {
    return std::tuple(footprints[box].image, footprints[box].top, box);
  };
  std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return key(a) < key(b); });

  const int64_t max_images = order.empty() ? 0 : footprints[order.back()].image + 1;
  auto* images = scratch.take<Image>(std::min(max_images, std::ssize(order)));
  size_t count = 0;
  for (auto box = order.begin(); box != order.end();) {
    const auto first = box;
    Footprint all = footprints[*box];
    int64_t cost_apart = 0;
    int64_t largest = 0;
    for (; box != order.end() && footprints[*box].image == all.image; ++box) {
      const Footprint& area = footprints[*box];
      all = enclosing(all, area);
      cost_apart = saturating_sum(cost_apart, cost_of_loading(area));
      largest = std::max(largest, pixels_in(area));
      covered_pixels_ = saturating_sum(covered_pixels_, pixels_in(area));
    }
    // Whole planes are copied in longer runs.
    if (pixels_in(all) > map.height * map.width / 4 * 3) all = whole_image(all.image, map);
    const bool shares_tile = always_shares || cost_of_loading(all) <= cost_apart;
    max_tile_pixels_ = std::max(max_tile_pixels_, shares_tile ? pixels_in(all) : largest);
    images[count++] = {{first, box}, all, shares_tile};
  }
  images_ = {images, count};
}

Planes::Planes(const ConstView& view, Layout layout, int64_t block)
    : view_(view), block_(block), loops_(&all_roi_loops()) {
  // The stride of an axis of length 1 may be anything.
  view_.strides[layout == Layout::ChannelsLast ? 1 : 3] = 1;
}

/// Calls move(loops, run, its offset in the tile).
template <class T, class Move>
void Planes::for_each_run(const Footprint& area, int64_t channel, int64_t max_pixels,
                          const Move& move) const {
  const BlockLoops<T>& loops =
      *std::ranges::find(std::get<ByBlock<RoiLoops<T>>>(*loops_), block_, &BlockLoops<T>::block);
  const Dims& strides = view_.strides;
  int64_t rows = area.bottom - area.top;
  int64_t length = area.right - area.left;
  if (length == view_.shape[3] && strides[2] == length * strides[3]) {
    length *= std::exchange(rows, 1);
  }
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = 0; x < length; x += max_pixels) {
      const int64_t offset = offset_of(view_, area.image, channel, area.top + y, area.left + x);
      const PixelRun<const T> run{address_of<T>(view_) + offset, std::min(max_pixels, length - x),
                                  std::min(block_, channels() - channel), strides[3], strides[1]};
      move(loops, run, (y * length + x) * block_);
    }
  }
}

void Planes::load(const Footprint& area, int64_t channel, void* to) const {
  visit_float(view_.dtype, [&]<class T>(T) {
    for_each_run<T>(area, channel, kTemporaryPixels,
                    [&](const auto& loops, const auto& run, int64_t offset) {
                      loops.load_block(run, static_cast<Wide<T>*>(to) + offset);
                    });
  });
}

void Planes::store(const void* from, const Footprint& area, int64_t channel, void* temporary,
                   bool streaming) const {
  visit_float(view_.dtype, [&]<class T>(T) {
    const auto store_run = [&](const auto& loops, const auto& run, int64_t offset) {
      const auto starts = reinterpret_cast<uintptr_t>(run.data) | run.pixel_stride * sizeof(T);
      loops.store_block(static_cast<const Wide<T>*>(from) + offset,
                        {const_cast<T*>(run.data), run.pixels, run.channels, run.pixel_stride,
                         run.channel_stride},
                        static_cast<Wide<T>*>(temporary),
                        streaming && (run.pixel_stride == 1 || starts % kCacheLine == 0));
    };
    for_each_run<T>(area, channel, kTemporaryPixels, store_run);
  });
}

}  // namespace foveal::cpu

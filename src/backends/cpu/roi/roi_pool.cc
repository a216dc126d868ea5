// roi_pool, position-sensitive pooling and RoIAlign's max modes. A task owns some channels of one
// image. It copies the part of the map under the boxes into a tile whose pixels are vectors of
// channels, and pools from there. In position-sensitive pooling, those are the channels of one bin.
// The backward pass adds up the boxes in such a tile, in a fixed order, and then writes it out.

#include <atomic>

#include "backends/cpu/roi/direct_means.h"
#include "backends/cpu/roi/tiles.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

/// roi_pool takes several blocks of channels per task, unless their tile would exceed this size.
constexpr int64_t kMaxBlocks = 4;
constexpr int64_t kMaxTileBytes = int64_t{4} << 20;
constexpr int64_t kBytesZeroedPerTask = int64_t{2} << 20;  // A huge page.

int64_t block_for(int64_t channels) {
  return channels <= kSmallBlock ? kSmallBlock : kDefaultBlock;
}

Planes planes_of(const Context& context, const ConstView& view, Layout layout, int64_t block,
                 Scratch& scratch) {
  const bool is_usable =
      view.strides[layout == Layout::ChannelsLast ? 1 : 3] == 1 && is_aligned(view);
  return {is_usable ? view : dense_input(context, view, scratch, layout), layout, block};
}

/// Calls visitor(W{}) with the compute type.
template <class Visitor>
void visit_wide(DType dtype, const Visitor& visitor) {
  dtype == DType::Float64 ? visitor(double{}) : visitor(float{});
}

/// The tasks of one call, and each worker's memory. The constructor allocates, and run() does not.
template <class W>
class Schedule {
 public:
  struct Task {
    BoxesByImage::Image image;
    int64_t slice;  ///< The bin, in position-sensitive pooling.
    int64_t channel;
    int64_t blocks;
    Tile<W> tile;  ///< Of the image's area. In the backward pass of a maximum, a second follows it.
    W* bins;       ///< Twice [blocks][bins][block].
    W* temporary;
  };

  /// `pooled` is [R, C, Ph, Pw].
  Schedule(const Context& context, Pooling pooling, bool is_backward,
           std::span<const Footprint> footprints, const ConstView& map, const ConstView& pooled,
           Scratch& scratch)
      : block(block_for(pooled.shape[1])),
        size(pooled.shape[2], pooled.shape[3]),
        slices(is_mean(pooling) ? size.height * size.width : 1),
        bins_size(size.height * size.width / slices * block),
        context_(context),
        channels_(pooled.shape[1]),
        boxes_(footprints, {map.shape[2], map.shape[3]},
               is_backward ? std::nullopt : std::optional(slices > 1 ? size : Size2d{1}), scratch),
        tile_size_(saturating_product(boxes_.max_tile_pixels(), block)) {
    const bool takes_many =
        pooling == Pooling::MaxPixel && !is_backward &&
        std::max(tile_size_, bins_size) <= kMaxTileBytes / kMaxBlocks / int64_t{sizeof(W)};
    blocks_ = takes_many ? std::min(kMaxBlocks, ceil_div(channels_, block)) : 1;
    chunks_ = ceil_div(channels_, blocks_ * block);
    const bool has_two_tiles = is_backward && !is_mean(pooling) && pooling != Pooling::MaxPixel;
    tiles_size_ = saturating_product(tile_size_, has_two_tiles ? 2 : blocks_);
    worker_size_ = round_up(
        saturating_sum(tiles_size_, 2 * blocks_ * bins_size + Planes::kTemporaryPixels * block),
        kCacheLine / sizeof(W));

    const int64_t owners = std::ssize(boxes_.images()) * slices * chunks_;
    const int64_t elements =
        saturating_sum(saturating_product(boxes_.covered_pixels(), channels_), 4 * pooled.size());
    const int64_t max_workers = max_rings(saturating_product(worker_size_, sizeof(W)),
                                          bytes_of(map.shape, map.dtype) + pooled.size());
    const int64_t max_tasks = is_backward ? owners : slices * chunks_ * pooled.shape[0];
    workers_ = workers_for(context, std::clamp<int64_t>(max_workers, 1, max_tasks),
                           saturating_product(elements, sizeof(W)));
    // An image's boxes are split only if there would be fewer than two tasks per worker otherwise.
    parts_ = is_backward || workers_ == 1 ? 1 : ceil_div(2 * workers_, owners);
    memory_ = scratch.take<W>(saturating_product(workers_, worker_size_));
  }

  template <class Body>
  void run(const Body& body) const {
    const int64_t tasks = std::ssize(boxes_.images()) * slices * chunks_ * parts_;
    parallel_for(context_, workers_, tasks, [&](int64_t task, int worker) {
      const int64_t owner = task / parts_;
      BoxesByImage::Image image = boxes_.images()[owner / chunks_ / slices];
      const int64_t count = std::ssize(image.boxes);
      const int64_t first = task % parts_ * count / parts_;
      image.boxes = image.boxes.subspan(first, (task % parts_ + 1) * count / parts_ - first);
      if (image.boxes.empty()) return;
      const int64_t channel = owner % chunks_ * blocks_ * block;
      W* memory = memory_ + worker * worker_size_;
      W* bins = memory + tiles_size_;
      body(Task{image,
                owner / chunks_ % slices,
                channel,
                std::min(blocks_, ceil_div(channels_ - channel, block)),
                {memory, image.area, tile_size_},
                bins,
                bins + 2 * blocks_ * bins_size});
    });
  }

  /// The most blocks of a task.
  int64_t blocks() const { return blocks_; }

  /// Whether the tiles make up the whole of `map`.
  bool covers(const Dims& map) const {
    const auto is_whole = [&](const auto& image) {
      return pixels_in(image.area) == map[2] * map[3];
    };
    return std::ranges::count_if(boxes_.images(), is_whole) == map[0];
  }

  /// The part of the pooled array that a task has of a box.
  Footprint bins_of(int32_t box, const Task& task) const {
    if (slices == 1) return whole_image(box, size);
    const auto width = static_cast<int32_t>(size.width);
    const int32_t y = static_cast<int32_t>(task.slice) / width;
    const int32_t x = static_cast<int32_t>(task.slice) % width;
    return {box, y, y + 1, x, x + 1};
  }

  const int64_t block;
  const Size2d size;
  const int64_t slices;
  const int64_t bins_size;  ///< The elements of one block of a task's bins.

 private:
  const Context& context_;
  int64_t channels_;
  BoxesByImage boxes_;
  int64_t tile_size_;
  int64_t tiles_size_ = 0;
  int64_t worker_size_ = 0;
  int64_t blocks_ = 0;
  int64_t chunks_ = 0;
  int64_t parts_ = 0;
  int workers_ = 0;
  W* memory_ = nullptr;
};

template <class W>
BoxBins<W> within(const BoxBins<W>& bins, const Footprint& part) {
  return {bins.rows.subspan(part.top, part.bottom - part.top),
          bins.columns.subspan(part.left, part.right - part.left)};
}

/// Indices are moved as floats, which keeps their bits.
View as_float32(View view) {
  view.dtype = DType::Float32;
  return view;
}

void fill_with_no_index(const Context& context, const View& argmax) {
  const int32_t none = -1;
  copy_view(context, broadcast(view(&none, {1}), argmax.shape), argmax);
}

void pool(const Context& context, const backend::RoiAlign& call, Pooling pooling,
          BinRounding rounding = {}, const std::optional<View>& argmax = {}) {
  if (call.x.size() == 0) {
    if (argmax) fill_with_no_index(context, *argmax);
    return fill_with_zeros(context, call.out);
  }
  if (is_mean(pooling) && call.out.shape[1] == 1) {
    return direct_means(context, call, pooling, rounding);
  }
  Scratch scratch(context);
  const int64_t block = block_for(call.out.shape[1]);
  const Layout map_layout = is_mean(pooling) ? Layout::Contiguous : layout_like(call.x);
  const Layout layout = is_mean(pooling) ? Layout::ChannelsLast : layout_like(call.out);
  const Planes x = planes_of(context, call.x, map_layout, block, scratch);
  const DenseOutput dense(call.out, scratch, layout);
  std::optional<DenseOutput> dense_argmax;
  if (argmax) dense_argmax.emplace(*argmax, scratch, layout);
  const bool streaming =
      !is_mean(pooling) && should_stream(bytes_of(call.out.shape, call.out.dtype));

  visit_wide(call.x.dtype, [&]<class W>(W) {
    const Bins<W> all(pooling, rounding, call.rois, call.x.shape, call.out.shape, scratch);
    const Schedule<W> schedule(context, pooling, false, all.footprints(), call.x, call.out,
                               scratch);
    const BinLoops<W> loops = bin_loops<W>(block);
    // Channels-last results are written in runs of several cache lines, if a task has those.
    const int64_t widest = roi_loops<W>(schedule.blocks() * block, true).block;
    const int64_t stored = layout == Layout::ChannelsLast ? widest : block;
    const Planes out(dense.view(), layout, stored);
    const Planes indices =
        dense_argmax ? Planes(as_float32(dense_argmax->view()), layout, stored) : Planes();
    schedule.run([&](const auto& task) {
      const Planes map = x.channels_from(task.slice, schedule.slices);
      Tile<W> tile = task.tile;
      const auto load_tile = [&] {
        for (int64_t i = 0; i < task.blocks; ++i)
          map.load(tile.area, task.channel + i * block, tile.data + i * tile.block_stride);
      };
      if (task.image.shares_tile) load_tile();
      auto* where = reinterpret_cast<int32_t*>(task.bins + schedule.blocks() * schedule.bins_size);
      const Maxima<W> maxima{task.bins, argmax ? where : nullptr,
                             stored == block ? schedule.bins_size : block, stored, call.x.shape[3]};
      for (const int32_t box : task.image.boxes) {
        const Footprint part = schedule.bins_of(box, task);
        const BoxBins<W> bins = within(all[box], part);
        if (!task.image.shares_tile) {
          tile.area = footprint_of(bins);
          tile.area.image = task.image.area.image;
          load_tile();
        }
        if (pooling == Pooling::MaxPixel) {
          loops.max_pixels(bins, tile, task.blocks, maxima);
        } else {
          loops.pool(pooling, bins, tile, task.bins);
        }
        for (int64_t i = 0; i < task.blocks; i += stored / block) {
          const int64_t channel = task.channel + i * block;
          const int64_t offset = i * schedule.bins_size;
          out.store(task.bins + offset, part, channel, task.temporary, streaming);
          if (argmax) indices.store(where + offset, part, channel, task.temporary, streaming);
        }
      }
      finish_streaming(streaming);
    });
  });
  dense.commit(context);
  if (dense_argmax) dense_argmax->commit(context);
}

/// Calls add(task, sums) with each task's zeroed tile of sums, and writes the tiles to the result.
template <class W, class Add>
void sum_in_tiles(const Context& context, const Schedule<W>& schedule, const View& result,
                  Layout layout, Scratch& scratch, const Add& add) {
  const DenseOutput dense(result, scratch, layout);
  const Planes out(dense.view(), layout, schedule.block);
  if (!schedule.covers(result.shape)) {
    const int64_t bytes = bytes_of(result.shape, result.dtype);
    parallel_for_ranges(context, bytes, kBytesZeroedPerTask, bytes,
                        [&](int64_t first, int64_t count) {
                          std::memset(address_of(dense.view()) + first, 0, count);
                        });
  }
  schedule.run([&](const auto& task) {
    std::fill_n(task.tile.data, pixels_in(task.tile.area) * schedule.block, W{0});
    add(task, task.tile.data);
    out.channels_from(task.slice, schedule.slices)
        .store(task.tile.data, task.tile.area, task.channel, task.temporary, false);
  });
  dense.commit(context);
}

/// `x` is for the maxima.
void spread(const Context& context, const backend::RoiAlignBackward& call, Pooling pooling,
            BinRounding rounding, const ConstView* x = nullptr) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const int64_t block = block_for(call.grad.shape[1]);
  const Layout grad_layout = is_mean(pooling) ? Layout::ChannelsLast : layout_like(call.grad);
  const Layout layout = is_mean(pooling) ? Layout::Contiguous : layout_like(call.out);
  const Planes grad = planes_of(context, call.grad, grad_layout, block, scratch);
  const Planes map = x ? planes_of(context, *x, layout_like(*x), block, scratch) : Planes();
  visit_wide(call.out.dtype, [&]<class W>(W) {
    const Bins<W> all(pooling, rounding, call.rois, call.out.shape, call.grad.shape, scratch);
    const Schedule<W> schedule(context, pooling, true, all.footprints(), call.out, call.grad,
                               scratch);
    const BinLoops<W> loops = bin_loops<W>(block);
    sum_in_tiles(context, schedule, call.out, layout, scratch, [&](const auto& task, W* sums) {
      Tile<W> tile = task.tile;
      tile.data += tile.block_stride;
      if (x) map.load(tile.area, task.channel, tile.data);
      for (const int32_t box : task.image.boxes) {
        const Footprint part = schedule.bins_of(box, task);
        grad.load(part, task.channel, task.bins);
        loops.spread(pooling, within(all[box], part), tile, task.bins, sums);
      }
    });
  });
}

/// Adds `count` values, [bins][kBlock], to those pixels of `sums` that `where` names. It
/// has `pixels` of them, starting with the map's `origin`.
template <int64_t kBlock, class W>
void scatter(const W* values, const uint32_t* where, int64_t count, uint64_t origin,
             uint64_t pixels, W* sums, std::array<Prefetcher, 2> next_box) {
  // Indices are read ahead of the stores, for CPUs on which no load passes an unknown address.
  constexpr int64_t kBatch = std::min<int64_t>(kBlock, 8);
  const std::array steps{next_box[0].steps_for(count / kBlock),
                         next_box[1].steps_for(count / kBlock)};
  for (int64_t bin = 0; bin < count; bin += kBlock) {
    next_box[0].step(steps[0]);
    next_box[1].step(steps[1]);
    for (int64_t first = 0; first < kBlock; first += kBatch) {
      uint64_t batch[kBatch];
      for (int64_t c = 0; c < kBatch; ++c) batch[c] = where[bin + first + c] - origin;
      std::atomic_signal_fence(std::memory_order_seq_cst);
      for (int64_t c = 0; c < kBatch; ++c) {
        if (batch[c] < pixels) sums[batch[c] * kBlock + first + c] += values[bin + first + c];
      }
    }
  }
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiPool& call) {
  pool(context, call, Pooling::MaxPixel, call.rounding, call.argmax);
}

template <>
void kernel(const Context& context, const backend::RoiPoolBackward& call) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const Dims& map = call.out.shape;
  const int64_t block = block_for(map[1]);
  ConstView bits = call.argmax;
  bits.dtype = DType::Float32;
  const Planes grad = planes_of(context, call.grad, layout_like(call.grad), block, scratch);
  const Planes argmax = planes_of(context, bits, layout_like(bits), block, scratch);
  // An index may name any pixel of the box's image. If there are few, a search for them pays.
  const bool has_few = call.grad.size() < call.out.size() / 16;
  const auto footprints = scratch.take_span<Footprint>(call.grad.shape[0]);
  for (int64_t box = 0; box < std::ssize(footprints); ++box) {
    const std::optional<int64_t> image = image_of(call.rois, box, map[0]);
    footprints[box] = image ? whole_image(*image, {map[2], map[3]}) : Footprint{};
    if (image && has_few) footprints[box] = rows_named(call.argmax, box, footprints[box]);
  }
  visit_wide(call.out.dtype, [&]<class W>(W) {
    const Schedule<W> schedule(context, Pooling::MaxPixel, true, footprints, call.out, call.grad,
                               scratch);
    const auto add = [&](const auto& task, W* sums) {
      auto* const where = reinterpret_cast<uint32_t*>(task.bins + schedule.bins_size);
      const std::span<const int32_t> boxes = task.image.boxes;
      const Footprint& area = task.tile.area;  // Whole rows.
      for (size_t i = 0; i < boxes.size(); ++i) {
        if (pixels_in(footprints[boxes[i]]) == 0) continue;
        grad.load(schedule.bins_of(boxes[i], task), task.channel, task.bins);
        argmax.load(schedule.bins_of(boxes[i], task), task.channel, where);
        const int32_t next = boxes[std::min(i + 1, boxes.size() - 1)];
        (block == kSmallBlock ? scatter<kSmallBlock, W>
                              : scatter<kDefaultBlock, W>)(task.bins, where, schedule.bins_size,
                                                           area.top * map[3], pixels_in(area), sums,
                                                           {grad.prefetcher(next, task.channel),
                                                            argmax.prefetcher(next, task.channel)});
      }
    };
    sum_in_tiles(context, schedule, call.out, layout_like(call.out), scratch, add);
  });
}

template <>
void kernel(const Context& context, const backend::PsRoiPool& call) {
  pool(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiPoolBackward& call) {
  spread(context, call, Pooling::MeanPixel, call.rounding);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlign& call) {
  pool(context, call, Pooling::MeanSample);
}

template <>
void kernel(const Context& context, const backend::PsRoiAlignBackward& call) {
  spread(context, call, Pooling::MeanSample, {});
}

template <>
void kernel(const Context& context, const backend::RoiAlignMax& call) {
  pool(context, call, pooling_of(call.mode));
}

template <>
void kernel(const Context& context, const backend::RoiAlignMaxBackward& call) {
  spread(context, call, pooling_of(call.mode), {}, &call.x);
}

}  // namespace foveal::cpu

// roi_pool and RoIAlign's max modes. A task owns some channels of one image. It copies the part of
// the map under the boxes into a tile whose pixels are vectors of channels, and pools from there.
// The max modes' backward pass adds up the boxes in such a tile, in a fixed order, and then writes
// it out.

#include "backends/cpu/roi/direct.h"
#include "backends/cpu/roi/plane_sums.h"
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

int64_t block_for(int64_t channels) {
  return channels <= kSmallBlock ? kSmallBlock : kDefaultBlock;
}

Planes planes_of(const Context& context, const ConstView& view, int64_t block, Scratch& scratch) {
  const Layout layout = layout_like(view);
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
    int64_t channel;
    int64_t blocks;
    Tile<W> tile;  ///< Of the image's area. In the backward pass, a second follows it.
    W* bins;       ///< Twice [blocks][bins][block].
    W* temporary;
  };

  /// `pooled` is [R, C, Ph, Pw].
  Schedule(const Context& context, Pooling pooling, bool is_backward,
           std::span<const Footprint> footprints, const ConstView& map, const ConstView& pooled,
           Scratch& scratch)
      : block(block_for(pooled.shape[1])),
        size(pooled.shape[2], pooled.shape[3]),
        bins_size(size.height * size.width * block),
        context_(context),
        channels_(pooled.shape[1]),
        boxes_(footprints, {map.shape[2], map.shape[3]}, is_backward, scratch),
        tile_size_(saturating_product(boxes_.max_tile_pixels(), block)) {
    const bool takes_many =
        pooling == Pooling::MaxPixel &&
        std::max(tile_size_, bins_size) <= kMaxTileBytes / kMaxBlocks / int64_t{sizeof(W)};
    blocks_ = takes_many ? std::min(kMaxBlocks, ceil_div(channels_, block)) : 1;
    chunks_ = ceil_div(channels_, blocks_ * block);
    tiles_size_ = saturating_product(tile_size_, is_backward ? 2 : blocks_);
    worker_size_ = round_up(
        saturating_sum(tiles_size_, blocks_ * (2 * bins_size + Planes::kTemporaryPixels * block)),
        kCacheLine / sizeof(W));

    const int64_t owners = std::ssize(boxes_.images()) * chunks_;
    const int64_t elements =
        saturating_sum(saturating_product(boxes_.covered_pixels(), channels_), 4 * pooled.size());
    const int64_t max_workers = max_rings(saturating_product(worker_size_, sizeof(W)),
                                          bytes_of(map.shape, map.dtype) + pooled.size());
    const int64_t max_tasks = is_backward ? owners : chunks_ * pooled.shape[0];
    workers_ = workers_for(context, std::clamp<int64_t>(max_workers, 1, max_tasks),
                           saturating_product(elements, sizeof(W)));
    // An image's boxes are split only if there would be fewer than two tasks per worker otherwise.
    parts_ = is_backward || workers_ == 1 ? 1 : ceil_div(2 * workers_, owners);
    memory_ = scratch.take<W>(saturating_product(workers_, worker_size_));
  }

  template <class Body>
  void run(const Body& body) const {
    const int64_t tasks = std::ssize(boxes_.images()) * chunks_ * parts_;
    parallel_for(context_, workers_, tasks, [&](int64_t task, int worker) {
      const int64_t owner = task / parts_;
      BoxesByImage::Image image = boxes_.images()[owner / chunks_];
      const int64_t count = std::ssize(image.boxes);
      const int64_t first = task % parts_ * count / parts_;
      image.boxes = image.boxes.subspan(first, (task % parts_ + 1) * count / parts_ - first);
      if (image.boxes.empty()) return;
      const int64_t channel = owner % chunks_ * blocks_ * block;
      W* memory = memory_ + worker * worker_size_;
      W* bins = memory + tiles_size_;
      body(Task{image,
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

  const int64_t block;
  const Size2d size;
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
  if (pool_directly(context, call, pooling, rounding, argmax)) return;
  Scratch scratch(context);
  const int64_t block = block_for(call.out.shape[1]);
  const Layout layout = layout_like(call.out);
  const Planes x = planes_of(context, call.x, block, scratch);
  const DenseOutput dense(call.out, scratch, layout);
  std::optional<DenseOutput> dense_argmax;
  if (argmax) dense_argmax.emplace(*argmax, scratch, layout);
  const bool streaming = should_stream(bytes_of(call.out.shape, call.out.dtype));

  visit_wide(call.x.dtype, [&]<class W>(W) {
    const Bins<W> all(pooling, rounding, call.rois, call.x.shape, call.out.shape, scratch);
    const Schedule<W> schedule(context, pooling, false, all.footprints(), call.x, call.out,
                               scratch);
    const BinLoops<W> loops = bin_loops<W>(block);
    // Results are written in long runs, if a task has those. A transposition that follows
    // streaming stores can stall: on Zen, a store across two pages waits for all of them.
    const int64_t stored = roi_loops<W>(schedule.blocks() * block, true).block;
    const Planes out(dense.view(), layout, stored);
    const Planes indices =
        dense_argmax ? Planes(as_float32(dense_argmax->view()), layout, stored) : Planes();
    schedule.run([&](const auto& task) {
      Tile<W> tile = task.tile;
      const auto load_tile = [&] {
        for (int64_t i = 0; i < task.blocks; ++i)
          x.load(tile.area, task.channel + i * block, tile.data + i * tile.block_stride);
      };
      if (task.image.shares_tile) load_tile();
      auto* where = reinterpret_cast<int32_t*>(task.bins + schedule.blocks() * schedule.bins_size);
      const Maxima<W> maxima{task.bins, argmax ? where : nullptr,
                             stored == block ? schedule.bins_size : block, stored, call.x.shape[3]};
      for (const int32_t box : task.image.boxes) {
        const Footprint part = whole_image(box, schedule.size);
        const BoxBins<W> bins = all[box];
        if (!task.image.shares_tile) {
          tile.area = all.footprints()[box];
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

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiPool& call) {
  pool(context, call, Pooling::MaxPixel, call.rounding, call.argmax);
}

template <>
void kernel(const Context& context, const backend::RoiAlignMax& call) {
  pool(context, call, pooling_of(call.mode));
}

template <>
void kernel(const Context& context, const backend::RoiAlignMaxBackward& call) {
  if (call.grad.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const Pooling pooling = pooling_of(call.mode);
  const int64_t block = block_for(call.grad.shape[1]);
  const Planes grad = planes_of(context, call.grad, block, scratch);
  const Planes x = planes_of(context, call.x, block, scratch);
  const DenseOutput dense(call.out, scratch, layout_like(call.out));
  const Planes out(dense.view(), layout_like(call.out), block);
  visit_wide(call.out.dtype, [&]<class W>(W) {
    const Bins<W> all(pooling, {}, call.rois, call.out.shape, call.grad.shape, scratch);
    const Schedule<W> schedule(context, pooling, true, all.footprints(), call.out, call.grad,
                               scratch);
    const BinLoops<W> loops = bin_loops<W>(block);
    if (!schedule.covers(call.out.shape)) zero_in_parallel(context, dense.view());
    schedule.run([&](const auto& task) {
      const Tile<W>& tile = task.tile;
      W* const sums = tile.data + tile.block_stride;
      std::fill_n(sums, pixels_in(tile.area) * block, W{0});
      x.load(tile.area, task.channel, tile.data);
      for (const int32_t box : task.image.boxes) {
        grad.load(whole_image(box, schedule.size), task.channel, task.bins);
        loops.spread(pooling, all[box], tile, task.bins, sums);
      }
      out.store(sums, tile.area, task.channel, task.temporary, false);
    });
  });
  dense.commit(context);
}

}  // namespace foveal::cpu

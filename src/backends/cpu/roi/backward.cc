// A task owns a tile of the gradient: a band of rows and a block of channels of one image. It adds
// up the boxes that cross the tile, from the top down, in a ring buffer of rows that stays in
// cache, and writes each element once. gather.h takes over for many adjacent channels.

#include <vector>

#include "backends/cpu/roi/gather.h"
#include "backends/cpu/roi/rotated.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"
#include "foveal/backend/rotated_roi_align.h"

namespace foveal::cpu {
namespace {

/// The preferred limit of a ring's size: three quarters of a 1 MiB L2 cache.
constexpr int64_t kRingBytes = int64_t{768} << 10;
/// Pixels moved from the ring to the output at once. 256 of 16 floats are half of an L1 cache.
constexpr int64_t kFlushPixels = 256;

template <class W>
Crossing crossing_of(const BoxPlan<W>& plan, int64_t bins, int64_t top, int64_t bottom) {
  const AxisPlan<W>& rows = plan.rows;
  const bool is_within =
      rows.pixels.empty() || (rows.pixels.front() >= top && rows.pixels.back() < bottom);
  Crossing crossing = is_within ? Crossing{0, std::ssize(rows.pixels), 0, 0}
                                : Crossing{rows.slot_from(top), rows.slot_from(bottom), 0, 0};
  if (crossing.first_slot == crossing.end_slot) return crossing;
  if (rows.is_transposed) {
    // Bins increase with the slots, or decrease in a mirrored box.
    const auto first = rows[crossing.first_slot];
    const auto last = rows[crossing.end_slot - 1];
    crossing.first_bin = std::min(first.front().index, last.front().index);
    crossing.end_bin = std::max(first.back().index, last.back().index) + 1;
    return crossing;
  }
  crossing.end_bin = bins;
  if (is_within) return crossing;
  const auto misses = [&](int64_t bin) { return crossing.taps_of(rows[bin]).empty(); };
  while (misses(crossing.first_bin)) ++crossing.first_bin;
  while (misses(crossing.end_bin - 1)) --crossing.end_bin;
  return crossing;
}

/// The slots are the map's own rows, and any bin may reach them.
template <class W>
Crossing crossing_of(const RotatedPlan<W>& plan, int64_t bins, int64_t top, int64_t bottom) {
  return {top, bottom, 0, plan.is_empty() ? 0 : bins};
}

/// A dense [N, C, H, W] array in either layout, with H and W flattened.
template <class T>
struct Pixels {
  Pixels(T* first, const Dims& shape, Layout layout)
      : data(first),
        channels(shape[1]),
        area(shape[2] * shape[3]),
        is_planar(layout == Layout::Contiguous) {}

  T* at(int64_t n, int64_t channel, int64_t pixel) const {
    return data + n * channels * area +
           (is_planar ? channel * area + pixel : pixel * channels + channel);
  }

  PixelRun<T> run(T* first, int64_t pixels, int64_t block_channels) const {
    return {first, pixels, block_channels, is_planar ? 1 : channels, is_planar ? area : 1};
  }

  /// Whether a block's runs are mostly whole cache lines. Streaming part of a line is slow.
  bool has_whole_lines() const {
    return is_planar ||
           (reinterpret_cast<uintptr_t>(data) | channels * sizeof(T)) % kCacheLine == 0;
  }

  T* data;
  int64_t channels;
  int64_t area;
  bool is_planar;
};

/// Writes the gradient of one map from the selected rows of `grad`, which is dense in
/// `grad_layout`.
template <class T, class Loops>
class Backward final : public Pass {
  using W = Wide<T>;
  static constexpr bool kHasCrowds = std::is_same_v<typename Loops::Planner, RotatedPlanner<float>>;

 public:
  Backward(const Context& context, const RoiSelection& selection, const ConstView& grad,
           Layout grad_layout, const View& result)
      : context_(context),
        scratch_(context),
        result_(result, scratch_, layout_like(result)),
        planner_(context, selection, result, grad),
        grad_(address_of<T>(grad), grad.shape, grad_layout),
        out_(address_of<T>(result_.view()), result.shape, layout_like(result)),
        loops_(roi_loops<T>(out_.channels, !out_.is_planar)),
        map_(result.shape[2], result.shape[3]),
        bins_(grad.shape[2], grad.shape[3]),
        streaming_(should_stream(result.size() * sizeof(T)) && out_.has_whole_lines()),
        blocks_(ceil_div(out_.channels, loops_.block)) {
    const int64_t block = loops_.block;
    const int64_t stacks = result.shape[0] * blocks_;  // Of tiles, one above the other.
    const int64_t out_bytes = result.size() * int64_t{sizeof(T)};
    const int64_t row_bytes = map_.width * block * int64_t{sizeof(W)};
    const int64_t crowded_row_bytes = row_bytes * (kHasCrowds ? 3 : 1);
    // A ring outgrows the cache rather than cut tall boxes into many pieces. Its bound leaves it at
    // least a sixth of the map's rows.
    const int64_t least_rows = std::clamp<int64_t>(max_ring_bytes(out_bytes) / crowded_row_bytes, 1,
                                                   planner_.min_band_rows());
    const int64_t fitting_rows = std::max(kRingBytes / row_bytes, least_rows);
    const int64_t rings =
        std::max<int64_t>(max_rings(least_rows * crowded_row_bytes, out_bytes), 1);
    workers_ = workers_for(context, std::min(stacks * map_.height, rings),
                           saturating_sum(planner_.cost(), out_bytes));
    // Bands split the boxes that are taller than a ring, and give each worker two tasks.
    const int64_t fitting_bands =
        planner_.max_rows() <= fitting_rows ? 1 : ceil_div(map_.height, fitting_rows);
    const int64_t wanted_bands = workers_ == 1 ? 1 : ceil_div(2 * workers_, stacks);
    band_rows_ = ceil_div(map_.height, std::max(fitting_bands, wanted_bands));
    bands_ = ceil_div(map_.height, band_rows_);
    ring_rows_ = std::min(
        {band_rows_, fitting_rows, planner_.max_rows() + ceil_div(kFlushPixels, map_.width)});
    planner_.prepare(Traversal::Backward, workers_);

    row_offsets_ = ring_row_offsets(map_.height, ring_rows_, map_.width * block, scratch_);
    ring_size_ = ring_rows_ * map_.width * block;
    if constexpr (kHasCrowds) planner_.find_crowds(result.shape, workers_, ring_size_);
    worker_size_ = ring_size_ + (grad_.area + std::max(bins_.width, kFlushPixels)) * block;
    memory_ = scratch_.take<W>(saturating_product(workers_, worker_size_));
    is_ring_zeroed_ = scratch_.take<bool>(workers_);
    std::fill_n(is_ring_zeroed_, workers_, false);
  }

  void run() const override {
    const int64_t tasks = result_.view().shape[0] * blocks_ * bands_;
    parallel_for(context_, workers_, tasks, [&](int64_t task, int worker) {
      const Tile tile = tile_of(task, worker);
      const BoxRange boxes = planner_.boxes_near(tile.image, tile.top, tile.bottom);
      if (boxes.first < boxes.end && !std::exchange(is_ring_zeroed_[worker], true))
        std::fill_n(tile.sums, ring_size_, W{0});
      add_boxes(tile, boxes, worker);
      finish_streaming(streaming_);
    });
    result_.commit(context_);
  }

 private:
  struct Tile {
    int64_t image;
    int64_t first_channel;
    int64_t channels;
    int64_t top;
    int64_t bottom;
    W* sums;  // The ring: all zero between tasks.
    W* bins;  // The current box's gradient.
    W* intermediate;
  };

  /// Consecutive tasks are neighbours in the output's memory.
  Tile tile_of(int64_t task, int worker) const {
    const int64_t index = task % (blocks_ * bands_);
    const int64_t channel = (out_.is_planar ? index / bands_ : index % blocks_) * loops_.block;
    const int64_t top = (out_.is_planar ? index % bands_ : index / blocks_) * band_rows_;
    W* sums = memory_ + worker * worker_size_;
    return {.image = task / (blocks_ * bands_),
            .first_channel = channel,
            .channels = std::min(loops_.block, out_.channels - channel),
            .top = top,
            .bottom = std::min(top + band_rows_, map_.height),
            .sums = sums,
            .bins = sums + ring_size_,
            .intermediate = sums + ring_size_ + grad_.area * loops_.block};
  }

  void add_boxes(const Tile& tile, BoxRange boxes, int worker) const {
    // The rows from `written` to `touched` are in the ring.
    int64_t written = tile.top;
    int64_t touched = tile.top;
    const auto write_up_to = [&](int64_t end) {
      while (written < std::min(end, touched)) {
        const int64_t stop = std::min({end, touched, round_up(written + 1, ring_rows_)});
        flush(tile, std::exchange(written, stop), stop, worker);
      }
      if (written < end) write_zeros(tile, std::exchange(written, end), end);
    };
    for (int64_t box = boxes.first; box != boxes.end;) {
      const int64_t current = box;
      const Footprint& area = planner_.footprint(current);
      const int64_t bottom = std::min<int64_t>(area.bottom, tile.bottom);
      if (area.top >= touched || bottom > written + ring_rows_) write_up_to(area.top);
      touched = std::max(touched, bottom);
      while (++box != boxes.end && planner_.footprint(box).bottom <= tile.top) {
      }
      add_box(tile, current, worker, box != boxes.end ? prefetch_grad(tile, box) : Prefetcher());
    }
    write_up_to(tile.bottom);
  }

  Prefetcher prefetch_grad(const Tile& tile, int64_t box) const {
    const T* grad = grad_.at(planner_.row_of(box), tile.first_channel, 0);
    if (grad_.is_planar) return {grad, grad_.area, grad_.area, tile.channels};
    if constexpr (std::is_same_v<Loops, RotatedLoops<T>>)
      return {grad, tile.channels, grad_.channels, grad_.area};
    // The rows of bins that cross the tile, estimated from the footprint.
    const Footprint& area = planner_.footprint(box);
    const auto bin_at = [&](int64_t y) {
      return std::clamp<int64_t>((y - area.top) * bins_.height / (area.bottom - area.top), 0,
                                 bins_.height - 1);
    };
    const int64_t first = bin_at(tile.top - 1);
    return {grad + first * bins_.width * grad_.channels, tile.channels, grad_.channels,
            (bin_at(tile.bottom) + 1 - first) * bins_.width};
  }

  void add_box(const Tile& tile, int64_t box, int worker, const Prefetcher& next) const {
    const auto plan = planner_.plan(box, worker);
    const Crossing crossing = crossing_of(plan, bins_.height, tile.top, tile.bottom);
    const int64_t count = (crossing.end_bin - crossing.first_bin) * bins_.width;
    if (count == 0) return;
    const T* from =
        grad_.at(planner_.row_of(box), tile.first_channel, crossing.first_bin * bins_.width);
    loops_.load_block(grad_.run(from, count, tile.channels), tile.bins);
    loops_.scatter_to_ring(plan, crossing, tile.bins, bins_.width, tile.intermediate,
                           {tile.sums, row_offsets_}, next);
  }

  /// Writes and clears rows that are adjacent in the ring.
  void flush(const Tile& tile, int64_t top, int64_t bottom, [[maybe_unused]] int worker) const {
    if constexpr (kHasCrowds)
      planner_.crowds().drain(tile.image, top, bottom, worker, {tile.sums, row_offsets_},
                              loops_.block);
    const int64_t first = top * map_.width;
    const int64_t pixels = bottom * map_.width - first;
    // The first piece ends on a cache line, so that the others are whole lines.
    const auto skew =
        reinterpret_cast<uintptr_t>(out_.at(tile.image, tile.first_channel, first)) % kCacheLine;
    int64_t count = kFlushPixels - static_cast<int64_t>(skew / sizeof(T));
    for (int64_t at = 0; at < pixels; at += count, count = kFlushPixels) {
      count = std::min(count, pixels - at);
      W* sums = tile.sums + row_offsets_[top] + at * loops_.block;
      T* to = out_.at(tile.image, tile.first_channel, first + at);
      loops_.drain_block(sums, out_.run(to, count, tile.channels), tile.intermediate, streaming_);
    }
  }

  void write_zeros(const Tile& tile, int64_t top, int64_t bottom) const {
    const int64_t pixels = (bottom - top) * map_.width;
    T* to = out_.at(tile.image, tile.first_channel, top * map_.width);
    if (out_.is_planar) {
      loops_.zero_rows(to, out_.area, tile.channels, pixels, streaming_);
    } else if (tile.first_channel == 0) {
      // The other blocks have no boxes in these rows either.
      loops_.zero_rows(to, 0, 1, pixels * out_.channels, streaming_);
    }
  }

  const Context& context_;
  Scratch scratch_;
  DenseOutput result_;
  typename Loops::Planner planner_;
  Pixels<const T> grad_;
  Pixels<T> out_;
  const Loops loops_;
  Size2d map_;
  Size2d bins_;
  bool streaming_;
  int64_t blocks_;
  int workers_;
  int64_t band_rows_;
  int64_t bands_;
  int64_t ring_rows_;
  int64_t ring_size_;
  const int64_t* row_offsets_;
  int64_t worker_size_;  // Each worker's elements of `memory_`.
  W* memory_;
  bool* is_ring_zeroed_;  // By worker.
};

template <template <class> class Loops>
constexpr bool kIsUpright = std::is_same_v<Loops<float>, RoiLoops<float>>;

bool can_gather(const View& out) {
  return out.shape[1] >= kMinGatheredChannels && out.is_dense(Layout::ChannelsLast) &&
         is_aligned(out);
}

/// `grad` is dense in `layout`.
template <template <class> class Loops>
std::unique_ptr<Pass> prepare(const Context& context, const RoiSelection& selection,
                              const ConstView& grad, Layout layout, const View& out) {
  std::unique_ptr<Pass> pass;
  if (kIsUpright<Loops> && layout == Layout::ChannelsLast && can_gather(out))
    pass = gather_gradient(context, selection, grad, out);
  if (pass) return pass;
  visit_float(grad.dtype, [&]<class T>(T) {
    pass = std::make_unique<Backward<T, Loops<T>>>(context, selection, grad, layout, out);
  });
  return pass;
}

template <template <class> class Loops>
void spread(const Context& context, const backend::RoiAlignBackward& call) {
  const RoiSelection all(call.rois);
  if (all.count == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  // Gathering pays for transposing `grad`.
  const Layout layout =
      kIsUpright<Loops> && can_gather(call.out) ? Layout::ChannelsLast : layout_like(call.grad);
  const ConstView grad = dense_input(context, call.grad, scratch, layout);
  prepare<Loops>(context, all, grad, layout, call.out)->run();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiAlignBackward& call) {
  spread<RoiLoops>(context, call);
}

template <>
void kernel(const Context& context, const backend::RotatedRoiAlignBackward& call) {
  spread<RotatedLoops>(context, call);
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlignBackward& call) {
  Scratch scratch(context);
  const auto selections = split_by_level(call.rois, call.levels, scratch);
  const Layout layout =
      can_gather(call.out.front()) ? Layout::ChannelsLast : layout_like(call.grad);
  const ConstView grad = dense_input(context, call.grad, scratch, layout);
  // All levels are prepared before any writes, so running out of memory modifies nothing.
  std::vector<std::unique_ptr<Pass>> levels;
  for (size_t i = 0; i < call.out.size(); ++i) {
    if (selections[i].count > 0 && call.out[i].size() > 0)
      levels.push_back(prepare<RoiLoops>(context, selections[i], grad, layout, call.out[i]));
  }
  for (const auto& level : levels) level->run();
  for (size_t i = 0; i < call.out.size(); ++i) {
    if (selections[i].count == 0) fill_with_zeros(context, call.out[i]);
  }
}

}  // namespace foveal::cpu

// A task owns a tile of the gradient: a band of rows and a block of channels of one image. It adds
// up the boxes that cross the tile, from the top down, in a ring of rows that stays in cache, and
// writes each element once.

#include "backends/cpu/prefetcher.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/roi/backward.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/roi/taps-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kRingBytes = int64_t{768} << 10;
constexpr int64_t kFlushPixels = 256;
constexpr int64_t kDeep = 64;

/// The part of a box that falls in a band.
struct Crossing {
  int64_t first_slot;
  int64_t end_slot;
  int64_t first_bin;
  int64_t end_bin;
};

template <class W>
Crossing crossing_of(const AxisPlan<W>& rows, int64_t top, int64_t bottom) {
  const auto slot_of = [&](int64_t y) HWY_ATTR {
    return std::lower_bound(rows.pixels.begin(), rows.pixels.end(), y) - rows.pixels.begin();
  };
  const bool is_within =
      rows.pixels.empty() || (rows.pixels.front() >= top && rows.pixels.back() < bottom);
  Crossing crossing = is_within ? Crossing{0, std::ssize(rows.pixels), 0, 0}
                                : Crossing{slot_of(top), slot_of(bottom), 0, 0};
  if (crossing.first_slot == crossing.end_slot) return crossing;
  // Bins rise with the slots, or fall in a mirrored box.
  const auto first = rows[crossing.first_slot];
  const auto last = rows[crossing.end_slot - 1];
  crossing.first_bin = std::min(first.front().index, last.front().index);
  crossing.end_bin = std::max(first.back().index, last.back().index) + 1;
  return crossing;
}

/// Adds a box's share to `ring`, whose rows are [width][kDepth], from `bins`, which holds the
/// crossing's rows of its gradient as [rows][bins_across][kDepth].
template <int64_t kDepth, class W>
HWY_NOINLINE void spread(const BoxPlan<W>& plan, const Crossing& crossing, const W* bins,
                         int64_t bins_across, W* HWY_RESTRICT between, W* HWY_RESTRICT ring,
                         const int64_t* row_offsets, Prefetcher ahead) {
  constexpr int64_t kStep = kLanes<BlendTag<W, kDepth>>;
  const BlendTag<W, kDepth> d;
  const int64_t bin_rows = crossing.end_bin - crossing.first_bin;
  const int64_t batch = std::max<int64_t>(kPassBytes / sizeof(W) / (bin_rows * kDepth), 1);
  const int64_t steps =
      ahead.steps_for(std::ssize(plan.columns.pixels) + crossing.end_slot - crossing.first_slot);
  const auto bin_column = [&](int32_t bin) HWY_ATTR { return bins + bin * kDepth; };

  for (int64_t first = 0; first < std::ssize(plan.columns.pixels); first += batch) {
    const auto columns = plan.columns.pixels.subspan(
        first, std::min(batch, std::ssize(plan.columns.pixels) - first));
    const int64_t pitch = std::ssize(columns) * kDepth;
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      ahead.step(steps);
      with_taps<W>(d, plan.columns[first + i], bin_column, [&](const auto blend) HWY_ATTR {
        W* to = between + i * kDepth;
        for (int64_t row = 0; row < bin_rows; ++row, to += pitch) {
          for (int64_t c = 0; c < kDepth; c += kStep)
            Store(blend(row * bins_across * kDepth + c), d, to + c);
        }
      });
    }
    const auto bin_row = [&](int32_t bin)
                             HWY_ATTR { return between + (bin - crossing.first_bin) * pitch; };
    for (int64_t slot = crossing.first_slot; slot < crossing.end_slot; ++slot) {
      W* row = ring + row_offsets[plan.rows.pixels[slot]];
      ahead.step(steps);
      with_taps<W>(d, plan.rows[slot], bin_row, [&](const auto blend) HWY_ATTR {
        int64_t from = 0;
        for (const int64_t x : columns) {
          W* to = row + x * kDepth;
          for (int64_t c = 0; c < kDepth; c += kStep)
            Store(Add(Load(d, to + c), blend(from + c)), d, to + c);
          from += kDepth;
        }
      });
    }
  }
}

/// A dense [N, C, H, W] array, as blocks of channels over runs of pixels.
template <class T>
struct Pixels {
  Pixels(T* first, const Dims& shape, Layout order)
      : data(first), channels(shape[1]), area(shape[2] * shape[3]), layout(order) {}

  T* at(int64_t item, int64_t channel, int64_t pixel) const {
    return data + item * channels * area +
           (layout == Layout::Contiguous ? channel * area + pixel : pixel * channels + channel);
  }

  /// Whether a block's runs are mostly whole cache lines. Streaming part of a line is slow.
  bool has_whole_lines() const {
    return layout == Layout::Contiguous ||
           (reinterpret_cast<uintptr_t>(data) | channels * sizeof(T)) % kCacheLine == 0;
  }

  T* data;
  int64_t channels;
  int64_t area;
  Layout layout;
};

template <class T, int64_t kDepth>
class Backward {
  using W = Wide<T>;

 public:
  Backward(const Context& context, const RoiSelection& selection, const ConstView& grad,
           Layout grad_layout, const View& out, Layout out_layout)
      : context_(context),
        planner_(context, selection, out, grad),
        grad_(address_of<T>(grad), grad.shape, grad_layout),
        out_(address_of<T>(out), out.shape, out_layout),
        shape_(out.shape),
        bins_(grad.shape[2], grad.shape[3]),
        streaming_(should_stream(out.size() * sizeof(T)) && out_.has_whole_lines()) {}

  void run(const WhenReady& when_ready) {
    const int64_t blocks = ceil_div(shape_[1], kDepth);
    const int64_t out_bytes = shape_[0] * out_.channels * out_.area * int64_t{sizeof(T)};
    const int64_t row_bytes = shape_[3] * kDepth * int64_t{sizeof(W)};
    // A ring outgrows the cache rather than cut high boxes into many pieces.
    const int64_t fitting_rows = std::max(kRingBytes / row_bytes, planner_.min_band_rows());
    // Such rings take at most four times the result together.
    const int64_t ring_bytes = planner_.min_band_rows() * row_bytes;
    const int64_t max_rings =
        ring_bytes <= kFreeRingBytes ? kHuge : std::max<int64_t>(out_bytes / (ring_bytes / 4), 1);
    const int workers = workers_for(context_, std::min(shape_[0] * blocks * shape_[2], max_rings),
                                    saturating_sum(planner_.work(), out_bytes));
    // Boxes that are higher than a ring can be are cut by bands.
    const int64_t fitting_bands =
        planner_.most_rows() <= fitting_rows ? 1 : ceil_div(shape_[2], fitting_rows);
    const int64_t wanted_bands = workers == 1 ? 1 : ceil_div(2 * workers, shape_[0] * blocks);
    const int64_t band_rows = ceil_div(shape_[2], std::max(fitting_bands, wanted_bands));
    const int64_t bands = ceil_div(shape_[2], band_rows);
    ring_rows_ = std::min(
        {band_rows, fitting_rows, planner_.most_rows() + ceil_div(kFlushPixels, shape_[3])});
    planner_.prepare(Purpose::Backward, workers);

    Scratch scratch(context_);
    row_offsets_ = scratch.take<int64_t>(shape_[2]);
    for (int64_t y = 0; y < shape_[2]; ++y) row_offsets_[y] = y % ring_rows_ * shape_[3] * kDepth;
    const int64_t ring_size = ring_rows_ * shape_[3] * kDepth;
    const int64_t bins_size = grad_.area * kDepth;
    const int64_t between_size =
        std::max<int64_t>({kPassBytes / sizeof(W), bins_.height * kDepth, kFlushPixels * kDepth});
    const int64_t room = ring_size + bins_size + between_size;
    W* memory = scratch.take<W>(saturating_product(workers, room));
    bool* is_clean = scratch.take<bool>(workers);
    std::fill_n(is_clean, workers, false);
    when_ready();

    parallel_for(context_, workers, shape_[0] * blocks * bands,
                 [&](int64_t task, int worker) HWY_ATTR {
                   // Consecutive tasks are neighbours in the output's memory.
                   const bool planar = out_.layout == Layout::Contiguous;
                   const int64_t index = task % (blocks * bands);
                   const int64_t channel = (planar ? index / bands : index % blocks) * kDepth;
                   const int64_t top = (planar ? index % bands : index / blocks) * band_rows;
                   W* sums = memory + worker * room;
                   const Tile tile{task / (blocks * bands),
                                   channel,
                                   std::min(kDepth, shape_[1] - channel),
                                   top,
                                   std::min(top + band_rows, shape_[2]),
                                   sums,
                                   sums + ring_size,
                                   sums + ring_size + bins_size};
                   const auto boxes = candidates_for(tile);
                   if (!boxes.empty() && !std::exchange(is_clean[worker], true))
                     zero_run(sums, ring_size);
                   add_boxes(tile, boxes, worker);
                   finish_streaming(streaming_);
                 });
  }

 private:
  struct Tile {
    int64_t image;
    int64_t channel;
    int64_t depth;
    int64_t top;
    int64_t bottom;
    W* sums;  // The ring: all zero between tasks.
    W* bins;
    W* between;
  };

  /// The boxes that start above the tile's bottom, from the first that can reach its top.
  std::span<const Keyed<uint64_t>> candidates_for(const Tile& tile) const {
    const auto boxes = planner_.boxes_of(tile.image);
    const auto starting_at = [&](int64_t y) HWY_ATTR {
      return std::partition_point(boxes.begin(), boxes.end(),
                                  [&](const Keyed<uint64_t>& box)
                                      HWY_ATTR { return planner_.footprint(box.index).top < y; });
    };
    auto first = starting_at(std::min(tile.top - planner_.most_rows() + 1, tile.bottom));
    const auto end = starting_at(tile.bottom);
    while (first != end && planner_.footprint(first->index).bottom <= tile.top) ++first;
    return {first, end};
  }

  void add_boxes(const Tile& tile, std::span<const Keyed<uint64_t>> boxes, int worker) const {
    // The rows from `written` to `touched` are in the ring.
    int64_t written = tile.top;
    int64_t touched = tile.top;
    const auto write_up_to = [&](int64_t end) HWY_ATTR {
      while (written < std::min(end, touched)) {
        const int64_t stop = std::min({end, touched, round_up(written + 1, ring_rows_)});
        flush(tile, std::exchange(written, stop), stop);
      }
      if (written < end) write_zeros(tile, std::exchange(written, end), end);
    };
    for (auto box = boxes.begin(); box != boxes.end();) {
      const int64_t current = box->index;
      const Footprint& area = planner_.footprint(current);
      const int64_t bottom = std::min<int64_t>(area.bottom, tile.bottom);
      if (area.top >= touched || bottom > written + ring_rows_) write_up_to(area.top);
      touched = std::max(touched, bottom);
      while (++box != boxes.end() && planner_.footprint(box->index).bottom <= tile.top) {
      }
      add_box(tile, current, worker,
              box != boxes.end() ? prefetcher_of(tile, box->index) : Prefetcher());
    }
    write_up_to(tile.bottom);
  }

  Prefetcher prefetcher_of(const Tile& tile, int64_t box) const {
    if (grad_.layout == Layout::Contiguous) {
      return {grad_.at(planner_.row_of(box), tile.channel, 0), grad_.area, grad_.area, tile.depth};
    }
    // The rows of bins that cross the tile, guessed from the footprint.
    const Footprint& area = planner_.footprint(box);
    const auto bin_at = [&](int64_t y) HWY_ATTR {
      return std::clamp<int64_t>((y - area.top) * bins_.height / (area.bottom - area.top), 0,
                                 bins_.height - 1);
    };
    const int64_t first = bin_at(tile.top - 1);
    return {grad_.at(planner_.row_of(box), tile.channel, first * bins_.width), tile.depth,
            grad_.channels, (bin_at(tile.bottom) + 1 - first) * bins_.width};
  }

  void add_box(const Tile& tile, int64_t box, int worker, const Prefetcher& ahead) const {
    const BoxPlan<W> plan = planner_.plan(box, worker);
    const Crossing crossing = crossing_of(plan.rows, tile.top, tile.bottom);
    const int64_t count = (crossing.end_bin - crossing.first_bin) * bins_.width;
    if (count == 0) return;
    const T* from = grad_.at(planner_.row_of(box), tile.channel, crossing.first_bin * bins_.width);
    if (tile.depth < kDepth) zero_run(tile.bins, count * kDepth);
    if (grad_.layout == Layout::Contiguous) {
      transpose(EvenRows<T>{from, grad_.area}, tile.depth, count, tile.bins, kDepth);
    } else {
      for (int64_t i = 0; i < count; ++i)
        copy_pixel(from + i * grad_.channels, tile.bins + i * kDepth, tile.depth, false);
    }
    spread<kDepth>(plan, crossing, tile.bins, bins_.width, tile.between, tile.sums, row_offsets_,
                   ahead);
  }

  /// copy_run() of a block's channels. With `streaming`, `to` starts a cache line.
  template <class From, class To>
  static HWY_INLINE void copy_pixel(const From* from, To* to, int64_t depth, bool streaming) {
    using D = BlendTag<W, kDepth>;
    if (depth < kDepth) return copy_run(from, to, depth, streaming);
    for (int64_t c = 0; c < kDepth; c += kLanes<D>) {
      const auto values = load_lanes(D(), from + c);
      if constexpr (std::is_same_v<To, W> && kDepth * sizeof(W) >= kCacheLine) {
        if (streaming) {
          Stream(values, D(), to + c);
          continue;
        }
      }
      store_lanes(values, D(), to + c);
    }
  }

  /// Writes and clears rows that are neighbours in the ring.
  void flush(const Tile& tile, int64_t top, int64_t bottom) const {
    const int64_t first = top * shape_[3];
    const int64_t pixels = bottom * shape_[3] - first;
    // The first piece ends on a cache line, so that the others are whole lines.
    const auto skew =
        reinterpret_cast<uintptr_t>(out_.at(tile.image, tile.channel, first)) % kCacheLine;
    int64_t count = kFlushPixels - static_cast<int64_t>(skew / sizeof(T));
    for (int64_t at = 0; at < pixels; at += count, count = kFlushPixels) {
      count = std::min(count, pixels - at);
      W* sums = tile.sums + row_offsets_[top] + at * kDepth;
      T* to = out_.at(tile.image, tile.channel, first + at);
      if (out_.layout == Layout::Contiguous) {
        transpose(EvenRows<W>{sums, kDepth}, count, kDepth, tile.between, kFlushPixels);
        for (int64_t c = 0; c < tile.depth; ++c) {
          copy_run(tile.between + c * kFlushPixels, to + c * out_.area, count, streaming_);
        }
      } else {
        for (int64_t i = 0; i < count; ++i)
          copy_pixel(sums + i * kDepth, to + i * out_.channels, tile.depth, streaming_);
      }
      zero_run(sums, count * kDepth);
    }
  }

  void write_zeros(const Tile& tile, int64_t top, int64_t bottom) const {
    const int64_t pixels = (bottom - top) * shape_[3];
    T* to = out_.at(tile.image, tile.channel, top * shape_[3]);
    if (out_.layout == Layout::Contiguous) {
      for (int64_t c = 0; c < tile.depth; ++c) zero_run(to + c * out_.area, pixels, streaming_);
    } else if (tile.channel == 0) {
      // The other blocks have no boxes in these rows either.
      zero_run(to, pixels * out_.channels, streaming_);
    }
  }

  const Context& context_;
  RoiPlanner<W> planner_;
  Pixels<const T> grad_;
  Pixels<T> out_;
  Dims shape_;
  Size2d bins_;
  bool streaming_;
  int64_t ring_rows_ = 0;
  int64_t* row_offsets_ = nullptr;  // Of each row of the map, in the ring.
};

/// Writes each result from its selection's rows of `pooled_grad`.
void spread_levels(const Context& context, std::span<const RoiSelection> selections,
                   const ConstView& pooled_grad, std::span<const View> results) {
  Scratch scratch(context);
  const Layout grad_layout = layout_like(pooled_grad);
  const ConstView grad = dense_input(context, pooled_grad, scratch, grad_layout);
  for_each_level(results.size(), [&](size_t level, const WhenReady& when_ready) HWY_ATTR {
    const RoiSelection& selection = selections[level];
    if (results[level].size() == 0) return when_ready();
    if (selection.count == 0) {
      when_ready();
      return fill_with_zeros(context, results[level]);
    }
    const Layout out_layout = layout_like(results[level]);
    const DenseOutput out(results[level], scratch, out_layout);
    visit_float(grad.dtype, [&]<class T>(T) HWY_ATTR {
      const auto run = [&]<int64_t kDepth>() HWY_ATTR {
        Backward<T, kDepth>(context, selection, grad, grad_layout, out.view(), out_layout)
            .run(when_ready);
      };
      // Channels-last memory is best read and written in longer runs than one cache line.
      if (out_layout == Layout::ChannelsLast && grad.shape[1] >= kDeep)
        return run.template operator()<kDeep>();
      if (grad.shape[1] <= kShallow) return run.template operator()<kShallow>();
      run.template operator()<kUsualDepth>();
    });
    out.commit(context);
  });
}

}  // namespace

void roi_align_backward(const Context& context, const backend::RoiAlignBackward& call) {
  const RoiSelection all(call.rois);
  spread_levels(context, {&all, 1}, call.grad, {&call.out, 1});
}

void multi_scale_roi_align_backward(const Context& context,
                                    const backend::MultiScaleRoiAlignBackward& call) {
  Scratch scratch(context);
  spread_levels(context, split_by_level(call.rois, call.levels, scratch), call.grad, call.out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(roi_align_backward);
HWY_EXPORT(multi_scale_roi_align_backward);

template <>
backend::Kernel<backend::RoiAlignBackward> kernel() {
  return {FOVEAL_DISPATCH(roi_align_backward)};
}

template <>
backend::Kernel<backend::MultiScaleRoiAlignBackward> kernel() {
  return {FOVEAL_DISPATCH(multi_scale_roi_align_backward)};
}

}  // namespace foveal::cpu
#endif

// A channels-last map is read in place. A planar one is transposed, a block of channels at a time,
// into a ring buffer of rows that follows the boxes down the map.

#include <bit>
#include <list>

#include "backends/cpu/roi/direct.h"
#include "backends/cpu/roi/rotated.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "core/strides.h"
#include "foveal/backend/rotated_roi_align.h"

namespace foveal::cpu {
namespace {

/// Boxes per task when pooling in place. A rough balance between scheduling cost and even loads.
constexpr int64_t kBoxesPerTask = 8;
/// Rows of the map prefetched for the next boxes. A rough estimate: more would evict the ring.
constexpr int64_t kMaxPrefetchedRows = 4;
/// Where a rotated box's samples are further apart, finding their pixels is quicker than loading
/// its whole footprint. A rough estimate.
constexpr int64_t kSparsePixelsPerSample = 64;

/// Which parts of each row some box reads, as a bit for each of up to 64 strips of at least 16
/// columns. Only those are loaded, unless they are most of the row.
class Coverage {
 public:
  template <class Planner>
  Coverage(const Planner& planner, const Dims& map, Scratch& scratch)
      : height_(map[2]),
        width_(map[3]),
        strip_bits_(
            std::max(static_cast<int>(std::bit_width(static_cast<uint64_t>(width_ - 1))) - 6, 4)),
        strips_(scratch.take<uint64_t>(map[0] * height_)) {
    std::fill_n(strips_, map[0] * height_, 0);
    for (int64_t box = 0; box < planner.box_count(); ++box)
      add(planner, box, strips_ + planner.footprint(box).image * height_);
  }

  bool is_mostly_read(int64_t image, int64_t y) const {
    return int64_t{std::popcount(strips_[image * height_ + y])} << strip_bits_ > width_ / 2;
  }

  /// Calls visit(first, count) for each run of columns.
  template <class Visitor>
  void for_each_run(int64_t image, int64_t y, const Visitor& visit) const {
    // Whole rows continue each other in memory, and so load faster than most of a row does.
    if (is_mostly_read(image, y)) return visit(0, width_);
    for (uint64_t strips = strips_[image * height_ + y]; strips != 0;) {
      const int64_t first = std::countr_zero(strips);
      const int64_t end = first + std::countr_one(strips >> first);
      visit(first << strip_bits_, std::min(end << strip_bits_, width_) - (first << strip_bits_));
      strips &= strips + (uint64_t{1} << first);
    }
  }

 private:
  template <class W>
  void add(const RoiPlanner<W>& planner, int64_t box, uint64_t* rows) const {
    const BoxPlan<W> plan = planner.plan(box, 0);
    uint64_t strips = 0;
    for (const int32_t x : plan.columns.pixels) strips |= uint64_t{1} << (x >> strip_bits_);
    for (const int32_t y : plan.rows.pixels) rows[y] |= strips;
  }

  template <class W>
  void add(const RotatedPlanner<W>& planner, int64_t box, uint64_t* rows) const {
    const Footprint area = planner.footprint(box);
    if (area.left == area.right) return;
    const RotatedGrid grid = planner.grid_of(box);
    const int64_t pixels = int64_t{area.bottom - area.top} * (area.right - area.left);
    if (grid.rows.count < pixels / kSparsePixelsPerSample / grid.columns.count) {
      for (int64_t bin = 0; bin < grid.bins.height * grid.bins.width; ++bin) {
        grid.for_each_tap(bin, [&](int64_t y, int64_t x, double /*weight*/) {
          rows[y] |= uint64_t{1} << (x >> strip_bits_);
        });
      }
      return;
    }
    const uint64_t strips = (uint64_t{2} << ((area.right - 1) >> strip_bits_)) -
                            (uint64_t{1} << (area.left >> strip_bits_));
    for (int32_t y = area.top; y < area.bottom; ++y) rows[y] |= strips;
  }

  int64_t height_;
  int64_t width_;
  int strip_bits_;
  uint64_t* strips_;
};

/// Pools the selected boxes from one map into their rows of `out`, which is dense in `layout`.
/// The constructor allocates all the scratch, and run() writes.
template <class T, class Loops = RoiLoops<T>>
class Forward {
  using W = Wide<T>;

 public:
  Forward(const Context& context, const RoiSelection& selection, const ConstView& map,
          const View& out, Layout layout)
      : context_(context),
        scratch_(context),
        x_(map.strides[layout == Layout::ChannelsLast ? 1 : 3] == 1 && is_aligned(map)
               ? map
               : dense_input(context, map, scratch_, layout)),
        out_(address_of<T>(out)),
        layout_(layout),
        bins_(out.shape[2], out.shape[3]),
        area_(bins_.height * bins_.width),
        streaming_(should_stream(out.size() * sizeof(T))),
        loops_(roi_loops<T>(x_.shape[1])),
        planner_(context, selection, x_, out) {
    const int64_t ring_bytes =
        saturating_product(planner_.max_rows() * x_.shape[3] + 2 * area_, loops_.block * sizeof(W));
    const int64_t rings = max_rings(ring_bytes, (x_.size() + out.size()) * int64_t{sizeof(T)});
    // With few channels, even one ring can be many times the size of the map.
    const bool uses_ring = rings > 0 && layout == Layout::Contiguous;
    uses_ring ? prepare_ring(rings) : prepare_in_place();
    memory_ = scratch_.take<W>(saturating_product(workers_, worker_size_));
  }

  void run() const {
    parallel_for(context_, workers_, tasks_, [&](int64_t task, int worker) {
      coverage_ ? pool_through_ring(task, worker) : pool_in_place(task, worker);
      finish_streaming(streaming_);
    });
  }

 private:
  int64_t intermediate_size(int64_t block) const {
    return std::max<int64_t>(kIntermediateBytes / sizeof(W), planner_.max_column_slots() * block);
  }

  void prepare_in_place() {
    tasks_ = ceil_div(planner_.box_count(), kBoxesPerTask);
    workers_ = workers_for(context_, tasks_, planner_.cost());
    planner_.prepare(Traversal::ForwardInPlace, workers_);
    worker_size_ = intermediate_size(kDefaultBlock) + kDefaultBlock;
  }

  /// A planar map is pooled one channel at a time.
  void pool_in_place(int64_t task, int worker) const {
    const int64_t channels = layout_ == Layout::ChannelsLast ? x_.shape[1] : 1;
    const bool streaming = streaming_ && channels * sizeof(T) % kCacheLine == 0;
    const int64_t end = std::min(planner_.box_count(), (task + 1) * kBoxesPerTask);
    for (int64_t box = task * kBoxesPerTask; box < end; ++box) {
      const auto plan = planner_.plan(box, worker);
      for (int64_t c = 0; c < x_.shape[1]; c += channels) {
        const T* image = address_of<T>(x_) + offset_of(x_, planner_.footprint(box).image, c);
        loops_.pool_in_place(plan, {image, {x_.strides[2], x_.strides[3]}, channels}, bins_,
                             memory_ + worker * worker_size_, output_of(box, c), streaming);
      }
    }
  }

  void prepare_ring(int64_t max_workers) {
    blocks_ = ceil_div(x_.shape[1], loops_.block);
    workers_ = workers_for(context_, std::min(blocks_ * planner_.box_count(), max_workers),
                           planner_.cost());
    // An image's boxes are split only if there would be fewer than two tasks per worker otherwise.
    parts_ = workers_ == 1 ? 1 : ceil_div(2 * workers_, x_.shape[0] * blocks_);
    tasks_ = x_.shape[0] * blocks_ * parts_;
    planner_.prepare(Traversal::ForwardThroughRing, workers_);
    coverage_.emplace(planner_, x_.shape, scratch_);
    ring_rows_ = std::max<int64_t>(planner_.max_rows(), 1);
    const int64_t row_size = x_.shape[3] * loops_.block;
    row_offsets_ = ring_row_offsets(x_.shape[2], ring_rows_, row_size, scratch_);
    worker_size_ =
        ring_rows_ * row_size + intermediate_size(loops_.block) + 2 * area_ * loops_.block;
  }

  /// A task is a block of channels of some of one image's boxes.
  void pool_through_ring(int64_t task, int worker) const {
    const int64_t block = loops_.block;
    const Ring<W> ring{memory_ + worker * worker_size_, row_offsets_};
    W* intermediate = ring.data + ring_rows_ * x_.shape[3] * block;
    W* pooled = intermediate + intermediate_size(block);
    const int64_t image = task / parts_ / blocks_;
    const int64_t channel = task / parts_ % blocks_ * block;
    const int64_t channels = std::min(block, x_.shape[1] - channel);
    const T* planes = address_of<T>(x_) + offset_of(x_, image, channel);
    const BoxRange all = planner_.boxes_of(image);
    const auto start_of = [&](int64_t part) {
      return all.first + part * (all.end - all.first) / parts_;
    };
    const BoxRange boxes{start_of(task % parts_), start_of(task % parts_ + 1)};

    int64_t y = x_.shape[2];  // The next row to load.
    for (int64_t box = boxes.first; box < boxes.end; ++box)
      y = std::min<int64_t>(y, planner_.footprint(box).top);
    const auto bottom_of = [&](int64_t box) { return planner_.footprint(box).bottom; };
    for (int64_t box = boxes.first; box != boxes.end;) {
      const int64_t bottom = bottom_of(box);
      for (y = std::max(y, bottom - ring_rows_); y < bottom; ++y) {
        coverage_->for_each_run(image, y, [&](int64_t left, int64_t count) {
          loops_.load_block({planes + y * x_.strides[2] + left, count, channels, 1, x_.strides[1]},
                            ring.data + row_offsets_[y] + left * block);
        });
      }

      // While the boxes that end on this row are pooled, the next boxes' rows are prefetched.
      int64_t end = box;
      while (end != boxes.end && bottom_of(end) == bottom) ++end;
      typename Loops::MapPrefetcher prefetcher;
      if (end != boxes.end && coverage_->is_mostly_read(image, bottom)) {
        const int64_t rows = std::min<int64_t>(bottom_of(end) - bottom, kMaxPrefetchedRows);
        prefetcher = {planes + bottom * x_.strides[2], rows * x_.shape[3], x_.strides[1], channels};
      }
      const int64_t steps = prefetcher.steps_for((end - box) * (bins_.height + bins_.width));
      for (; box != end; ++box) {
        loops_.pool_from_ring(planner_.plan(box, worker), ring, bins_, intermediate, pooled,
                              prefetcher, steps);
        loops_.store_block(pooled, {output_of(box, channel), area_, channels, 1, area_},
                           pooled + area_ * block, streaming_);
      }
    }
  }

  T* output_of(int64_t box, int64_t channel) const {
    return out_ + (planner_.row_of(box) * x_.shape[1] + channel) * area_;
  }

  const Context& context_;
  Scratch scratch_;
  ConstView x_;
  T* out_;
  Layout layout_;
  Size2d bins_;
  int64_t area_;  // Bins per box.
  bool streaming_;
  const Loops loops_;
  typename Loops::Planner planner_;
  int workers_ = 0;
  int64_t tasks_ = 0;
  int64_t worker_size_ = 0;  // Each worker's elements of `memory_`.
  W* memory_ = nullptr;

  // For the ring alone.
  std::optional<Coverage> coverage_;
  int64_t blocks_ = 0;
  int64_t parts_ = 0;
  int64_t ring_rows_ = 0;
  const int64_t* row_offsets_ = nullptr;
};

template <template <class> class Loops>
void pool(const Context& context, const backend::RoiAlign& call) {
  if (call.x.size() == 0 || call.out.size() == 0) return fill_with_zeros(context, call.out);
  Scratch scratch(context);
  const Layout layout = layout_like(call.x);
  const DenseOutput out(call.out, scratch, layout);
  visit_float(call.out.dtype, [&]<class T>(T) {
    Forward<T, Loops<T>>(context, RoiSelection(call.rois), call.x, out.view(), layout).run();
  });
  out.commit(context);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiAlign& call) {
  if (!averages_directly(call.rois, call.x, call.out)) return pool<RoiLoops>(context, call);
  average_directly(context, RoiSelection(call.rois), call.x, call.out);
}

template <>
void kernel(const Context& context, const backend::RotatedRoiAlign& call) {
  pool<RotatedLoops>(context, call);
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlign& call) {
  Scratch scratch(context);
  const auto selections = split_by_level(call.rois, call.levels, scratch);
  const Layout layout = layout_like(call.maps.front());
  const DenseOutput out(call.out, scratch, layout);
  visit_float(call.out.dtype, [&]<class T>(T) {
    // All levels are prepared before any writes, so running out of memory modifies nothing.
    std::list<Forward<T>> levels;
    bool has_empty_map = false;
    for (size_t i = 0; i < call.maps.size(); ++i) {
      if (call.maps[i].size() == 0) {
        has_empty_map = true;
      } else if (selections[i].count > 0 &&
                 !averages_directly(call.rois, call.maps[i], out.view())) {
        levels.emplace_back(context, selections[i], call.maps[i], out.view(), layout);
      }
    }
    if (has_empty_map) fill_with_zeros(context, out.view());
    for (const Forward<T>& level : levels) level.run();
  });
  for (size_t i = 0; i < call.maps.size(); ++i) {
    if (averages_directly(call.rois, call.maps[i], out.view()))
      average_directly(context, selections[i], call.maps[i], out.view());
  }
  out.commit(context);
}

}  // namespace foveal::cpu

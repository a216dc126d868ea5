// The score threshold is mapped back through the sigmoid to a cutoff. The one pass over all cells
// then only compares stored values, and marks cells in a bitmap. Only those are scored and decoded.

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/candidates.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/yolo/postprocess.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/yolo/collector-inl.h"
#include "backends/cpu/yolo/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::YoloPostprocess;
using scan::kStep;
using scan::kWordCells;

/// The cost of a marked cell, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kMarkCostBytes = 2048;

/// A stored value below which a class cannot pass, given its cell's objectness. It errs low, and
/// the exact test follows.
HWY_NOINLINE float cutoff_of(const YoloPostprocess& call, float objectness = 1) {
  if (!(call.score_threshold > 1e-30F && objectness > 0)) return scan::kLowest;
  const float min_score = call.score_threshold / objectness * 0.9999F;
  if (!call.logits)
    return min_score < 1e-30F ? 0 : std::min(min_score, std::numeric_limits<float>::max());
  const float probability = std::min(min_score, 0.9999F);
  return std::log(probability / (1 - probability));
}

/// A grid's objectness or classes, in a layout that scan::Scores can describe.
class ScoreArray {
 public:
  HWY_NOINLINE ScoreArray(const Context& context, const ConstView& given, Scratch& scratch) {
    if (given.size() == 0) return;  // Its buffer may be null, and its strides anything.
    const bool has_one_cell_stride =
        given.shape[2] == 1 || given.strides[2] == given.shape[3] * given.strides[3];
    const bool has_unit_stride =
        given.strides[3] == 1 || given.strides[1] == 1 || given.shape[1] == 1;
    const bool is_usable = has_one_cell_stride && has_unit_stride && is_aligned(given);
    const ConstView view = is_usable ? given : copy_of(context, given, scratch);
    data_ = address_of(view);
    image_step_ = view.strides[0];
    shape_ = {nullptr, view.shape[1], view.shape[2] * view.shape[3], view.strides[1],
              view.strides[3]};
  }

  template <class T>
  scan::Scores<T> of(int64_t image) const {
    return {reinterpret_cast<const T*>(data_) + image * image_step_, shape_.channels, shape_.cells,
            shape_.channel_step, shape_.cell_step};
  }

  /// The memory that a pass over one image's scores touches.
  int64_t bytes(DType dtype) const {
    const int64_t cell_bytes = std::min(std::abs(shape_.cell_step) * size_of(dtype), kCacheLine);
    return shape_.cells * std::max(shape_.channels * size_of(dtype), cell_bytes);
  }

 private:
  static ConstView copy_of(const Context& context, const ConstView& given, Scratch& scratch) {
    const View copy = scratch.take_array(given.shape, given.dtype);
    copy_view(context, given, copy);
    return copy;
  }

  const std::byte* data_ = nullptr;
  int64_t image_step_ = 0;
  scan::Scores<float> shape_{};
};

struct StagedGrid {
  const YoloPostprocess::Grid* grid;
  ScoreArray classes;
  ScoreArray filtered;  // The objectness, or else the classes.
  int64_t first_word;   // Among an image's marks.
  int64_t words;
};

/// A vector's worth of neighbouring cells, some of them marked.
struct Group {
  int64_t first;
  int64_t count;
  uint64_t marked;
  float objectness[kStep];  // As it is stored.
};

/// `classes` starts at the group's first cell, here and below.
HWY_INLINE void collect_best_class(const scan::Scores<float>& classes, const Group& group,
                                   Collector& collector) {
  const scan::D d;
  float values[kStep] = {};
  float channels[kStep] = {};
  if (classes.is_planar()) {
    const scan::ArgMax best = scan::best_of_cells(classes, 0, group.count);
    StoreU(best.value, d, values);
    StoreU(best.channel, d, channels);
  } else {
    for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const scan::ArgMax best = scan::best_of_cell(classes, lane);
      values[lane] = GetLane(best.value);
      channels[lane] = GetLane(best.channel);
    }
  }
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (channels[lane] < 0) continue;
    collector.add(group.first + lane, static_cast<int64_t>(channels[lane]), group.objectness[lane],
                  values[lane]);
  }
}

/// A channel, and the lanes of a group in which it reaches their cutoffs.
struct Hit {
  uint32_t channel;
  uint32_t lanes;
};

/// The cutoff of each marked cell's classes.
HWY_NOINLINE void find_cutoffs(const YoloPostprocess& call, const Group& group,
                               float (&cutoffs)[kStep]) {
  std::copy_n(group.objectness, kStep, cutoffs);
  if (call.logits) apply_sigmoid(cutoffs, kStep);
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    float& cutoff = cutoffs[std::countr_zero(lanes)];
    cutoff = cutoff_of(call, cutoff);
  }
}

/// `hits` has capacity for every channel.
HWY_INLINE void collect_all_classes(const scan::Scores<float>& classes, const Group& group,
                                    const float (&cutoffs)[kStep], Hit* hits,
                                    Collector& collector) {
  const scan::D d;
  int64_t count = 0;
  if (classes.is_planar()) {
    const scan::V cutoff = LoadU(d, cutoffs);
    const auto list_hits = [&, classes, group](int64_t cells) HWY_ATTR {
      for (uint32_t channel = 0; channel < classes.channels; ++channel) {
        const uint64_t lanes = scan::at_least(classes.at(channel, 0), cells, cutoff) & group.marked;
        if (lanes != 0) hits[count++] = {channel, static_cast<uint32_t>(lanes)};
      }
    };
    group.count == kStep ? list_hits(kStep) : list_hits(group.count);
  }
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    const int64_t cell = group.first + lane;
    const auto consider = [&](int64_t channel) HWY_ATTR {
      collector.add(cell, channel, group.objectness[lane], classes.value(channel, lane));
    };
    for (const Hit& hit : std::span(hits, count)) {
      if ((hit.lanes >> lane & 1) != 0) consider(hit.channel);
    }
    if (classes.is_planar()) continue;
    for (int64_t first = 0; first < classes.channels; first += kStep) {
      uint64_t passing =
          scan::at_least(classes.at(first, lane), std::min(kStep, classes.channels - first),
                         Set(d, cutoffs[lane]));
      for (; passing != 0; passing &= passing - 1) consider(first + std::countr_zero(passing));
    }
  }
}

/// The marks of a vector's worth of cells, from `first` on.
HWY_INLINE uint64_t marks_from(std::span<const uint64_t> marks, int64_t first) {
  const int64_t word = first / kWordCells;
  const int64_t shift = first % kWordCells;
  const bool has_more = shift + kStep > kWordCells && word + 1 < std::ssize(marks);
  return (marks[word] >> shift | (has_more ? marks[word + 1] << (kWordCells - shift) : 0)) &
         scan::low_bits(kStep);
}

/// Reads a group's objectness, and returns its classes as float32: in place, or in `buffer`, which
/// holds them and one more vector.
template <class T>
scan::Scores<float> load_group(const StagedGrid& staged, int64_t image, Group& group,
                               float* HWY_RESTRICT buffer) {
  const scan::Scores<T> classes = staged.classes.of<T>(image);
  const scan::Scores<T> objectness = staged.filtered.of<T>(image);
  const int64_t channels = classes.channels;
  const int64_t first = group.first;
  const int64_t count = group.count;
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (staged.grid->objectness) group.objectness[lane] = objectness.value(0, first + lane);
    if (std::is_same_v<T, float> || classes.is_planar()) continue;
    convert_run(classes.at(0, first + lane), dtype_of<T>(), buffer + lane * channels,
                DType::Float32, channels);
  }
  if constexpr (std::is_same_v<T, float>) {
    return {classes.at(0, first), channels, count, classes.channel_step, classes.cell_step};
  } else {
    if (!classes.is_planar()) return {buffer, channels, count, 1, channels};
    for (int64_t channel = 0; channel < channels; ++channel)
      StoreU(scan::load_floats(classes.at(channel, first), count), scan::D(),
             buffer + channel * count);
    return {buffer, channels, count, count, 1};
  }
}

HWY_NOINLINE void collect_marked(const YoloPostprocess& call, const StagedGrid& staged,
                                 int64_t image, std::span<const uint64_t> marks, Hit* hits,
                                 float* buffer, Collector& collector) {
  const ConstView& given = staged.grid->classes;
  const int64_t cells = given.shape[2] * given.shape[3];
  const auto [load, first_lane] = visit_float(given.dtype, [&]<class T>(T) HWY_ATTR {
    const scan::Scores<T> classes = staged.classes.of<T>(image);
    const auto lane =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(classes.data) / sizeof(T) % kStep);
    return std::pair(&load_group<T>, classes.is_planar() ? lane : -1);
  });
  float cutoffs[kStep];
  std::fill_n(cutoffs, kStep, cutoff_of(call));
  collector.begin_grid(*staged.grid);
  for (int64_t next = 0; next < cells;) {
    const uint64_t ahead = marks[next / kWordCells] >> next % kWordCells;
    if (ahead == 0) {
      next += kWordCells - next % kWordCells;
      continue;
    }
    // An aligned group of planar scores takes one cache line from each plane, rather than two.
    const int64_t cell = next + std::countr_zero(ahead);
    const int64_t first =
        std::max(next, first_lane < 0 ? cell : cell - (first_lane + cell) % kStep);
    Group group{first, std::min(kStep, cells - first), marks_from(marks, first), {}};
    next = first + kStep;
    const scan::Scores<float> classes = load(staged, image, group, buffer);
    if (call.multi_label) {
      if (staged.grid->objectness) find_cutoffs(call, group, cutoffs);
      collect_all_classes(classes, group, cutoffs, hits, collector);
    } else {
      collect_best_class(classes, group, collector);
    }
  }
  collector.end_grid();
}

int64_t count_marks(const uint64_t* marks, int64_t words) {
  int64_t count = 0;
  for (const uint64_t word : std::span(marks, words)) count += hwy::PopCount(word);
  return count;
}

}  // namespace

void yolo_postprocess(const Context& context, const YoloPostprocess& call) {
  Scratch scratch(context);
  const int64_t images = call.counts.shape[0];
  const auto grids = scratch.take_span<StagedGrid>(std::ssize(call.grids));
  int64_t words = 0;
  int64_t bytes = 0;
  int64_t buffer_size = 0;
  for (size_t i = 0; i < grids.size(); ++i) {
    const YoloPostprocess::Grid& grid = call.grids[i];
    const ScoreArray classes(context, grid.classes, scratch);
    grids[i] = {&grid, classes,
                grid.objectness ? ScoreArray(context, *grid.objectness, scratch) : classes, words,
                ceil_div(grid.classes.shape[2] * grid.classes.shape[3], kWordCells)};
    words += grids[i].words;
    const Dims& shape = grid.classes.shape;
    if (grid.classes.dtype != DType::Float32)
      buffer_size = std::max(buffer_size, shape[1] * std::min(kStep, shape[2] * shape[3]) + kStep);
    bytes += grids[i].filtered.bytes(grid.classes.dtype);
  }

  // Images are split only if there are fewer of them than workers.
  auto* const marks = scratch.take<uint64_t>(images * words);
  const float cutoff = cutoff_of(call);
  const int scanners = workers_for(context, images * words, saturating_product(images, bytes));
  const int64_t parts = ceil_div(scanners, images);
  parallel_for(
      context, scanners, images * parts, [&](int64_t task, int /*worker*/) HWY_ATTR HWY_NOINLINE {
        const int64_t image = task / parts;
        const int64_t part = task % parts;
        for (const StagedGrid& staged : grids) {
          const int64_t begin = std::max<int64_t>(words * part / parts - staged.first_word, 0);
          const int64_t end =
              std::min(words * (part + 1) / parts - staged.first_word, staged.words);
          if (begin >= end) continue;
          visit_float(staged.grid->classes.dtype, [&](auto tag) HWY_ATTR {
            scan::mark_cells(staged.filtered.of<decltype(tag)>(image), cutoff, begin, end,
                             marks + image * words + staged.first_word);
          });
        }
      });

  const int collectors =
      workers_for(context, images, count_marks(marks, images * words) * kMarkCostBytes);
  parallel_for(context, collectors, images,
               [&](int64_t image, int /*worker*/) HWY_ATTR HWY_NOINLINE {
                 Scratch own(context);
                 const uint64_t* const own_marks = marks + image * words;
                 Collector collector(call, image, count_marks(own_marks, words), own);
                 Hit* const hits = own.take<Hit>(call.multi_label ? call.subject().shape[1] : 0);
                 float* const buffer = own.take<float>(buffer_size);
                 for (const StagedGrid& staged : grids) {
                   const std::span grid_marks(own_marks + staged.first_word, staged.words);
                   collect_marked(call, staged, image, grid_marks, hits, buffer, collector);
                 }
                 keep_best(context, call, image, collector.candidates(), kernel<backend::Nms>);
               });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(yolo_postprocess);

template <>
void kernel(const Context& context, const backend::YoloPostprocess& call) {
  HWY_DYNAMIC_DISPATCH(yolo_postprocess)(context, call);
}

}  // namespace foveal::cpu
#endif

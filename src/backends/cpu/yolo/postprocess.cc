// The score threshold is mapped back through the sigmoid to a cutoff. The one pass over all cells
// then only compares stored values, and marks cells in a bitmap. Only those are scored and decoded.

#include "backends/cpu/convert.h"
#include "backends/cpu/yolo/scores.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/candidates.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/yolo/postprocess.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/yolo/collector-inl.h"
#include "backends/cpu/yolo/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

using scan::kStep;

namespace {

/// A vector's worth of neighbouring cells, some of them marked.
struct Group {
  int64_t first;
  int64_t count;
  uint64_t marked;
  float objectness[kStep];  // As it is stored.
};

/// `classes` starts at the group's first cell, here and below.
HWY_INLINE void collect_best_class(const Scores<float>& classes, const Group& group,
                                   Collector& collector) {
  const scan::D d;
  float values[kStep] = {};
  float channels[kStep] = {};
  if (classes.is_planar()) {
    const scan::ArgMax best = scan::best_of_cells(classes, group.count);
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
HWY_INLINE void collect_all_classes(const Scores<float>& classes, const Group& group,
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
         low_bits(kStep);
}

/// Reads a group's objectness, and returns its classes as float32: in place, or in `buffer`, which
/// holds them and one more vector.
template <class T>
Scores<float> load_group(const StagedGrid& staged, int64_t image, Group& group,
                         float* HWY_RESTRICT buffer) {
  const Scores<T> classes = staged.classes.of<T>(image);
  const Scores<T> objectness = staged.filtered.of<T>(image);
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
    const Scores<T> classes = staged.classes.of<T>(image);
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
    const Scores<float> classes = load(staged, image, group, buffer);
    if (call.multi_label) {
      if (staged.grid->objectness) find_cutoffs(call, group, cutoffs);
      collect_all_classes(classes, group, cutoffs, hits, collector);
    } else {
      collect_best_class(classes, group, collector);
    }
  }
  collector.end_grid();
}

}  // namespace

/// Fills the words [begin, end) of a grid's `marks`.
void mark_grid(const StagedGrid& staged, int64_t image, float cutoff, int64_t begin, int64_t end,
               uint64_t* marks) {
  visit_float(staged.grid->classes.dtype, [&]<class T>(T) HWY_ATTR {
    scan::mark_cells(staged.filtered.of<T>(image), cutoff, begin, end, marks);
  });
}

int64_t count_marks(std::span<const uint64_t> marks) {
  int64_t count = 0;
  for (const uint64_t word : marks) count += hwy::PopCount(word);
  return count;
}

/// The candidates of an image, which live in `scratch`.
std::span<const YoloCandidate> collect(const YoloPostprocess& call,
                                       std::span<const StagedGrid> grids, int64_t image,
                                       std::span<const uint64_t> marks, Scratch& scratch) {
  int64_t buffer_size = 0;
  for (const YoloPostprocess::Grid& grid : call.grids) {
    const Dims& shape = grid.classes.shape;
    if (grid.classes.dtype != DType::Float32)
      buffer_size = std::max(buffer_size, shape[1] * std::min(kStep, shape[2] * shape[3]) + kStep);
  }
  Collector collector(call, image, count_marks(marks), scratch);
  Hit* const hits = scratch.take<Hit>(call.multi_label ? call.subject().shape[1] : 0);
  float* const buffer = scratch.take<float>(buffer_size);
  for (const StagedGrid& staged : grids) {
    collect_marked(call, staged, image, marks.subspan(staged.first_word, staged.words), hits,
                   buffer, collector);
  }
  return collector.candidates();
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(mark_grid);
HWY_EXPORT(count_marks);
HWY_EXPORT(collect);

template <>
void kernel(const Context& context, const backend::YoloPostprocess& call) {
  Scratch scratch(context);
  const int64_t images = call.counts.shape[0];
  const auto grids = scratch.take_span<StagedGrid>(std::ssize(call.grids));
  int64_t words = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < grids.size(); ++i) {
    const backend::YoloPostprocess::Grid& grid = call.grids[i];
    const ScoreArray classes(context, grid.classes, scratch);
    grids[i] = {&grid, classes,
                grid.objectness ? ScoreArray(context, *grid.objectness, scratch) : classes, words,
                ceil_div(grid.classes.shape[2] * grid.classes.shape[3], kWordCells)};
    words += grids[i].words;
    bytes += grids[i].filtered.bytes(grid.classes.dtype);
  }

  // Images are split only if there are fewer of them than workers.
  const std::span<uint64_t> marks = scratch.take_span<uint64_t>(images * words);
  const float cutoff = cutoff_of(call);
  const int scanners = workers_for(context, images * words, saturating_product(images, bytes));
  const int64_t parts = ceil_div(scanners, images);
  parallel_for(context, scanners, images * parts, [&](int64_t task, int /*worker*/) {
    const int64_t image = task / parts;
    const int64_t part = task % parts;
    for (const StagedGrid& staged : grids) {
      const int64_t begin = std::max<int64_t>(words * part / parts - staged.first_word, 0);
      const int64_t end = std::min(words * (part + 1) / parts - staged.first_word, staged.words);
      uint64_t* const own = marks.data() + image * words + staged.first_word;
      if (begin < end) HWY_DYNAMIC_DISPATCH(mark_grid)(staged, image, cutoff, begin, end, own);
    }
  });

  // The cost of a marked cell, in bytes of memory traffic. A rough estimate.
  constexpr int64_t kMarkCostBytes = 2048;
  const int64_t cost = HWY_DYNAMIC_DISPATCH(count_marks)(marks) * kMarkCostBytes;
  parallel_for(context, workers_for(context, images, cost), images, [&](int64_t image, int) {
    Scratch own(context);
    const auto candidates =
        HWY_DYNAMIC_DISPATCH(collect)(call, grids, image, marks.subspan(image * words, words), own);
    keep_best(context, call, image, candidates,
              {kernel<backend::Nms>, kernel<backend::RotatedNms>});
  });
}

}  // namespace foveal::cpu
#endif

// The threshold is moved back through the sigmoid, so that the one pass over all cells is a bare
// comparison of stored values, which leaves a bit a cell. Only marked cells are scored and decoded.

#include "backends/cpu/nms/nms.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "backends/shared/yolo/candidates.h"
#include "core/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/yolo/postprocess.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/yolo/judge-inl.h"
#include "backends/cpu/yolo/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::YoloPostprocess;
using scan::kStep;
using scan::kWordCells;

constexpr int64_t kBytesLikeOneMark = 2048;  // What could be streamed in a marked cell's time.

/// A stored value below which a class cannot pass, given its cell's objectness. It errs low, and
/// the exact test follows.
float gate_of(const YoloPostprocess& call, float objectness = 1) {
  if (!(call.score_threshold > 1e-30F && objectness > 0)) return scan::kLowest;
  const float least = call.score_threshold / objectness * 0.9999F;
  if (!call.logits) return least < 1e-30F ? 0 : std::min(least, std::numeric_limits<float>::max());
  const float probability = std::min(least, 0.9999F);
  return std::log(probability / (1 - probability));
}

/// A grid's objectness or classes, in a layout that scan::Scores can describe.
class ScoreArray {
 public:
  ScoreArray(const Context& context, const ConstView& given, Scratch& scratch) {
    if (given.size() == 0) return;  // Its buffer may be null, and its strides anything.
    const bool has_even_cells =
        given.shape[2] == 1 || given.strides[2] == given.shape[3] * given.strides[3];
    const bool has_runs = given.strides[3] == 1 || given.strides[1] == 1 || given.shape[1] == 1;
    const bool is_usable = has_even_cells && has_runs && is_aligned(given);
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
  ScoreArray gated;    // The objectness, or else the classes.
  int64_t first_word;  // Among an image's marks.
  int64_t words;
};

/// A vector's worth of neighbouring cells, some of them marked.
struct Group {
  int64_t first;
  int64_t count;
  uint64_t marked;
  float objectness[kStep];  // As it is stored.
};

template <class T>
HWY_INLINE void judge_best(const scan::Scores<T>& classes, const Group& group, Judge& judge) {
  const scan::D d;
  float values[kStep] = {};
  float channels[kStep] = {};
  if (classes.is_planar()) {
    const scan::Leaders best = scan::best_of_cells(classes, group.first, group.count);
    StoreU(best.value, d, values);
    StoreU(best.channel, d, channels);
  } else {
    for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const scan::Leaders best = scan::best_of_cell(classes, group.first + lane);
      values[lane] = GetLane(best.value);
      channels[lane] = GetLane(best.channel);
    }
  }
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (channels[lane] < 0) continue;
    judge.consider(group.first + lane, static_cast<int64_t>(channels[lane]), group.objectness[lane],
                   values[lane]);
  }
}

/// A channel, and the lanes of a group in which it reaches their gates.
struct Hit {
  uint32_t channel;
  uint32_t lanes;
};

/// The gate of each marked cell's classes.
HWY_INLINE void find_gates(const YoloPostprocess& call, const Group& group, float (&gates)[kStep]) {
  std::copy_n(group.objectness, kStep, gates);
  if (call.logits) apply_sigmoid(gates, kStep);
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    float& gate = gates[std::countr_zero(lanes)];
    gate = gate_of(call, gate);
  }
}

/// `hits` has room for every channel.
template <class T>
HWY_INLINE void judge_every(const scan::Scores<T>& classes, const Group& group,
                            const float (&gates)[kStep], Hit* hits, Judge& judge) {
  const scan::D d;
  int64_t count = 0;
  if (classes.is_planar()) {
    const scan::V gate = LoadU(d, gates);
    const auto list_hits = [&, classes, group](int64_t cells) HWY_ATTR {
      for (uint32_t channel = 0; channel < classes.channels; ++channel) {
        const uint64_t lanes =
            scan::reaching(classes.at(channel, group.first), cells, gate) & group.marked;
        if (lanes != 0) hits[count++] = {channel, static_cast<uint32_t>(lanes)};
      }
    };
    group.count == kStep ? list_hits(kStep) : list_hits(group.count);
  }
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    const int64_t cell = group.first + lane;
    const auto consider = [&](int64_t channel) HWY_ATTR {
      judge.consider(cell, channel, group.objectness[lane], classes.value(channel, cell));
    };
    for (const Hit& hit : std::span(hits, count)) {
      if ((hit.lanes >> lane & 1) != 0) consider(hit.channel);
    }
    if (classes.is_planar()) continue;
    for (int64_t first = 0; first < classes.channels; first += kStep) {
      uint64_t passing = scan::reaching(
          classes.at(first, cell), std::min(kStep, classes.channels - first), Set(d, gates[lane]));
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

template <class T>
HWY_INLINE void read_objectness(const scan::Scores<T>& objectness, Group& group) {
  for (uint64_t lanes = group.marked; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    group.objectness[lane] = objectness.value(0, group.first + lane);
  }
}

template <class T>
HWY_NOINLINE void judge_marked(const YoloPostprocess& call, const StagedGrid& staged, int64_t image,
                               std::span<const uint64_t> marks, Hit* hits, Judge& judge) {
  const scan::Scores<T> classes = staged.classes.of<T>(image);
  const scan::Scores<T> gated = staged.gated.of<T>(image);
  float gates[kStep];
  std::fill_n(gates, kStep, gate_of(call));
  judge.begin_grid(*staged.grid);
  for (int64_t next = 0; next < classes.cells;) {
    const uint64_t ahead = marks[next / kWordCells] >> next % kWordCells;
    if (ahead == 0) {
      next += kWordCells - next % kWordCells;
      continue;
    }
    // An aligned group takes one cache line from each class's plane, rather than two.
    const int64_t cell = next + std::countr_zero(ahead);
    const auto lane = reinterpret_cast<uintptr_t>(classes.at(0, cell)) / sizeof(T) % kStep;
    const int64_t first = std::max<int64_t>(next, cell - (classes.is_planar() ? lane : 0));
    Group group{first, std::min(kStep, classes.cells - first), marks_from(marks, first), {}};
    next = first + kStep;
    if (staged.grid->objectness) read_objectness(gated, group);
    if (call.multi_label) {
      if (staged.grid->objectness) find_gates(call, group, gates);
      judge_every(classes, group, gates, hits, judge);
    } else {
      judge_best(classes, group, judge);
    }
  }
  judge.end_grid();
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
  for (size_t i = 0; i < grids.size(); ++i) {
    const YoloPostprocess::Grid& grid = call.grids[i];
    const ScoreArray classes(context, grid.classes, scratch);
    grids[i] = {&grid, classes,
                grid.objectness ? ScoreArray(context, *grid.objectness, scratch) : classes, words,
                ceil_div(grid.classes.shape[2] * grid.classes.shape[3], kWordCells)};
    words += grids[i].words;
    bytes += grids[i].gated.bytes(grid.classes.dtype);
  }

  // Images are cut up only where there are too few of them for the workers.
  auto* const marks = scratch.take<uint64_t>(images * words);
  const float gate = gate_of(call);
  const int markers = workers_for(context, images * words, saturating_product(images, bytes));
  const int64_t parts = ceil_div(markers, images);
  parallel_for(context, markers, images * parts, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const int64_t image = task / parts;
    const int64_t part = task % parts;
    for (const StagedGrid& staged : grids) {
      const int64_t begin = std::max<int64_t>(words * part / parts - staged.first_word, 0);
      const int64_t end = std::min(words * (part + 1) / parts - staged.first_word, staged.words);
      if (begin >= end) continue;
      visit_float(staged.grid->classes.dtype, [&](auto tag) HWY_ATTR {
        scan::mark_cells(staged.gated.of<decltype(tag)>(image), gate, begin, end,
                         marks + image * words + staged.first_word);
      });
    }
  });

  const int judges =
      workers_for(context, images, count_marks(marks, images * words) * kBytesLikeOneMark);
  parallel_for(context, judges, images, [&](int64_t image, int /*worker*/) HWY_ATTR {
    Scratch own(context);
    const uint64_t* const own_marks = marks + image * words;
    Judge judge(call, image, count_marks(own_marks, words), own);
    Hit* const hits = own.take<Hit>(call.multi_label ? call.subject().shape[1] : 0);
    for (const StagedGrid& staged : grids) {
      visit_float(staged.grid->classes.dtype, [&](auto tag) HWY_ATTR {
        judge_marked<decltype(tag)>(call, staged, image,
                                    std::span(own_marks + staged.first_word, staged.words), hits,
                                    judge);
      });
    }
    keep_best(context, call, image, judge.candidates(), cpu::nms);
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(yolo_postprocess);

template <>
backend::Kernel<backend::YoloPostprocess> kernel() {
  return {FOVEAL_DISPATCH(yolo_postprocess)};
}

}  // namespace foveal::cpu
#endif

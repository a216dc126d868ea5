// A step's scores are read once, in blocks. Vectors find each block's maximum without a branch, and
// only the best block is searched for its position, so the cost does not depend on the values.

#include "backends/kernels.h"
#include "foveal/backend/ocr.h"

#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/ocr/ctc_decode.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

using backend::CtcBestPath;

/// Scores per block: enough to hide the reduction across lanes, and few enough to search quickly.
constexpr int64_t kBlock = 256;
/// Steps that are read in turns, a block of each. One core reads several streams faster than one.
constexpr size_t kRows = 4;
/// With fewer classes, a scalar loop is faster. A rough estimate.
constexpr int64_t kMinVectorClasses = 8;

/// One step's scores, and where its result goes.
struct Row {
  const void* scores;
  CtcBestPath::Step* step;
};

/// The last `count` scores of a block, and then NaN.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_rest(D d, const T* scores, int64_t count) {
  return IfThenElse(FirstN(d, count), load_first(d, scores, count), NaN(d));
}

/// The vector that ends a block, and overlaps the one before it if there is one.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_last(D d, const T* scores, int64_t count) {
  return count >= kLanes<D> ? load_lanes(d, scores + count - kLanes<D>)
                            : load_rest(d, scores, count);
}

/// Without NaN. Highway's Max differs between targets in what it does with one.
template <class T>
HWY_INLINE Wide<T> maximum_of(const T* scores, int64_t count) {
  const Tag<Wide<T>> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  const auto larger = [](auto x, auto top) HWY_ATTR { return IfThenElse(Gt(x, top), x, top); };
  auto a = Set(d, -HUGE_VALF);
  auto b = a;
  auto c = a;
  auto e = a;
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    a = larger(load_lanes(d, scores + i), a);
    b = larger(load_lanes(d, scores + i + kStep), b);
    c = larger(load_lanes(d, scores + i + 2 * kStep), c);
    e = larger(load_lanes(d, scores + i + 3 * kStep), e);
  }
  for (; i + kStep <= count; i += kStep) a = larger(load_lanes(d, scores + i), a);
  if (i < count) b = larger(load_last(d, scores, count), b);
  return GetLane(MaxOfLanes(d, Max(Max(a, b), Max(c, e))));
}

/// The first score that equals `top` or exceeds `winning`, of which there is one. It goes
/// through the whole block, backwards, since a mispredicted exit would cost as much.
template <class T>
HWY_INLINE int64_t position_of(const T* scores, int64_t count, Wide<T> top, Wide<T> winning) {
  const Tag<Wide<T>> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  const auto none = Set(d, kBlock);
  const auto matches = [&](auto x)
                           HWY_ATTR { return Or(Eq(x, Set(d, top)), Gt(x, Set(d, winning))); };
  int64_t i = std::max<int64_t>(count - kStep, 0);
  auto positions = Add(Iota(d, 0), Set(d, i));
  auto first = IfThenElse(matches(load_last(d, scores, count)), positions, none);
  i = round_up(i, kStep);
  positions = Add(Iota(d, 0), Set(d, i));
  while ((i -= kStep) >= 0) {
    positions = Sub(positions, Set(d, kStep));
    first = IfThenElse(matches(load_lanes(d, scores + i)), positions, first);
  }
  return static_cast<int64_t>(GetLane(MinOfLanes(d, first)));
}

/// The softmax's denominator, without NaN. Each block's sum joins it in float64.
template <class T>
HWY_NOINLINE double sum_of_exponentials(const T* scores, int64_t count, Wide<T> top) {
  const Tag<Wide<T>> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  // Lower ones add nothing, and their exponentials would be denormal, which is slow.
  const auto floor = Set(d, -80);
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    auto sum = Zero(d);
    for (int64_t i = first; i < std::min(first + kBlock, count); i += kStep) {
      const auto x =
          i + kStep <= count ? load_lanes(d, scores + i) : load_rest(d, scores + i, count - i);
      const auto below = IfThenZeroElse(Eq(x, Set(d, top)), Sub(x, Set(d, top)));
      sum = Add(sum, hn::Exp(d, IfThenElse(Gt(below, floor), below, floor)));
    }
    total += GetLane(SumOfLanes(d, sum));
  }
  return total;
}

/// Fills in a step whose best class is known.
template <class T>
HWY_INLINE void set_best(const CtcBestPath& call, const Row& row, int64_t best, Wide<T> top) {
  const auto* const scores = static_cast<const T*>(row.scores);
  const bool is_blank = best == call.blank;
  const double probability = call.logits && !is_blank
                                 ? 1 / sum_of_exponentials(scores, call.scores.shape[2], top)
                                 : convert<double>(scores[best]);
  *row.step = {best, probability};
}

/// For so few classes that reducing across lanes would take longer.
template <class T>
HWY_NOINLINE void find_best_of_few(const CtcBestPath& call, std::span<const Row> rows) {
  for (const Row& row : rows) {
    Wide<T> top = -HUGE_VALF;
    int64_t best = call.blank;
    for (int64_t c = 0; c < call.scores.shape[2] && !(top > call.winning_score); ++c) {
      const auto score = convert<Wide<T>>(static_cast<const T*>(row.scores)[c]);
      best += (c - best) * (score > top ? 1 : 0);
      top = std::max(top, score);
    }
    set_best<T>(call, row, best, top);
  }
}

template <class T>
HWY_NOINLINE void find_best(const CtcBestPath& call, std::span<const Row> rows) {
  const int64_t classes = call.scores.shape[2];
  std::array<Wide<T>, kRows> tops;
  std::array<int64_t, kRows> blocks;
  tops.fill(-HUGE_VALF);
  blocks.fill(-1);
  bool is_open = true;
  for (int64_t first = 0; first < classes && std::exchange(is_open, false); first += kBlock) {
    for (size_t r = 0; r < rows.size(); ++r) {
      if (tops[r] > call.winning_score) continue;
      is_open = true;
      const Wide<T> maximum = maximum_of(static_cast<const T*>(rows[r].scores) + first,
                                         std::min(kBlock, classes - first));
      blocks[r] = maximum > tops[r] ? first : blocks[r];
      tops[r] = std::max(tops[r], maximum);
    }
  }
  for (size_t r = 0; r < rows.size(); ++r) {
    const auto* const scores = static_cast<const T*>(rows[r].scores);
    const int64_t best =
        blocks[r] < 0
            ? call.blank
            : blocks[r] + position_of(scores + blocks[r], std::min(kBlock, classes - blocks[r]),
                                      tops[r], call.winning_score);
    set_best<T>(call, rows[r], best, tops[r]);
  }
}

}  // namespace

/// Decodes `count` steps from `first` on. Each one's scores are dense and aligned.
void decode_steps(const CtcBestPath& call, const ConstView& scores, int64_t first, int64_t count) {
  const auto find = visit_float(scores.dtype, [&]<class T>(T) {
    return scores.shape[2] < kMinVectorClasses ? &find_best_of_few<T> : &find_best<T>;
  });
  std::array<Row, kRows> rows;
  size_t waiting = 0;
  int64_t n = first / scores.shape[1];
  int64_t t = first % scores.shape[1];
  for (CtcBestPath::Step& step : call.steps.subspan(first, count)) {
    if (t < call.lengths[n])
      rows[waiting++] = {address_of(scores) + offset_of(scores, n, t) * size_of(scores.dtype),
                         &step};
    if (waiting == kRows) find(call, {rows.data(), std::exchange(waiting, 0)});
    if (++t < scores.shape[1]) continue;
    t = 0;
    ++n;
  }
  find(call, {rows.data(), waiting});
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(decode_steps);

template <>
void kernel(const Context& context, const backend::CtcBestPath& call) {
  /// A task's bytes: a rough balance between the cost of scheduling and an even load.
  constexpr int64_t kTaskBytes = 128 << 10;
  if (call.steps.empty()) return;
  Scratch scratch(context);
  const bool has_dense_rows = call.scores.strides[2] == 1 && is_aligned(call.scores);
  const ConstView scores =
      has_dense_rows ? call.scores : dense_input(context, call.scores, scratch);
  const int64_t row_bytes = scores.shape[2] * size_of(scores.dtype) + kCacheLine;
  const int64_t steps = std::ssize(call.steps);
  parallel_for_ranges(context, steps, round_up(ceil_div(kTaskBytes, row_bytes), 8),
                      saturating_product(steps, row_bytes), [&](int64_t first, int64_t count) {
                        HWY_DYNAMIC_DISPATCH(decode_steps)(call, scores, first, count);
                      });
}

}  // namespace foveal::cpu
#endif

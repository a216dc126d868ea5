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
/// The hardware prefetcher stops at the end of each page. Measured on Zen 3.
constexpr int64_t kPrefetchBytes = 4096;

/// The last `count` scores of a block, and then NaN.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_rest(D d, const T* scores, int64_t count) {
  return IfThenElse(FirstN(d, count), load_first(d, scores, count), NaN(d));
}

/// Without NaN. Highway's Max differs between targets in what it does with one.
template <class T>
HWY_INLINE Wide<T> maximum_of(const T* scores, int64_t count, int64_t prefetch_bytes) {
  const Tag<Wide<T>> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  const auto larger = [](auto x, auto top) HWY_ATTR { return IfThenElse(Gt(x, top), x, top); };
  auto a = Set(d, -HUGE_VALF);
  auto b = a;
  auto c = a;
  auto e = a;
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    for (int64_t line = 0; line < 4 * kStep * int64_t{sizeof(T)}; line += kCacheLine)
      prefetch_ahead(scores + i, prefetch_bytes + line);
    a = larger(load_lanes(d, scores + i), a);
    b = larger(load_lanes(d, scores + i + kStep), b);
    c = larger(load_lanes(d, scores + i + 2 * kStep), c);
    e = larger(load_lanes(d, scores + i + 3 * kStep), e);
  }
  for (; i + kStep <= count; i += kStep) a = larger(load_lanes(d, scores + i), a);
  if (i < count) b = larger(load_rest(d, scores + i, count - i), b);
  return GetLane(MaxOfLanes(d, Max(Max(a, b), Max(c, e))));
}

/// The first score that equals `top` or exceeds `winning`, of which there is one.
template <class T>
HWY_INLINE int64_t position_of(const T* scores, int64_t count, Wide<T> top, Wide<T> winning) {
  const Tag<Wide<T>> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  for (int64_t i = 0; i < count; i += kStep) {
    const auto x =
        i + kStep <= count ? load_lanes(d, scores + i) : load_rest(d, scores + i, count - i);
    const intptr_t lane = FindFirstTrue(d, Or(Eq(x, Set(d, top)), Gt(x, Set(d, winning))));
    if (lane >= 0) return i + lane;
  }
  return 0;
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

template <class T>
HWY_NOINLINE CtcBestPath::Step best_of(const CtcBestPath& call, const T* scores) {
  const int64_t classes = call.scores.shape[2];
  Wide<T> top = -HUGE_VALF;
  int64_t best = -1;
  for (int64_t first = 0; first < classes && top <= call.winning_score; first += kBlock) {
    // A search that may stop early mostly does so in its first block, and needs nothing further.
    const int64_t ahead = first == 0 && std::isfinite(call.winning_score) ? 0 : kPrefetchBytes;
    const Wide<T> maximum = maximum_of(scores + first, std::min(kBlock, classes - first), ahead);
    best = maximum > top ? first : best;
    top = std::max(top, maximum);
  }
  if (best < 0) return {call.blank, 0};
  best += position_of(scores + best, std::min(kBlock, classes - best), top, call.winning_score);
  if (!call.logits || best == call.blank) return {best, convert<double>(scores[best])};
  return {best, 1 / sum_of_exponentials(scores, classes, top)};
}

}  // namespace

CtcBestPath::Step best_class(const CtcBestPath& call, const void* scores) {
  return visit_float(call.scores.dtype, [&](auto tag) HWY_ATTR {
    return best_of(call, static_cast<const decltype(tag)*>(scores));
  });
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(best_class);

template <>
void kernel(const Context& context, const backend::CtcBestPath& call) {
  /// A task's bytes: a rough balance between the cost of scheduling and an even load.
  constexpr int64_t kTaskBytes = 128 << 10;
  if (call.steps.empty()) return;
  Scratch scratch(context);
  const bool has_dense_rows = call.scores.strides[2] == 1 && is_aligned(call.scores);
  const ConstView scores =
      has_dense_rows ? call.scores : dense_input(context, call.scores, scratch);
  const int64_t size = size_of(scores.dtype);
  const int64_t row_bytes = scores.shape[2] * size + kCacheLine;
  const int64_t steps = std::ssize(call.steps);
  const auto decode = [&](int64_t first, int64_t count) {
    for (int64_t step = first; step < first + count; ++step) {
      const int64_t n = step / scores.shape[1];
      const int64_t t = step % scores.shape[1];
      if (t >= call.lengths[n]) continue;
      const std::byte* const row = address_of(scores) + offset_of(scores, n, t) * size;
      call.steps[step] = HWY_DYNAMIC_DISPATCH(best_class)(call, row);
    }
  };
  parallel_for_ranges(context, steps, ceil_div(kTaskBytes, row_bytes),
                      saturating_product(steps, row_bytes), decode);
}

}  // namespace foveal::cpu
#endif

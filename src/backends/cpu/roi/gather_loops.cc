#include "backends/cpu/roi/gather_loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/roi/gather_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// How far ahead a group's last bin is prefetched. It is the one most likely to be new, and the
/// bins after it come next.
constexpr int64_t kPrefetchBytes = 2048;

/// to = start + kCount terms + earlier, for whole cache lines of channels. Taking few terms across
/// all the channels reads memory in long runs, and from few bins that could share a cache set.
template <int kCount, class T, class W = Wide<T>>
HWY_NOINLINE void add_group(const Term<T>* terms, int64_t channels, const W* start,
                            const W* earlier, W* to, bool streaming) {
  const Tag<W> d;
  constexpr int64_t kLine = kCacheLine / sizeof(W);
  const T* bins[kCount];
  hn::Vec<Tag<W>> weights[kCount];
  FOVEAL_UNROLLED for (int i = 0; i < kCount; ++i) {
    bins[i] = terms[i].bin;
    weights[i] = Set(d, terms[i].weight);
  }
  for (int64_t line = 0; line < channels; line += kLine) {
    prefetch_ahead(bins[kCount - 1] + line, kPrefetchBytes);
    FOVEAL_UNROLLED for (int64_t lane = 0; lane < kLine; lane += kLanes<Tag<W>>) {
      const int64_t c = line + lane;
      auto sum = start != nullptr ? LoadU(d, start + c) : Zero(d);
      FOVEAL_UNROLLED for (int i = 0; i < kCount; ++i) {
        sum = MulAdd(weights[i], load_lanes(d, bins[i] + c), sum);
      }
      if (earlier != nullptr) sum = Add(sum, LoadU(d, earlier + c));
      streaming ? Stream(sum, d, to + c) : StoreU(sum, d, to + c);
    }
  }
}

/// `earlier` is added last, so that a large total is rounded once and not for each term.
template <class T, class W = Wide<T>>
HWY_NOINLINE void add_up(const Sum<T>& sum, W* to, bool streaming) {
  constexpr auto kGroups = [] {
    if constexpr (kIsFallbackTarget) {
      return std::array{add_group<1, T>, add_group<2, T>};
    } else {
      return std::array{add_group<1, T>, add_group<2, T>, add_group<3, T>,
                        add_group<4, T>, add_group<5, T>, add_group<6, T>};
    }
  }();
  const int64_t whole = sum.channels - sum.channels % int64_t{kCacheLine / sizeof(W)};
  const W* start = nullptr;
  auto rest = sum.terms;
  for (; rest.size() > kGroups.size(); rest = rest.subspan(kGroups.size())) {
    kGroups.back()(rest.data(), whole, std::exchange(start, sum.temporary), nullptr, sum.temporary,
                   false);
  }
  kGroups[rest.size() - 1](rest.data(), whole, start, sum.earlier, to, streaming);

  const Tag<W> d;
  for (int64_t c = whole; c < sum.channels; c += kLanes<Tag<W>>) {
    const int64_t lanes = std::min(sum.channels - c, kLanes<Tag<W>>);
    auto tail = Zero(d);
    for (const Term<T>& term : sum.terms)
      tail = MulAdd(Set(d, term.weight), load_first(d, term.bin + c, lanes), tail);
    if (sum.earlier != nullptr) tail = Add(tail, load_first(d, sum.earlier + c, lanes));
    store_first(tail, d, to + c, lanes);
  }
}

template <class T>
void write(const Sum<T>& sum, T* to, bool streaming) {
  if (sum.terms.empty()) return zero_run(to, sum.channels, streaming);
  if constexpr (!kIsNarrowFloat<T>) {
    const auto ends = reinterpret_cast<uintptr_t>(to) | sum.channels * sizeof(T);
    if (!streaming || ends % kCacheLine == 0) return add_up(sum, to, streaming);
  }
  add_up(sum, sum.temporary, false);
  copy_run(sum.temporary, to, sum.channels, streaming);
}

template <class... T>
constexpr AllGatherLoops kLoops{GatherLoops<T>{add_up<T>, write<T>}...};

}  // namespace

const AllGatherLoops* gather_loops_of_target() { return &kLoops<float, double, Float16, BFloat16>; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(gather_loops_of_target);

const AllGatherLoops& all_gather_loops() { return *HWY_DYNAMIC_DISPATCH(gather_loops_of_target)(); }

}  // namespace foveal::cpu
#endif

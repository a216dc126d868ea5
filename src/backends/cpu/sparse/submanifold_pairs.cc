// A tap's pairs are the keys that two sorted lists share: the sites, and the sites shifted by that
// tap. Only the taps before the centre are searched, since the others mirror them.

#include <cstdlib>
#include <deque>
#include <numeric>

#include "backends/cpu/sparse/rulebook.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/submanifold_pairs.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Bit i of a site's word says whether there is a site i keys after it, for i below kRunKeys.
void find_runs(std::span<const int64_t> all_keys, uint8_t* HWY_RESTRICT runs) {
  const int64_t* HWY_RESTRICT const keys = all_keys.data();
  const int64_t count = std::ssize(all_keys);
  for (int64_t site = 0; site < count; ++site) {
    uint64_t run = 1;
    for (int ahead = 1; ahead < kRunKeys; ++ahead) {
      run |= uint64_t{1} << std::min<int64_t>(keys[site + ahead] - keys[site], kRunKeys);
    }
    runs[site] = static_cast<uint8_t>(run);
  }
  runs[count] = 0;
}

/// Gives each site its bound as a candidate if bit 0 of `present` is set, or else -1, and advances
/// both by one key.
void step_bounds(int64_t count, int32_t* HWY_RESTRICT bounds, int32_t* HWY_RESTRICT present,
                 int32_t* HWY_RESTRICT candidates) {
  for (int64_t i = 0; i < count; ++i) {
    const int32_t matches = present[i] & 1;
    candidates[i] = bounds[i] | (matches - 1);
    bounds[i] += matches;
    present[i] >>= 1;
  }
}

/// For each of the keys [first, first + count), finds the first key that is at least `shift` more,
/// and which of the kRunKeys keys from `shift` more on are present.
void find_lower_bounds(std::span<const int64_t> all_keys, int64_t first, int64_t count,
                       int64_t shift, const uint8_t* runs, int32_t* HWY_RESTRICT bounds,
                       int32_t* HWY_RESTRICT present) {
  using D = hn::CappedTag<int64_t, 8>;
  constexpr int64_t kWindow = std::min(2 * kLanes<D>, SortedSites::kSentinels);
  // Each step depends on the one before, so several parts of the list are searched interleaved.
  constexpr int kStreams = 4;
  const D d;
  const int64_t* const keys = all_keys.data();
  const int64_t* const own = keys + first;
  const auto advance = [&](int64_t& bound, int64_t i) HWY_ATTR {
    const auto wanted = Set(d, own[i] + shift);
    int64_t passed = 0;
    do {
      passed = 0;
      for (int64_t lane = 0; lane < kWindow; lane += kLanes<D>) {
        passed += CountTrue(d, Lt(LoadU(d, keys + bound + lane), wanted));
      }
      bound += passed;
    } while (HWY_UNLIKELY(passed == kWindow));
    bounds[i] = static_cast<int32_t>(bound);
    const uint64_t gap = static_cast<uint64_t>(keys[bound]) - static_cast<uint64_t>(own[i] + shift);
    present[i] = runs[bound] << std::min<uint64_t>(gap, kRunKeys);
  };

  const int64_t part = count / kStreams;
  int64_t cursors[kStreams];
  for (int stream = 0; stream < kStreams; ++stream) {
    cursors[stream] =
        std::lower_bound(keys, keys + all_keys.size(), own[stream * part] + shift) - keys;
  }
  for (int64_t i = 0; i < part; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) advance(cursors[stream], stream * part + i);
  }
  for (int64_t i = kStreams * part; i < count; ++i) advance(cursors[kStreams - 1], i);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(find_runs);
HWY_EXPORT(find_lower_bounds);
HWY_EXPORT(step_bounds);

namespace {

/// Sites per task. A chunk's three int32 work arrays take 24 KiB, and so stay in the L1 cache.
constexpr int64_t kChunkSites = 2048;

/// One tap's pairs in one chunk of sites.
struct Matches {
  const int32_t* targets = nullptr;
  const int32_t* sources = nullptr;
  int64_t count = 0;
};

/// One worker's searches. It holds their pairs, in blocks that never move, until all are counted.
class Matcher {
 public:
  Matcher(const Context& context, std::span<const int64_t> keys, const uint8_t* runs)
      : scratch_(context),
        keys_(keys),
        runs_(runs),
        chunk_capacity_(std::min(std::ssize(keys), kChunkSites) + kSelectPadding),
        bounds_(scratch_.take<int32_t>(chunk_capacity_)),
        present_(scratch_.take<int32_t>(chunk_capacity_)),
        candidates_(scratch_.take<int32_t>(chunk_capacity_)) {}

  void start_chunk(int64_t first) {
    first_ = first;
    count_ = std::min(kChunkSites, std::ssize(keys_) - first);
    shift_of_bounds_ = kHuge;
  }

  Matches match(int64_t shift) {
    // One search usually serves a whole row of taps.
    if (shift != shift_of_bounds_ || steps_left_ == 0) {
      HWY_DYNAMIC_DISPATCH(find_lower_bounds)
      (keys_, first_, count_, shift, runs_, bounds_, present_);
      steps_left_ = kRunKeys;
    }
    HWY_DYNAMIC_DISPATCH(step_bounds)(count_, bounds_, present_, candidates_);
    shift_of_bounds_ = shift + 1;
    --steps_left_;
    if (free_capacity_ < chunk_capacity_) {
      free_capacity_ = 16 * chunk_capacity_;
      targets_ = scratch_.take<int32_t>(free_capacity_);
      sources_ = scratch_.take<int32_t>(free_capacity_);
    }
    const int64_t found =
        select_rows(candidates_, count_, static_cast<int32_t>(first_), targets_, sources_);
    free_capacity_ -= found;
    return {std::exchange(targets_, targets_ + found), std::exchange(sources_, sources_ + found),
            found};
  }

 private:
  Scratch scratch_;
  std::span<const int64_t> keys_;
  const uint8_t* runs_;
  int64_t chunk_capacity_;
  int32_t* bounds_;
  int32_t* present_;
  int32_t* candidates_;
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t shift_of_bounds_ = kHuge;
  int steps_left_ = 0;
  int32_t* targets_ = nullptr;
  int32_t* sources_ = nullptr;
  int64_t free_capacity_ = 0;
};

/// What a tap adds to an output's key to give its input's. Nothing, if it spans the whole grid.
std::optional<int64_t> shift_of(const BuildRulebook& call, const Site& key_grid, int64_t tap) {
  const auto position = host::position_of_tap(call.window, tap);
  Site step{};
  for (int axis = 0; axis < 3; ++axis) {
    step[axis + 1] = position[axis] * call.window[axis].dilation - call.window[axis].padding;
    if (std::abs(step[axis + 1]) >= call.input.grid[axis + 1]) return std::nullopt;
  }
  return key_of(step, key_grid);
}

/// `found` has the pairs of each chunk, for each tap before the centre.
PairList join_and_mirror(const Context& context, int64_t taps, int64_t sites,
                         const Matches* found) {
  const int64_t centre = taps / 2;
  const int64_t chunks = ceil_div(sites, kChunkSites);
  Tensor tap_offsets(context, {taps + 1}, DType::Int64);
  const auto offsets = tap_offsets.elements<int64_t>();
  offsets[0] = 0;
  offsets[centre + 1] = sites;
  for (int64_t tap = 0; tap < centre; ++tap) {
    int64_t count = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) count += found[tap * chunks + chunk].count;
    offsets[tap + 1] = offsets[taps - tap] = count;
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  PairList list{tap_offsets, Tensor(context, {offsets.back()}, DType::Int32),
                Tensor(context, {offsets.back()}, DType::Int32)};
  int32_t* const targets = list.targets.elements<int32_t>().data();
  int32_t* const sources = list.sources.elements<int32_t>().data();
  const int workers = workers_for(context, centre + 1, 12 * offsets.back());
  parallel_for(context, workers, centre + 1, [&](int64_t task, int /*worker*/) {
    const int64_t tap = centre - task;  // The taps with the most pairs first.
    int64_t at = offsets[tap];
    if (tap == centre) {
      std::iota(targets + at, targets + at + sites, 0);
      std::iota(sources + at, sources + at + sites, 0);
      return;
    }
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Matches& run = found[tap * chunks + chunk];
      std::copy_n(run.targets, run.count, targets + at);
      std::copy_n(run.sources, run.count, sources + at);
      at += run.count;
    }
    std::copy(targets + offsets[tap], targets + at, sources + offsets[taps - 1 - tap]);
    std::copy(sources + offsets[tap], sources + at, targets + offsets[taps - 1 - tap]);
  });
  return list;
}

}  // namespace

Site grid_with_margins(const BuildRulebook& call) {
  Site grid = call.input.grid;
  for (int axis = 0; axis < 3; ++axis) {
    grid[axis + 1] += std::min(call.window[axis].padding, grid[axis + 1]);
  }
  return grid;
}

PairList submanifold_pairs(const Context& context, const BuildRulebook& call,
                           const SortedSites& sites) {
  const int64_t count = std::ssize(sites.keys);
  const int64_t chunks = ceil_div(count, kChunkSites);
  const int64_t searched = call.taps() / 2;
  const Site key_grid = grid_with_margins(call);
  Scratch scratch(context);
  auto* const found = scratch.take<Matches>(searched * chunks);
  auto* const runs = scratch.take<uint8_t>(count + 1);
  HWY_DYNAMIC_DISPATCH(find_runs)(sites.keys, runs);
  const int workers = workers_for(context, chunks, 24 * searched * count);
  std::deque<Matcher> matchers;
  for (int i = 0; i < workers; ++i) matchers.emplace_back(context, sites.keys, runs);

  parallel_for(context, workers, chunks, [&](int64_t chunk, int worker) {
    matchers[worker].start_chunk(chunk * kChunkSites);
    for (int64_t tap = 0; tap < searched; ++tap) {
      const auto shift = shift_of(call, key_grid, tap);
      found[tap * chunks + chunk] = shift ? matchers[worker].match(*shift) : Matches{};
    }
  });
  return join_and_mirror(context, call.taps(), count, found);
}

}  // namespace foveal::cpu
#endif

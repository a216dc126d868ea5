#include "backends/cpu/sparse/rulebook.h"
#include "backends/kernels.h"

#include <limits>
#include <numeric>

#include "backends/cpu/radix_sort.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

PairList reversed(const PairList& list) { return {list.tap_offsets, list.sources, list.targets}; }

/// The backward list of a submanifold rulebook: a tap read backward is its mirror read forward.
PairList mirrored(const Context& context, const PairList& list) {
  const auto offsets = list.tap_offsets.elements<int64_t>();
  const auto with_taps_reversed = [&](const Tensor& rows) {
    Tensor result(context, rows.shape(), DType::Int32);
    const int32_t* const from = rows.elements<int32_t>().data();
    for (int64_t tap = 0; tap < list.taps(); ++tap) {
      std::copy(from + offsets[tap], from + offsets[tap + 1],
                result.elements<int32_t>().data() + offsets[list.taps() - 1 - tap]);
    }
    return result;
  };
  return {list.tap_offsets, with_taps_reversed(list.targets), with_taps_reversed(list.sources)};
}

/// Submanifold pairs of ranks as pairs of rows, where `starts` groups the rows of duplicate sites.
/// Each pair is repeated for every row on one side: the input before the centre, the output after.
PairList pairs_of_duplicates(const Context& context, const PairList& list, const int32_t* rows,
                             std::span<const int32_t> starts) {
  const int64_t centre = list.taps() / 2;
  const auto offsets = list.tap_offsets.elements<int64_t>();
  const int32_t* const targets = list.targets.elements<int32_t>().data();
  const int32_t* const sources = list.sources.elements<int32_t>().data();
  Tensor counts(context, {list.taps() + 1}, DType::Int64);
  const auto new_offsets = counts.elements<int64_t>();
  new_offsets[0] = 0;
  for (int64_t tap = 0; tap <= centre; ++tap) {
    int64_t count = 0;
    for (int64_t i = offsets[tap]; i < offsets[tap + 1]; ++i) {
      count += starts[sources[i] + 1] - starts[sources[i]];
    }
    new_offsets[tap + 1] = new_offsets[list.taps() - tap] = count;
  }
  PairList result = allocate_pairs(context, counts);
  int32_t* const new_targets = result.targets.elements<int32_t>().data();
  int32_t* const new_sources = result.sources.elements<int32_t>().data();
  const int workers = workers_for(context, centre + 1, 24 * new_offsets.back());
  parallel_for(context, workers, centre + 1, [&](int64_t tap, int /*worker*/) {
    int64_t next = new_offsets[tap];
    int64_t mirror = new_offsets[list.taps() - 1 - tap];
    for (int64_t i = offsets[tap]; i < offsets[tap + 1]; ++i) {
      const int32_t first = rows[starts[targets[i]]];
      for (int32_t at = starts[sources[i]], end = starts[sources[i] + 1]; at < end; ++at) {
        new_sources[next] = new_targets[mirror] = rows[at];
        new_targets[next++] = new_sources[mirror++] = tap == centre ? rows[at] : first;
      }
    }
  });
  return result;
}

void replace_ranks_by_rows(Tensor& ranks, const SortedSites& sites) {
  for (int32_t& rank : ranks.elements<int32_t>()) rank = sites.rows[rank];
}

/// A tap has each of the `rows` targets at most once, so its sources can be put in a slot for each,
/// and read back in order. A tap with few of them is sorted instead, as are the first
/// `repeating_taps`, which have at most `rows` pairs but may repeat a target.
PairList sorted_by_target(const Context& context, const PairList& list, int64_t rows,
                          int64_t repeating_taps = 0) {
  // Rough estimates. Each worker takes memory for all rows, and sorting one pair takes about as
  // long as scanning this many slots.
  constexpr int kMaxWorkers = 4;
  constexpr int64_t kSlotsPerSortedPair = 32;
  const int64_t count = list.targets.size();
  PairList sorted{list.tap_offsets, Tensor(context, {count}, DType::Int32),
                  Tensor(context, {count}, DType::Int32)};
  const auto offsets = list.tap_offsets.elements<int64_t>();
  const int32_t* const targets = list.targets.elements<int32_t>().data();
  const int32_t* const sources = list.sources.elements<int32_t>().data();
  int32_t* const new_targets = sorted.targets.elements<int32_t>().data();
  int32_t* const new_sources = sorted.sources.elements<int32_t>().data();
  const int workers = std::min(workers_for(context, list.taps(), 32 * count), kMaxWorkers);
  const int64_t pitch = rows + kSelectPadding;
  Scratch scratch(context);
  const int64_t buffer_size = (repeating_taps > 0 ? 4 : 3) * pitch;
  auto* const buffers = scratch.take<int32_t>(buffer_size * workers);
  parallel_for(context, workers, list.taps(), [&](int64_t tap, int worker) {
    const int64_t begin = offsets[tap];
    const int64_t end = offsets[tap + 1];
    if (begin == end) return;
    int32_t* const slots = buffers + buffer_size * worker;
    if (tap < repeating_taps || end - begin < rows / kSlotsPerSortedPair) {
      const std::span items(reinterpret_cast<Keyed<uint32_t>*>(slots), end - begin);
      for (int64_t i = begin; i < end; ++i) {
        items[i - begin] = {static_cast<uint32_t>(targets[i]), static_cast<uint32_t>(sources[i])};
      }
      int64_t next = begin;
      for (const auto [target, source] : radix_sort(items, items.data() + items.size())) {
        new_targets[next] = static_cast<int32_t>(target);
        new_sources[next++] = static_cast<int32_t>(source);
      }
      return;
    }
    std::fill_n(slots, pitch, -1);
    for (int64_t i = begin; i < end; ++i) slots[targets[i]] = sources[i];
    select_rows(slots, rows, 0, slots + pitch, slots + 2 * pitch);
    std::copy_n(slots + pitch, end - begin, new_targets + begin);
    std::copy_n(slots + 2 * pitch, end - begin, new_sources + begin);
  });
  return sorted;
}

/// The forward and backward lists.
std::pair<PairList, PairList> submanifold_lists(const Context& context, const BuildRulebook& call,
                                                SortedSites sites, Scratch& scratch) {
  const std::span<const int32_t> starts = group_duplicates(sites, scratch);
  PairList list = submanifold_pairs(context, call, sites);
  if (sites.is_canonical) return {list, reversed(list)};
  if (starts.empty()) {
    replace_ranks_by_rows(list.sources, sites);
    replace_ranks_by_rows(list.targets, sites);
  } else {
    list = pairs_of_duplicates(context, list, sites.rows, starts);
  }
  const int64_t repeating_taps = starts.empty() ? 0 : call.taps() / 2;
  list = sorted_by_target(context, list, call.input.coords.shape[0], repeating_taps);
  return {list, mirrored(context, list)};
}

}  // namespace

PairList allocate_pairs(const Context& context, Tensor tap_offsets) {
  const auto offsets = tap_offsets.elements<int64_t>();
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  const int64_t count = offsets.back();
  if (count > std::numeric_limits<int32_t>::max()) {
    throw Error(ErrorKind::OutOfMemory, text("the result would have ", count, " pairs, over 2^31"));
  }
  return {std::move(tap_offsets), Tensor(context, {count}, DType::Int32),
          Tensor(context, {count}, DType::Int32)};
}

template <>
std::optional<backend::SiteFault> kernel(const Context& context, const backend::CheckSites& call) {
  Scratch scratch(context);
  return distinct_sites(context, call.sites, call.sites.grid, scratch).fault;
}

template <>
BuildRulebook::Result kernel(const Context& context, const BuildRulebook& call) {
  backend::RulebookTensors rulebook;
  rulebook.input_coords = Tensor(context, call.input.coords.shape, call.input.coords.dtype);
  copy_view(context, call.input.coords, rulebook.input_coords);

  Scratch scratch(context);
  const SortedSites sites = (call.allow_duplicates ? sort_sites : distinct_sites)(
      context, {rulebook.input_coords, call.input.grid},
      call.submanifold ? grid_with_margins(call) : call.input.grid, scratch);
  if (call.submanifold) {
    rulebook.output_coords = rulebook.input_coords;
    std::tie(rulebook.forward, rulebook.backward) =
        submanifold_lists(context, call, sites, scratch);
    return {rulebook, sites.fault};
  }
  std::tie(rulebook.forward, rulebook.output_coords) =
      regular_pairs(context, call, rulebook.input_coords, sites);
  rulebook.backward = reversed(rulebook.forward);
  if (sites.is_canonical) return {rulebook, std::nullopt};
  replace_ranks_by_rows(rulebook.forward.sources, sites);
  rulebook.backward =
      sorted_by_target(context, reversed(rulebook.forward), call.input.coords.shape[0]);
  return {rulebook, sites.fault};
}

}  // namespace foveal::cpu

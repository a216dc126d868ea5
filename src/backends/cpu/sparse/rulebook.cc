#include "backends/cpu/sparse/rulebook.h"
#include "backends/kernels.h"

#include "backends/cpu/radix_sort.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

PairList reversed(const PairList& list) { return {list.tap_offsets, list.sources, list.targets}; }

void replace_ranks_by_rows(Tensor& ranks, const SortedSites& sites) {
  for (int32_t& rank : ranks.elements<int32_t>()) rank = sites.rows[rank];
}

/// A tap has each of the `rows` targets at most once, so its sources can be put in a slot for each,
/// and read back in order. A tap with few of them is sorted instead.
PairList sorted_by_target(const Context& context, const PairList& list, int64_t rows) {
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
  auto* const buffers = scratch.take<int32_t>(3 * pitch * workers);
  parallel_for(context, workers, list.taps(), [&](int64_t tap, int worker) {
    const int64_t begin = offsets[tap];
    const int64_t end = offsets[tap + 1];
    if (begin == end) return;
    int32_t* const slots = buffers + 3 * pitch * worker;
    if (end - begin < rows / kSlotsPerSortedPair) {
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

}  // namespace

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
  const SortedSites sites =
      distinct_sites(context, {rulebook.input_coords, call.input.grid},
                     call.submanifold ? grid_with_margins(call) : call.input.grid, scratch);
  if (call.submanifold) {
    rulebook.forward = submanifold_pairs(context, call, sites);
    rulebook.output_coords = rulebook.input_coords;
  } else {
    std::tie(rulebook.forward, rulebook.output_coords) =
        regular_pairs(context, call, rulebook.input_coords, sites);
  }
  rulebook.backward = reversed(rulebook.forward);
  if (sites.is_canonical) return {rulebook, std::nullopt};

  const int64_t rows = call.input.coords.shape[0];
  replace_ranks_by_rows(rulebook.forward.sources, sites);
  if (call.submanifold) {
    replace_ranks_by_rows(rulebook.forward.targets, sites);
    rulebook.forward = sorted_by_target(context, rulebook.forward, rows);
  }
  rulebook.backward = sorted_by_target(context, reversed(rulebook.forward), rows);
  return {rulebook, sites.fault};
}

}  // namespace foveal::cpu

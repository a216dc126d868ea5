#include <algorithm>

#include "backends/gpu/primitives.h"
#include "backends/gpu/sparse/links.h"
#include "backends/kernels.h"
#include "backends/shared/sparse/sites.h"

namespace foveal::gpu {
namespace {

using backend::BuildRulebook;
using backend::PairList;
using backend::SiteFault;

/// One side's sites, in their rows' order and sorted.
struct Keys {
  Array<u64> by_row;  ///< NO_KEY for a row that is left out.
  Sorted sorted;
};

struct CheckedKeys {
  Keys keys;
  Array<u32> faults;  ///< The first row outside the grid, and the first that is a repeat.
  Array<i32> twins;
};

CheckedKeys index_sites(Job& job, const backend::SiteList& sites) {
  const int64_t count = sites.coords.shape[0];
  const auto keys = job.take<u64>(count);
  const auto faults = job.take_filled<u32>(2, ~0U);
  job.launch("key_sites", count, job.input(sites.coords), lattice_of(sites.grid), keys, faults);
  const Keys indexed{job.take<u64>(count), sort(job, keys)};
  const auto twins = job.take<i32>(count);
  job.launch("find_repeats", count, indexed.sorted.keys, indexed.sorted.origins, count,
             indexed.by_row, twins, faults);
  return {indexed, faults, twins};
}

std::optional<SiteFault> fault_of(const Job& job, const CheckedKeys& checked) {
  const auto [outside, repeat] = job.read(Array<std::array<u32, 2>>{checked.faults.buffer, 1});
  if (outside != ~0U) return SiteFault{outside, std::nullopt};
  if (repeat != ~0U) return SiteFault{repeat, job.read(checked.twins, repeat)};
  return std::nullopt;
}

Stencil stencil_of(const BuildRulebook& call) {
  Stencil stencil{{}, {}, {}, {}, lattice_of(call.input.grid), lattice_of(call.output_grid)};
  for (size_t axis = 0; axis < 3; ++axis) {
    stencil.size[axis] = call.window[axis].size;
    stencil.stride[axis] = call.window[axis].stride;
    stencil.padding[axis] = call.window[axis].padding;
    stencil.dilation[axis] = call.window[axis].dilation;
  }
  return stencil;
}

/// Room for a flag for each tap of each row, and for their total.
Array<i32> take_places(Job& job, int64_t taps, int64_t rows) {
  check_countable(taps * rows, "sites times taps");
  return job.take<i32>(taps * rows + 1);
}

int64_t scan_to_total(Job& job, Array<i32> places) {
  scan(job, places);
  return job.read(places, places.size - 1);
}

/// The cells that some input feeds. Sets `coords` to them.
Keys find_outputs(Job& job, const BuildRulebook& call, const Keys& inputs, Tensor& coords) {
  const int64_t rows = inputs.by_row.size;
  const Array<i32> places = take_places(job, call.taps(), rows);
  const auto list = [&](bool writes, Array<u64> cells) {
    job.launch("list_fed_cells", places.size - 1, inputs.by_row, rows, call.taps(),
               stencil_of(call), writes, places, cells);
  };
  list(false, {});
  const auto fed = job.take<u64>(scan_to_total(job, places));
  list(true, fed);

  const Array<u64> cells = sort(job, fed).keys;
  const auto output_rows = job.take<i32>(cells.size + 1);
  job.launch("flag_runs", cells.size, cells, cells.size, output_rows);
  const int64_t count = scan_to_total(job, output_rows);
  host::check_site_count(count);
  coords = job.allocate({count, call.input.coords.shape[1]}, call.input.coords.dtype);
  const Sorted outputs{job.take<u64>(count), job.take<i32>(count)};
  job.launch("list_runs", cells.size, cells, cells.size, output_rows, lattice_of(call.output_grid),
             outputs.keys, outputs.origins, coords);
  return {outputs.keys, outputs};
}

/// `count` saves a wait where the number of pairs is known.
PairList pairs_of(Job& job, const BuildRulebook& call, const Keys& targets, const Keys& sources,
                  bool targets_are_inputs, std::optional<int64_t> count) {
  const int64_t rows = targets.by_row.size;
  const Array<i32> places = take_places(job, call.taps(), rows);
  const auto list = [&](bool writes, const PairList& pairs) {
    job.launch("list_pairs", std::max(places.size, call.taps() + 1), targets.by_row, rows,
               call.taps(), stencil_of(call), targets_are_inputs, sources.sorted.keys,
               sources.sorted.origins, sources.sorted.keys.size, writes, places,
               array_of<i64>(pairs.tap_offsets), array_of<i32>(pairs.targets),
               array_of<i32>(pairs.sources));
  };
  list(false, {});
  scan(job, places);
  const int64_t size = count ? *count : job.read(places, places.size - 1);
  PairList pairs{job.allocate({call.taps() + 1}, DType::Int64), job.allocate({size}, DType::Int32),
                 job.allocate({size}, DType::Int32)};
  list(true, pairs);
  return pairs;
}

BuildRulebook::Result build_rulebook(const Context& context, const BuildRulebook& call) {
  const ConstView& coords = call.input.coords;
  Job job(context, coords.device);
  const CheckedKeys checked = index_sites(job, call.input);
  const Keys& inputs = checked.keys;
  backend::RulebookTensors rulebook;
  rulebook.output_coords = rulebook.input_coords = job.allocate(coords.shape, coords.dtype);
  job.copy(coords, rulebook.input_coords);
  const Keys outputs =
      call.submanifold ? inputs : find_outputs(job, call, inputs, rulebook.output_coords);
  rulebook.backward = pairs_of(job, call, inputs, outputs, true, std::nullopt);
  rulebook.forward = pairs_of(job, call, outputs, inputs, false, rulebook.backward.targets.size());
  return {rulebook, context.check_values ? fault_of(job, checked) : std::nullopt};
}

std::optional<SiteFault> check_sites(const Context& context, const backend::CheckSites& call) {
  Job job(context, call.sites.coords.device);
  return fault_of(job, index_sites(job, call.sites));
}

std::optional<int64_t> compare_sites(const Context& context, const backend::CompareSites& call) {
  Job job(context, call.coords.device);
  const auto first_row = job.take_filled<u32>(1, ~0U);
  job.launch("find_other_site", call.coords.shape[0], job.input(call.coords),
             job.input(call.expected), first_row);
  const u32 row = job.read(first_row);
  return row == ~0U ? std::nullopt : std::optional<int64_t>(row);
}

void export_pairs(const Context& context, const backend::ExportPairs& call) {
  const PairList& list = call.backward;
  Job job(context, call.pairs.device);
  job.launch("export_pairs", std::max(list.targets.size(), list.taps()),
             array_of<i64>(list.tap_offsets), list.taps(), array_of<i32>(list.targets),
             array_of<i32>(list.sources), call.pairs, call.counts);
}

}  // namespace

template <>
backend::Kernel<BuildRulebook> kernel() {
  return {build_rulebook, kIndexTypes};
}

template <>
backend::Kernel<backend::CheckSites> kernel() {
  return {check_sites, kIndexTypes};
}

template <>
backend::Kernel<backend::CompareSites> kernel() {
  return {compare_sites, kIndexTypes};
}

template <>
backend::Kernel<backend::ExportPairs> kernel() {
  return {export_pairs, kIndexTypes};
}

}  // namespace foveal::gpu

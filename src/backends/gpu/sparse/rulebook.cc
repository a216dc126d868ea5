#include "backends/gpu/sparse/rulebook.h"
#include "backends/shared/sparse/sites.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/rulebook.cl"

namespace {

using backend::BuildRulebook;
using backend::PairList;
using backend::SiteFault;

/// One side's sites, in their rows' order and sorted.
struct Keys {
  Array<u64> by_row;  ///< NO_KEY for a row that is left out.
  Sorted sorted;
  // Only for a caller's sites:
  Array<u32> faults{};  ///< The first row outside the grid, and the first that is a repeat.
  Array<i32> first_rows{};
};

Keys index_sites(Executor& exec, const backend::SiteList& sites) {
  const int64_t count = sites.coords.shape[0];
  const auto faults = exec.take_filled<u32>(2, ~0U);
  const Array<u64> keys = keys_of(exec, sites, faults);
  const Keys indexed{exec.take<u64>(count), exec.sort(keys), faults, exec.take<i32>(count)};
  exec.launch(kKernel<find_repeats>, Threads{count}, indexed.sorted.keys, indexed.sorted.origins,
              count, indexed.by_row, indexed.first_rows, faults);
  return indexed;
}

std::optional<SiteFault> fault_of(const Executor& exec, const Keys& keys) {
  const auto [outside, repeat] = exec.read(Array<std::array<u32, 2>>{keys.faults.buffer, 1});
  if (outside != ~0U) return SiteFault{outside, std::nullopt};
  if (repeat != ~0U) return SiteFault{repeat, exec.read(keys.first_rows, repeat)};
  return std::nullopt;
}

Stencil stencil_of(const BuildRulebook& call) {
  Stencil stencil{{}, {}, {}, {}, site_grid(call.input.grid), site_grid(call.output_grid)};
  for (size_t axis = 0; axis < 3; ++axis) {
    stencil.size[axis] = call.window[axis].size;
    stencil.stride[axis] = call.window[axis].stride;
    stencil.padding[axis] = call.window[axis].padding;
    stencil.dilation[axis] = call.window[axis].dilation;
  }
  return stencil;
}

/// Scratch for a flag for each tap of each row, and for their total.
Array<i32> take_positions(Executor& exec, int64_t taps, int64_t rows) {
  check_fits_int32(taps * rows, "sites times taps");
  return exec.take<i32>(taps * rows + 1);
}

/// The cells that some input reaches. Sets `coords` to them.
Keys find_outputs(Executor& exec, const BuildRulebook& call, const Keys& inputs, Tensor& coords) {
  const int64_t rows = inputs.by_row.size;
  const Array<i32> positions = take_positions(exec, call.taps(), rows);
  const auto list = [&](bool writes, Array<u64> cells) {
    exec.launch(kKernel<list_output_cells>, Threads{positions.size - 1}, inputs.by_row, rows,
                call.taps(), stencil_of(call), writes, positions, cells);
  };
  list(false, {});
  const auto repeated = exec.take<u64>(exec.scan_to_total(positions));
  list(true, repeated);

  const Array<u64> cells = exec.sort(repeated).keys;
  const auto output_rows = exec.take<i32>(cells.size + 1);
  exec.launch(kKernel<flag_runs>, Threads{cells.size}, cells, cells.size, output_rows);
  const int64_t count = exec.scan_to_total(output_rows);
  host::check_site_count(count);
  coords = exec.allocate({count, call.input.coords.shape[1]}, call.input.coords.dtype);
  const Sorted outputs{exec.take<u64>(count), exec.take<i32>(count)};
  exec.launch(kKernel<list_runs>, Threads{cells.size}, cells, cells.size, output_rows,
              site_grid(call.output_grid), outputs.keys, outputs.origins, coords);
  return {outputs.keys, outputs};
}

/// `count` saves a wait where the number of pairs is known.
PairList pairs_of(Executor& exec, const BuildRulebook& call, const Keys& targets,
                  const Keys& sources, bool targets_are_inputs, std::optional<int64_t> count) {
  const int64_t rows = targets.by_row.size;
  const Array<i32> positions = take_positions(exec, call.taps(), rows);
  const auto list = [&](bool writes, const PairList& pairs) {
    exec.launch(kKernel<list_pairs>, Threads{std::max(positions.size, call.taps() + 1)},
                targets.by_row, rows, call.taps(), stencil_of(call), targets_are_inputs,
                sources.sorted.keys, sources.sorted.origins, sources.sorted.keys.size, writes,
                positions, array_of<i64>(pairs.tap_offsets), array_of<i32>(pairs.targets),
                array_of<i32>(pairs.sources));
  };
  list(false, {});
  exec.scan(positions);
  const int64_t size = count ? *count : exec.read(positions, positions.size - 1);
  PairList pairs{exec.allocate({call.taps() + 1}, DType::Int64),
                 exec.allocate({size}, DType::Int32), exec.allocate({size}, DType::Int32)};
  list(true, pairs);
  return pairs;
}

}  // namespace

Array<u64> keys_of(Executor& exec, const backend::SiteList& sites, Array<u32> faults) {
  const auto keys = exec.take<u64>(sites.coords.shape[0]);
  exec.launch(kKernel<key_sites>, Threads{keys.size}, exec.input(sites.coords),
              site_grid(sites.grid), keys, faults);
  return keys;
}

Array<i32> link_table(Executor& exec, const PairList& list, int64_t rows, Links links) {
  const auto table = exec.take_filled<i32>(list.taps() * rows, ~0U);
  exec.launch(kKernel<tabulate_pairs>, Threads{list.targets.size()},
              array_of<i64>(list.tap_offsets), list.taps(), array_of<i32>(list.targets),
              array_of<i32>(list.sources), rows, links == Links::PairIndices, table);
  return table;
}

template <>
BuildRulebook::Result kernel(const Context& context, const BuildRulebook& call) {
  const ConstView& coords = call.input.coords;
  Executor exec(context, coords.device);
  const Keys inputs = index_sites(exec, call.input);
  backend::RulebookTensors rulebook;
  rulebook.output_coords = rulebook.input_coords = exec.allocate(coords.shape, coords.dtype);
  exec.copy(coords, rulebook.input_coords);
  const Keys outputs =
      call.submanifold ? inputs : find_outputs(exec, call, inputs, rulebook.output_coords);
  rulebook.backward = pairs_of(exec, call, inputs, outputs, true, std::nullopt);
  rulebook.forward = pairs_of(exec, call, outputs, inputs, false, rulebook.backward.targets.size());
  return {rulebook, context.check_values ? fault_of(exec, inputs) : std::nullopt};
}

template <>
std::optional<SiteFault> kernel(const Context& context, const backend::CheckSites& call) {
  Executor exec(context, call.sites.coords.device);
  return fault_of(exec, index_sites(exec, call.sites));
}

template <>
std::optional<int64_t> kernel(const Context& context, const backend::CompareSites& call) {
  Executor exec(context, call.coords.device);
  const auto first_row = exec.take_filled<u32>(1, ~0U);
  exec.launch(kKernel<find_different_site>, Threads{call.coords.shape[0]}, exec.input(call.coords),
              exec.input(call.expected), first_row);
  const u32 row = exec.read(first_row);
  return row == ~0U ? std::nullopt : std::optional<int64_t>(row);
}

template <>
void kernel(const Context& context, const backend::ExportPairs& call) {
  const PairList& list = call.backward;
  Executor exec(context, call.pairs.device);
  exec.launch(kKernel<write_pair_table>, Threads{std::max(list.targets.size(), list.taps())},
              array_of<i64>(list.tap_offsets), list.taps(), array_of<i32>(list.targets),
              array_of<i32>(list.sources), call.pairs, call.counts);
}

}  // namespace foveal::gpu

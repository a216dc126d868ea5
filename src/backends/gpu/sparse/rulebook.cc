#include "backends/gpu/sparse/pairs.h"
#include "backends/gpu/sparse/sites.h"
#include "backends/shared/sparse/sites.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/rulebook.cl"

namespace {

using backend::BuildRulebook;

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

/// Gives the rulebook its pairs, and writes the outputs to `coords`.
void link_sites(Executor& exec, const BuildRulebook& call, const SiteIndex& inputs,
                Array<u64> outputs, const View& coords, backend::RulebookTensors& rulebook) {
  allocate_tables(exec, call.taps(), rulebook);
  const auto input_table = array_of<u32>(rulebook.backward.table);
  const int64_t lines = outputs.size * call.window[0].size * call.window[1].size;
  exec.launch(kKernel<find_links>,
              Threads{std::max(lines, ceil_div(input_table.size, CLEARED_WORDS))}, outputs,
              outputs.size, stencil_of(call), inputs.keys, inputs.slots, inputs.slots.size,
              array_of<u32>(rulebook.forward.table), coords, input_table, input_table.size);
  list_pairs(exec, std::min(inputs.rows * call.reach(), outputs.size * call.taps()), rulebook);
}

/// Waits only to check the sites.
std::optional<backend::SiteFault> build_submanifold(Executor& exec, const BuildRulebook& call,
                                                    bool waits,
                                                    backend::RulebookTensors& rulebook) {
  const SiteIndex inputs(exec, call.input, 0, rulebook.input_coords);
  inputs.insert(exec, {BuildRulebook::kName, "x.coords"});
  rulebook.output_coords = rulebook.input_coords;
  link_sites(exec, call, inputs, inputs.row_keys, kNoCoords, rulebook);
  return waits ? inputs.fault_of(exec, exec.read(inputs.findings)) : std::nullopt;
}

/// Waits for the number of outputs.
std::optional<backend::SiteFault> build_regular(Executor& exec, const BuildRulebook& call,
                                                bool checks, backend::RulebookTensors& rulebook) {
  const ConstView& coords = call.input.coords;
  auto cells = exec.take<u64>(coords.shape[0] * call.reach());
  const SiteIndex inputs(exec, call.input, cells.size, rulebook.input_coords);
  exec.launch(kKernel<key_output_cells>, Threads{inputs.rows}, inputs.keys, inputs.rows,
              call.reach(), stencil_of(call));
  inputs.insert(exec);
  exec.launch(kKernel<list_output_cells>, Threads{cells.size}, inputs.keys, inputs.rows,
              inputs.keys.size, inputs.slots, inputs.slots.size, cells, inputs.findings);
  const Findings found = exec.read(inputs.findings);
  cells.size = found.output_cells;
  host::check_site_count(cells.size);
  rulebook.output_coords = exec.allocate({cells.size, coords.shape[1]}, coords.dtype);
  link_sites(exec, call, inputs, exec.sort(cells).keys, rulebook.output_coords, rulebook);
  return checks ? inputs.fault_of(exec, found) : std::nullopt;
}

}  // namespace

template <>
BuildRulebook::Result kernel(const Context& context, const BuildRulebook& call) {
  if (call.transposed || call.allow_duplicates) {
    throw Error(ErrorKind::Unsupported, text(call.transposed ? "transposed" : "allow_duplicates",
                                             " runs only on the host"));
  }
  const ConstView& coords = call.input.coords;
  check_table_size(call.taps(), coords.shape[0]);
  Executor exec(context, coords.device);
  backend::RulebookTensors rulebook;
  rulebook.input_coords = exec.allocate(coords.shape, coords.dtype);
  const bool checks = context.check_values;
  const auto fault = call.submanifold
                         ? build_submanifold(exec, call, checks && !context.defer_checks, rulebook)
                         : build_regular(exec, call, checks, rulebook);
  return {rulebook, fault};
}

}  // namespace foveal::gpu

#include "backends/kernels.h"
#include "backends/reference/sparse/sites.h"

namespace foveal::reference {
namespace {

using backend::BuildRulebook;

/// The cell of the output's grid that `input` feeds through a tap.
std::optional<Site> cell_fed_by(const BuildRulebook& call, const Site& input, int64_t tap) {
  const auto position = host::position_of_tap(call.window, tap);
  Site output = input;
  for (int axis = 0; axis < 3; ++axis) {
    const backend::WindowAxis& window = call.window[axis];
    if (call.transposed) {
      output[axis + 1] =
          input[axis + 1] * window.stride - window.padding + position[axis] * window.dilation;
      continue;
    }
    const int64_t start = input[axis + 1] + window.padding - position[axis] * window.dilation;
    if (start % window.stride != 0) return std::nullopt;
    output[axis + 1] = start / window.stride;
  }
  if (!host::is_inside(output, call.output_grid)) return std::nullopt;
  return output;
}

/// Every cell that some input feeds, numbered in sorted order.
std::map<Site, int32_t> fed_cells(const BuildRulebook& call, const SiteIndex& inputs) {
  std::map<Site, int32_t> cells;
  for (const auto& [site, row] : inputs.rows) {
    for (int64_t tap = 0; tap < call.taps(); ++tap) {
      if (const auto cell = cell_fed_by(call, site, tap)) cells.emplace(*cell, 0);
    }
  }
  host::check_site_count(std::ssize(cells));
  int32_t next = 0;
  for (auto& [cell, row] : cells) row = next++;
  return cells;
}

/// The pair that a later row of a duplicate site has through a tap.
std::optional<host::Pair> pair_of_duplicate(const BuildRulebook& call,
                                            const std::map<Site, int32_t>& outputs, int32_t row,
                                            int64_t tap) {
  const int64_t mirror = call.taps() - 1 - tap;
  if (call.submanifold && tap == mirror) return host::Pair{row, row};
  const bool is_output = call.submanifold && tap > mirror;
  const auto cell =
      cell_fed_by(call, host::site_at(call.input.coords, row), is_output ? mirror : tap);
  if (!cell || !outputs.contains(*cell)) return std::nullopt;
  return is_output ? host::Pair{outputs.at(*cell), row} : host::Pair{row, outputs.at(*cell)};
}

}  // namespace

template <>
std::optional<backend::SiteFault> kernel(const Context& /*context*/,
                                         const backend::CheckSites& call) {
  return index_sites(call.sites).fault;
}

template <>
BuildRulebook::Result kernel(const Context& context, const BuildRulebook& call) {
  const ConstView& coords = call.input.coords;
  const SiteIndex inputs = index_sites(call.input);
  const std::map<Site, int32_t> outputs = call.submanifold ? inputs.rows : fed_cells(call, inputs);

  backend::RulebookTensors rulebook;
  rulebook.output_coords = rulebook.input_coords = to(context, coords, Device{});
  if (!call.submanifold) {
    rulebook.output_coords = Tensor(context, {std::ssize(outputs), coords.shape[1]}, coords.dtype);
    for (const auto& [cell, row] : outputs) host::store_site(rulebook.output_coords, row, cell);
  }

  Tensor tap_offsets(context, {call.taps() + 1}, DType::Int64);
  const auto offsets = tap_offsets.elements<int64_t>();
  offsets[0] = 0;
  std::vector<host::Pair> pairs;
  for (int64_t tap = 0; tap < call.taps(); ++tap) {
    for (const auto& [site, row] : inputs.rows) {
      const auto cell = cell_fed_by(call, site, tap);
      if (cell && outputs.contains(*cell)) pairs.push_back({row, outputs.at(*cell)});
    }
    for (size_t i = 0; call.allow_duplicates && i < inputs.duplicates.size(); ++i) {
      const auto pair = pair_of_duplicate(call, outputs, inputs.duplicates[i], tap);
      if (pair) pairs.push_back(*pair);
    }
    offsets[tap + 1] = std::ssize(pairs);
  }
  host::set_pairs(context, tap_offsets, pairs, rulebook);
  const bool is_allowed = call.allow_duplicates && inputs.fault && inputs.fault->earlier_row;
  return {rulebook, is_allowed ? std::nullopt : inputs.fault};
}

}  // namespace foveal::reference

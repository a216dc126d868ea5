#include "backends/gpu/sparse/sites.h"

#include <string>

namespace foveal::gpu {

#include "backends/gpu/sparse/sites.cl"

namespace {

/// Most searches for a neighbour fail, and end sooner in a table that is at most a quarter full.
/// Further keys need less room, since most of them are NO_KEY or repeats.
int64_t slots_for(int64_t rows, int64_t more_keys) {
  return int64_t{1} << bits_for(4 * rows + 2 * more_keys);
}

Fault row_fault(Executor& exec, const backend::ArgumentName& name, std::string_view rule) {
  return exec.fault(name.operator_name, std::string(name.argument).append(rule), "row");
}

}  // namespace

SiteIndex::SiteIndex(Executor& exec, const backend::SiteList& sites, int64_t more_keys,
                     const View& copy)
    : rows(sites.coords.shape[0]),
      keys(exec.take<u64>(rows + more_keys)),
      slots(exec.take<u32>(slots_for(rows, more_keys))),
      row_keys(exec.take<u64>(rows)),
      first_rows(exec.take<u32>(rows)),
      findings(exec.take<Findings>(1)) {
  exec.launch(kKernel<key_sites>, Threads{std::max(rows, ceil_div(slots.size, CLEARED_WORDS))},
              exec.input(sites.coords), site_grid(sites.grid), keys, copy, slots, slots.size,
              findings);
}

void SiteIndex::insert(Executor& exec, Fault outside, Fault repeated) const {
  exec.launch(kKernel<insert_keys>, Threads{keys.size}, keys, keys.size, slots, slots.size);
  exec.launch(kKernel<find_bad_sites>, Threads{rows}, keys, rows, slots, slots.size, row_keys,
              first_rows, findings, outside, repeated);
}

void SiteIndex::insert(Executor& exec, const backend::ArgumentName& name) const {
  insert(exec, row_fault(exec, name, " must lie inside the shape"),
         row_fault(exec, name, " must not have duplicate sites"));
}

std::optional<backend::SiteFault> SiteIndex::fault_of(const Executor& exec,
                                                      const Findings& found) const {
  if (found.first_outside != NO_ROW) return backend::SiteFault{found.first_outside, std::nullopt};
  if (found.first_repeat == NO_ROW) return std::nullopt;
  return backend::SiteFault{found.first_repeat, exec.read(first_rows, found.first_repeat)};
}

template <>
std::optional<backend::SiteFault> kernel(const Context& context, const backend::CheckSites& call) {
  Executor exec(context, call.sites.coords.device);
  const SiteIndex index(exec, call.sites);
  index.insert(exec, call.name);
  if (context.defer_checks) return std::nullopt;
  return index.fault_of(exec, exec.read(index.findings));
}

template <>
std::optional<int64_t> kernel(const Context& context, const backend::CompareSites& call) {
  Executor exec(context, call.coords.device);
  const bool waits = !context.defer_checks;
  const auto first_row = exec.take_filled<u32>(waits ? 1 : 0, NO_ROW);
  exec.launch(kKernel<find_different_site>, Threads{call.coords.shape[0]}, exec.input(call.coords),
              exec.input(call.expected), waits, first_row,
              row_fault(exec, call.name, " must be the rulebook's sites in their order"));
  const u32 row = waits ? exec.read(first_row) : NO_ROW;
  return row == NO_ROW ? std::nullopt : std::optional<int64_t>(row);
}

}  // namespace foveal::gpu

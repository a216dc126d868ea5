#include "foveal/backend/sparse/coalesce.h"
#include "backends/kernels.h"

#include "backends/cpu/sparse/groups.h"
#include "backends/cpu/sparse/keys.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {

template <>
backend::Coalesce::Result kernel(const Context& context, const backend::Coalesce& call) {
  const auto& [coords, grid] = call.sites;
  Scratch scratch(context);
  const SortedSites sites = sort_sites(context, call.sites, grid, scratch);
  const std::span<Group> groups = scratch.take_span<Group>(std::ssize(sites.keys));
  const int64_t count = find_groups(
      std::ssize(sites.keys), [&](int64_t i) { return sites.keys[i]; }, 0, sites.keys.data(),
      groups.data());
  const Tensor merged =
      coords_of(context, sites.keys.first(count), grid, coords.shape[1], coords.dtype);
  const ConstView values = dense_input(context, call.values, scratch);
  Tensor reduced(context, {count, values.shape[1]}, values.dtype);
  if (reduced.size() == 0) return {merged, reduced, sites.fault};
  constexpr int64_t kTaskElements = 16384;  // A rough estimate: overhead against load balance.
  const int64_t task_rows = ceil_div(kTaskElements, values.shape[1]);
  const int64_t cost = 16 * values.size();
  parallel_for_ranges(context, count, task_rows, cost, [&](int64_t first, int64_t size) {
    reduce_groups(values, sites.rows, groups.subspan(first, size), call.reduce,
                  reduced.view().sliced(0, first, first + size));
  });
  return {merged, reduced, sites.fault};
}

}  // namespace foveal::cpu

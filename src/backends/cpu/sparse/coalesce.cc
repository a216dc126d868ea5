#include "foveal/backend/sparse/coalesce.h"
#include "backends/kernels.h"

#include "backends/cpu/sparse/groups.h"
#include "backends/cpu/sparse/keys.h"
#include "backends/cpu/staging.h"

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
  return {coords_of(context, sites.keys.first(count), grid, coords.shape[1], coords.dtype),
          reduce_groups(context, dense_input(context, call.values, scratch), sites.rows,
                        groups.first(count), call.reduce),
          sites.fault};
}

}  // namespace foveal::cpu

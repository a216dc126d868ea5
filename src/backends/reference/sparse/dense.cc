#include "foveal/backend/sparse/dense.h"
#include "backends/kernels.h"

#include "backends/reference/sparse/sites.h"

namespace foveal::reference {
namespace {

int64_t cell_offset(const ConstView& dense, const Site& site, int64_t channel) {
  return offset_of(dense, site[0], channel, site[1], site[2], site[3]);
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const backend::ScatterSites& call) {
  const SiteIndex index = index_sites(call.sites);
  for (int64_t i = 0; i < call.dense.size(); ++i) {
    store_float(call.dense, offset_of_position(call.dense, i), 0.0);
  }
  for (const auto& [site, row] : index.rows) {
    for (int64_t channel = 0; channel < call.values.shape[1]; ++channel) {
      store_float(call.dense, cell_offset(call.dense, site, channel),
                  value_at(call.values, row, channel));
    }
  }
}

template <>
void kernel(const Context& /*context*/, const backend::GatherSites& call) {
  fill_matrix(call.values, [&](int64_t row, int64_t channel) {
    const Site site = host::site_at(call.sites.coords, row);
    if (!host::is_inside(site, call.sites.grid)) return 0.0;
    return load_as<double>(call.dense, cell_offset(call.dense, site, channel));
  });
}

template <>
Tensor kernel(const Context& context, const backend::FindSites& call) {
  const Dims& shape = call.dense.shape;
  std::vector<Site> sites;
  for (int64_t cell = 0; cell < call.dense.size() / shape[1]; ++cell) {
    const int64_t line = cell / shape[4];
    const Site site{line / shape[3] / shape[2], line / shape[3] % shape[2], line % shape[3],
                    cell % shape[4]};
    bool occupied = false;
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
      occupied |= load_as<double>(call.dense, cell_offset(call.dense, site, channel)) != 0;
    }
    if (occupied) sites.push_back(site);
  }
  host::check_site_count(std::ssize(sites));
  Tensor coords(context, {std::ssize(sites), call.columns}, DType::Int32);
  for (int64_t row = 0; row < std::ssize(sites); ++row) host::store_site(coords, row, sites[row]);
  return coords;
}

}  // namespace foveal::reference

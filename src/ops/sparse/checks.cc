#include "ops/sparse/checks.h"

#include "core/elements.h"
#include "core/strides.h"

namespace foveal::sparse {
namespace {

/// Lets kernels number the cells of a grid, with its margins, in 63 bits.
constexpr int64_t kMaxCells = int64_t{1} << 59;

Dims site_in_row(Call& call, const ConstView& coords, int64_t row) {
  const ConstView host = call.on_host(coords.sliced(0, row, row + 1));
  Dims site;
  for (int64_t axis = 0; axis < host.shape[1]; ++axis) {
    site.push_back(load_as<int64_t>(host, offset_of(host, 0, axis)));
  }
  return site;
}

void check_same_sites(Call& call, const SparseName& name, const SparseView& x,
                      std::string_view side, const ConstView& coords, const Dims& shape) {
  checked_tensor(call, name, x);
  call.check_input("rulebook", coords, kIndexTypes);
  if (x.shape != shape) {
    call.refuse(name.shape, " must be the rulebook's ", side, " shape ", shape, ", got ", x.shape);
  }
  if (x.coords.shape != coords.shape) {
    call.refuse(name.coords, " must be the rulebook's ", coords.shape[0], " ", side, " sites, got ",
                x.coords.shape[0], " rows");
  }
  if (!call.context().check_values || coords.size() == 0 || is_same_array(x.coords, coords)) return;
  if (const auto row =
          call.run(backend::CompareSites{x.coords, coords, {call.name(), name.coords}})) {
    call.refuse(name.coords, " must be the rulebook's ", side, " sites in their order, got ",
                site_in_row(call, x.coords, *row), " for ", site_in_row(call, coords, *row),
                " in row ", *row);
  }
}

}  // namespace

backend::Site checked_grid(const Call& call, std::string_view name, const Dims& shape) {
  if (shape.size() != 3 && shape.size() != 4) {
    call.refuse(name, " must be (N, D, H, W) or (N, H, W), got ", shape);
  }
  int64_t cells = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxExtent) {
      call.refuse(name, " must have axes from 0 to ", kMaxExtent, ", got ", shape);
    }
    cells = saturating_product(cells, std::max<int64_t>(extent, 1));
  }
  if (cells > kMaxCells) call.refuse(name, " must have at most 2^59 cells, got ", shape);
  const int last = shape.size() - 1;
  return {shape[0], last == 3 ? shape[1] : 1, shape[last - 1], shape[last]};
}

backend::SiteList checked_sites(Call& call, const SparseName& name, const SparseSites& x) {
  call.check_input(name.coords, x.coords, kIndexTypes);
  const backend::Site grid = checked_grid(call, name.shape, x.shape);
  call.check_shape(name.coords, x.coords, {kAnySize, x.shape.size()},
                   x.shape.size() == 4 ? "[nnz, 4]" : "[nnz, 3]");
  call.check_range("the number of sites", x.coords.shape[0], 0, backend::kMaxSites);
  return {x.coords, grid};
}

backend::SiteList checked_tensor(Call& call, const SparseName& name, const SparseView& x) {
  call.check_input(name.values, x.values, kFloatTypes);
  const backend::SiteList sites = checked_sites(call, name, x);
  if (x.values.rank() != 2 || x.values.shape[0] != x.coords.shape[0]) {
    call.refuse(name.values, " must have shape [", x.coords.shape[0],
                ", C], one row per site, got ", x.values.shape);
  }
  call.check_range("the number of channels", x.values.shape[1], 0, kMaxExtent);
  return sites;
}

void report(Call& call, const SparseName& name, const SparseSites& x,
            const std::optional<backend::SiteFault>& fault) {
  if (!fault || !call.context().check_values) return;
  const Dims site = site_in_row(call, x.coords, fault->row);
  if (fault->earlier_row) {
    call.refuse(name.coords, " must not have duplicate sites, got ", site, " in rows ",
                *fault->earlier_row, " and ", fault->row, "; coalesce merges them");
  }
  call.refuse(name.coords, " must lie inside the shape ", x.shape, ", got ", site, " in row ",
              fault->row);
}

void check_site_values(Call& call, const SparseName& name, const SparseSites& x) {
  if (!call.context().check_values || x.coords.size() == 0) return;
  const backend::SiteList sites{x.coords, checked_grid(call, name.shape, x.shape)};
  report(call, name, x, call.run(backend::CheckSites{sites, {call.name(), name.coords}}));
}

void check_rulebook_input(Call& call, const SparseView& x, const Rulebook& rulebook) {
  check_same_sites(call, kX, x, "input", rulebook.input_coords(), rulebook.input_shape());
}

void check_rulebook_output(Call& call, const SparseView& y, const Rulebook& rulebook) {
  check_same_sites(call, kY, y, "output", rulebook.output_coords(), rulebook.output_shape());
}

}  // namespace foveal::sparse

// The sites and values that the cases of all sparse operators draw on.

#include "cases/sparse.h"

#include <cmath>

#include "core/elements.h"

namespace foveal::testing {

SparseSites fuzzed_sites(Arguments& make, bool repeats) {
  Dims shape{make.extent(3)};
  const bool vast = make.between(0, 7) == 0;
  for (int64_t axes = make.between(2, 3); axes > 0; --axes) {
    shape.push_back(vast && make.flag() ? make.wild_integer()
                                        : make.extent(make.one_of({4, 9, 70, 255})));
  }
  const double spread = make.one_of({5.0, 70.0, 1e18});
  std::vector<std::array<double, 4>> rows;
  std::set<std::array<double, 4>> seen;
  // Some kernels change their method at a few thousand sites.
  const int64_t count = make.between(0, 63) == 0 ? 16 * make.between(1, 255) : make.extent(60);
  for (int64_t tries = std::min<int64_t>(count, 4096); tries > 0; --tries) {
    std::array<double, 4> row{};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const auto length = static_cast<double>(shape[axis]);
      row[axis] = length - 1 - std::floor(make.uniform(0, std::min(length, spread)));
    }
    if (seen.insert(row).second || repeats) rows.push_back(row);
  }
  if (make.flag()) std::sort(rows.begin(), rows.end());
  const int64_t columns = shape.size();
  const View coords = make.array({std::ssize(rows), columns}, make.index_type(), [&](int64_t i) {
    return i / columns < std::ssize(rows) ? rows[i / columns][i % columns] : 0;
  });
  return {coords, make.shape_near(shape)};
}

SparseView with_values(Arguments& make, const SparseSites& x) {
  const int64_t rows = x.coords.rank() > 0 ? x.coords.shape[0] : 0;
  return {x.coords, make.array({rows, make.channels()}, make.float_type()), x.shape};
}

std::vector<SparseCase> host_sparse_cases() {
  if (!tested_device().is_host()) return {};
  const auto allowing = [](sparse::RulebookOptions options) {
    options.allow_duplicates = true;
    return options;
  };
  const sparse::RulebookOptions up{{3}, {2}, {1}, {1}, false, true, {1}};
  return {
      {"transposed", {2, 3, 4, 5}, 30, up},
      {"transposed, uneven", {2, 5, 9}, 40, {{2, 4}, {3, 1}, {4, 0}, {2, 1}, false, true, {2, -3}}},
      {"transposed, 4096 cubed", {2, 4096, 4096, 4096}, 20, up, 4},
      {"transposed duplicates", {1, 3, 3, 3}, 12, allowing(up), 0, 9},
      {"strided duplicates", {2, 5, 6, 7}, 60, allowing({{3}, {2}, {1}}), 0, 50},
      {"submanifold duplicates", {2, 4, 5, 6}, 90, allowing(submanifold({3})), 0, 70},
      {"two sites, many times", {1, 1, 2}, 2, allowing(submanifold({3})), 0, 70},
      {"duplicates allowed, and none", {1, 6, 7}, 20, allowing(submanifold({3}))}};
}

SparseSites typical_sites(Inputs& make) {
  Values sites;
  for (int cell = 511; cell >= 0; cell -= 3) {
    for (const int index : {0, cell / 64, cell / 8 % 8, cell % 8}) sites.push_back(index);
  }
  return {make.of({171, 4}, sites, {DType::Int32}), {1, 8, 8, 8}};
}

Layer typical_layer(Inputs& make) {
  const SparseSites x = typical_sites(make);
  return {x, sparse::rulebook({}, x, submanifold({3}))};
}

SparseView huge_sites(HugeBatch& b, const ConstView& values) {
  const View coords = b.zeros({8, 3}, DType::Int32);
  auto* row = address_of<int32_t>(coords);
  for (int32_t site = 0; site < 8 * b.count; ++site, row += 3) {
    row[0] = site / 8;
    row[2] = site % 8;
  }
  return {coords, values, {b.count, 1, 8}};
}

}  // namespace foveal::testing

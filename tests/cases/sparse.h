#pragma once

// The sites and windows on which both the catalogue and tests/cpp/sparse run sparse operators.

#include <algorithm>
#include <functional>
#include <random>
#include <set>

#include "foveal/sparse.h"
#include "support/catalogue.h"

namespace foveal::testing {

struct SparseCase {
  std::string name;
  Dims shape;
  int64_t sites;
  sparse::RulebookOptions options;
  int64_t spread = 0;      ///< If set, sites lie this near the grid's last corner.
  int64_t duplicates = 0;  ///< More rows, each of which repeats a site.
};

inline sparse::RulebookOptions submanifold(const Dims& kernel_size, const Dims& dilation = {1}) {
  return {.kernel_size = kernel_size, .dilation = dilation, .submanifold = true};
}

inline const std::vector<SparseCase> kSparseCases{
    {"submanifold", {2, 5, 9, 11}, 150, submanifold({3})},
    {"full grid", {2, 3, 4, 5}, 120, submanifold({3})},
    {"dilated submanifold", {2, 6, 7, 9}, 100, submanifold({1, 5, 3}, {1, 2, 3})},
    {"window wider than the grid", {3, 2, 2, 3}, 25, submanifold({5}, {1, 2, 1})},
    {"stride 2", {2, 7, 9, 12}, 130, {{3}, {2}, {1}}},
    {"stride 1", {1, 4, 6, 7}, 20, {{3}}},
    {"even kernel", {3, 4, 6, 7}, 90, {{2}, {2}}},
    {"stride beyond the kernel", {1, 9, 9, 9}, 200, {{2}, {3, 4, 100}}},
    {"uneven", {2, 8, 9, 13}, 110, {{3, 1, 4}, {3, 1, 2}, {2, 0, 3}, {2, 1, 2}}},
    {"pointwise", {1, 3, 4, 5}, 31, {{1}}},
    {"2D", {2, 13, 17}, 140, {{3, 2}, {2, 1}, {1, 0}}},
    {"2D submanifold", {2, 13, 17}, 140, submanifold({3})},
    {"4096 cubed", {2, 4096, 4096, 4096}, 80, {{3}, {2}, {1}}, 6},
    {"4096 cubed, submanifold", {2, 4096, 4096, 4096}, 80, submanifold({3}), 6},
    {"one site", {1, 1, 1, 1}, 1, {{3}, {1}, {1}}},
    {"no sites", {1, 4, 4, 4}, 0, {{2}, {2}}},
    {"no batch", {0, 4, 4, 4}, 0, submanifold({3})},
};

/// Enough rows for several tiles and tasks.
inline const std::vector<SparseCase> kLargeSparseCases{
    {"large submanifold", {2, 6, 50, 61}, 4500, submanifold({3})},
    {"large stride 2", {2, 9, 50, 61}, 4500, {{3}, {2}, {1}}},
};

/// With the options that have no GPU kernel. There are none when a GPU is under test.
std::vector<SparseCase> host_sparse_cases();

enum class Order { Sorted, Shuffled };

/// Random sites.
inline SparseSites sites_of(Inputs& make, const SparseCase& test, const Override& how,
                            Order order = Order::Shuffled) {
  std::mt19937 random(7);
  std::set<Values> distinct;
  while (std::ssize(distinct) < test.sites) {
    Values site;
    for (const int64_t extent : test.shape) {
      const int64_t spread = test.spread > 0 ? std::min(test.spread, extent) : extent;
      site.push_back(static_cast<double>(extent - 1 - random() % spread));
    }
    distinct.insert(site);
  }
  std::vector<Values> sites(distinct.begin(), distinct.end());
  for (int64_t i = 0; i < test.duplicates; ++i) sites.push_back(sites[random() % sites.size()]);
  if (order == Order::Sorted) std::sort(sites.begin(), sites.end());
  if (order == Order::Shuffled) std::shuffle(sites.begin(), sites.end(), random);
  Values flat;
  for (const auto& site : sites) flat.insert(flat.end(), site.begin(), site.end());
  return {make.of({std::ssize(sites), test.shape.size()}, flat, how), test.shape};
}

/// Sites with their rulebook.
struct Layer {
  SparseView input(const ConstView& values) const { return {sites.coords, values, sites.shape}; }
  SparseView output(const ConstView& values) const {
    return {rulebook.output_coords(), values, rulebook.output_shape()};
  }

  SparseSites sites;
  sparse::Rulebook rulebook;

  int64_t inputs = rulebook.input_coords().shape()[0];
  int64_t outputs = rulebook.output_coords().shape()[0];
};

inline Layer layer_of(Inputs& make, const SparseCase& test) {
  const SparseSites x = sites_of(make, test, {DType::Int32, Placement::Dense});
  return {x, sparse::rulebook({}, x, test.options)};
}

/// Sites along x in a grid of one line.
inline Values line_sites(const Values& xs) {
  Values flat;
  for (const double x : xs) flat.insert(flat.end(), {0, 0, 0, x});
  return flat;
}

inline Array line_coords(const Values& xs) {
  return Array::of({std::ssize(xs), 4}, line_sites(xs), DType::Int64);
}

/// A sparse tensor that owns its arrays.
struct OwnedSparse : SparseView {
  OwnedSparse(const Array& sites, const Array& rows, const Dims& grid)
      : SparseView{sites, rows, grid}, arrays{sites, rows} {}
  std::array<Array, 2> arrays;
};

inline Dims weight_shape(const sparse::Rulebook& rulebook, int64_t in_channels,
                         int64_t out_channels) {
  Dims shape = rulebook.kernel_size();
  shape.push_back(in_channels);
  shape.push_back(out_channels);
  return shape;
}

/// The shape of the dense form of a grid with so many channels.
inline Dims dense_shape(const Dims& grid, int64_t channels) {
  Dims dense;
  for (const int64_t extent : grid) {
    dense.push_back(extent);
    if (dense.size() == 1) dense.push_back(channels);
  }
  return dense;
}

/// Visits each case in each float type, and rotates the placement. `turn` counts the visits.
template <class Cases, class Visitor>
void in_each_type(const Cases& cases, const Visitor& visit) {
  size_t turn = 0;
  for (const auto& test : cases) {
    for (const DType dtype : kFloats) {
      ++turn;
      visit(test, Variant{dtype, kPlacements[turn % 7]}, turn);
    }
  }
}

/// Visits the cases whose grid is small enough to be dense, with a number of channels.
inline void for_each_dense_case(
    const std::function<void(const SparseCase&, Variant, int64_t)>& visit) {
  std::vector<SparseCase> cases = kSparseCases;
  std::erase_if(cases, [](const SparseCase& test) { return test.spread > 0; });
  in_each_type(cases, [&](const SparseCase& test, Variant variant, size_t turn) {
    visit(test, variant, static_cast<int64_t>(1 + turn % 5));
  });
  for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
    visit({"many spans", {2, 90, 101}, 3000, {}}, {.placement = placement}, 3);
  }
}

/// All that a rulebook holds, in both directions.
inline std::vector<Tensor> contents_of(const Context& context, const sparse::Rulebook& rulebook) {
  std::vector<Tensor> all;
  for (const sparse::Rulebook& direction : {rulebook, rulebook.inverse()}) {
    const auto [pairs, counts] = sparse::export_pairs(context, direction);
    all.insert(all.end(), {pairs, counts, direction.output_coords()});
  }
  return all;
}

inline constexpr std::array<double, 6> kPointRange{-4, -3, -2, 4, 3.3, 2};

// What the entries of sparse.cc and sparse_layers.cc share. The former defines them.

/// Sites in the far corner of a grid that may be vast. They are distinct unless `repeats`.
SparseSites fuzzed_sites(Arguments& make, bool repeats);
SparseView with_values(Arguments& make, const SparseSites& x);
sparse::Rulebook fuzzed_rulebook(Arguments& make);

/// 171 sites in descending order, so that every operator has to sort them.
SparseSites typical_sites(Inputs& make);
Layer typical_layer(Inputs& make);
inline const SparseCase kSmallSparseCase{"", {1, 6, 6, 6}, 80, {{3}, {2}}};

/// Eight sites in a line for each item, with 1,024 channels.
inline const Dims kHugeRows{8, 1024};
SparseView huge_sites(HugeBatch& b, const ConstView& values);

}  // namespace foveal::testing

// The sparse operators that make or convert sites. Those that take a rulebook: sparse_layers.cc.

#include "cases/sparse.h"

#include <cmath>
#include <numeric>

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

namespace {

using sparse::Rulebook;

sparse::RulebookOptions fuzzed_window(Arguments& make, int axes) {
  const auto sizes = [&](std::initializer_list<int64_t> usual) {
    Dims result;
    for (int count = make.flag() ? 1 : axes; count > 0; --count)
      result.push_back(make.integer(usual));
    return make.shape_near(result);
  };
  const bool is_host = tested_device().is_host();
  sparse::RulebookOptions options;
  if (make.flag()) {
    options = {sizes({3, 3, 1, 5}), sizes({1}), sizes({0, 1}), sizes({1, 1, 2}), true};
  } else {
    options = {sizes({3, 3, 2, 1}), sizes({2, 1, 3}), sizes({1, 1, 0, 2}), sizes({1, 1, 2})};
    options.transposed = is_host && make.between(0, 3) == 0;
    if (options.transposed) options.output_padding = sizes({0, 1, -1});
  }
  options.allow_duplicates = is_host && make.between(0, 3) == 0;
  return options;
}

TestCall build(const SparseSites& x, const sparse::RulebookOptions& options) {
  return call_of<0>(
      [=](const Context& c) { return contents_of(c, sparse::rulebook(c, x, options)); });
}

const Register kRulebook({"sparse.rulebook"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const SparseSites x = fuzzed_sites(make, make.between(0, 7) == 0);
    const sparse::RulebookOptions options = fuzzed_window(make, x.shape.size() - 1);
    for (const int64_t size : options.kernel_size) make.reference_steps *= size > 5 ? 1e6 : 1;
    return build(x, options);
  };
  for (const bool is_submanifold : {false, true}) {
    entry.typical([=](Inputs& make) {
      return build(typical_sites(make), {.kernel_size = {3}, .submanifold = is_submanifold});
    });
  }
  for (const auto& options : {kSmallSparseCase.options, submanifold({3})}) {
    entry.small([=](Inputs& make) {
      return build(sites_of(make, kSmallSparseCase, {DType::Int32}, Order::Sorted), options);
    });
  }
  size_t turn = 0;
  for (const auto& cases : {kSparseCases, kLargeSparseCases, host_sparse_cases()}) {
    for (const SparseCase& test : cases) {
      for (const Order order : {Order::Sorted, Order::Shuffled}) {
        const DType dtype = ++turn % 3 == 0 ? DType::Int64 : DType::Int32;
        entry.add(test.name, {{dtype, kPlacements[turn % 7]}}, [=](Inputs& make) {
          return build(sites_of(make, test, {}, order), test.options);
        });
      }
    }
  }
  for (const auto& options : {submanifold({3}), {{3}, {2}, {1}}}) {
    entry.add("bad sites, unchecked", {{DType::Int64}}, [=](Inputs& make) {
      const Values sites = line_sites({2, 0x1p62, 1, 2, -1, 3});
      return build({make.of({6, 4}, sites), {1, 1, 1, 4}}, options).unchecked("x.coords");
    });
  }
  for (const SparseCase& test : host_sparse_cases()) {
    if (test.duplicates == 0) continue;
    entry.scratch(
        [=](Inputs& make) { return build(sites_of(make, test, {DType::Int32}), test.options); });
  }
  constexpr int64_t kMax = (1 << 30) - 1;
  if (tested_device().is_host()) {
    entry.add("the largest transposed geometry", {{DType::Int32}}, [=](Inputs& make) {
      const ConstView coords = make.of({3, 3}, {0, 0, 0, 0, 1, kMax - 3, 0, 1, 1});
      return build({coords, {1, 2, kMax - 2}},
                   {{2}, {kMax, 1}, {kMax - 9, 0}, {kMax - 5, 1}, false, true, {0}});
    });
  }
  for (const auto& options : {submanifold({3}, {kMax - 3}),
                              {{3}, {kMax, 1}, {1}},
                              {{1, 2}, {1, 7}, {0}, {kMax, kMax - 3}}}) {
    entry.add("the largest geometry", {{DType::Int32}}, [=](Inputs& make) {
      const ConstView coords = make.of({3, 3}, {0, 0, 0, 0, 1, kMax - 3, 0, 0, kMax - 3});
      return build({coords, {1, 1 << 28, kMax - 2}}, options);
    });
  }
});

/// The arguments of rulebook_from_pairs.
struct PairList {
  SparseSites x;
  SparseSites y;
  ConstView pairs;
  ConstView counts;
  Dims kernel_size;

  Rulebook rulebook(const Context& c) const {
    return sparse::rulebook_from_pairs(c, x, y, pairs, counts, kernel_size);
  }
};

PairList fuzzed_pairs(Arguments& make, const Rulebook& book) {
  const sparse::RulebookPairs listed = sparse::export_pairs({}, book);
  return {{make.copy(book.input_coords()), book.input_shape()},
          {make.copy(book.output_coords()), make.shape_near(book.output_shape())},
          make.copy(listed.pairs.rows(make.between(0, 1), 3)),
          make.copy(listed.counts),
          make.shape_near(book.kernel_size())};
}

Rulebook fuzzed_built_rulebook(Arguments& make) {
  const SparseSites x = fuzzed_sites(make, make.between(0, 15) == 0);
  const Context context{.check_values = make.between(0, 3) != 0};
  return sparse::rulebook(context, x, fuzzed_window(make, x.shape.size() - 1));
}

const Register kFromPairs({"sparse.rulebook_from_pairs"}, [](Entry& entry) {
  const auto rebuild = [](const PairList& list) {
    return call_of<0>([=](const Context& c) { return contents_of(c, list.rulebook(c)); });
  };
  entry.fuzz = [=](Arguments& make) {
    return rebuild(fuzzed_pairs(make, fuzzed_built_rulebook(make)));
  };
  const auto typical = [=](Inputs& make) {
    const Layer layer = typical_layer(make);
    const auto [pairs, counts] = sparse::export_pairs({}, layer.rulebook);
    const SparseSites& x = layer.sites;
    return rebuild({x,
                    x,
                    make.of(pairs.shape(), values_of(pairs), {DType::Int32}),
                    make.of(counts.shape(), values_of(counts), kHostInt32),
                    {3}});
  };
  entry.typical(typical);
  entry.small(typical);
});

// The cases of sparse.rulebook compare what it exports too.
const Register kExportPairs({"sparse.export_pairs"}, [](Entry& entry) {
  const auto list = [](const Rulebook& book) {
    return call_of<0>([=](const Context& c) { return sparse::export_pairs(c, book); });
  };
  entry.fuzz = [=](Arguments& make) { return list(fuzzed_rulebook(make)); };
  entry.typical([=](Inputs& make) { return list(typical_layer(make).rulebook); });
});

enum class Conversion { ToDense, ToDenseBackward, FromDense, FromDenseBackward };

/// Each conversion takes either the values of `x`, or `dense`.
TestCall convert(Conversion which, const SparseView& x, const ConstView& dense,
                 sparse::ToDenseOptions options = {}) {
  if (which == Conversion::FromDense) {
    return call_of<0>([=](const Context& c) { return sparse::from_dense(c, dense); });
  }
  if (which == Conversion::ToDenseBackward) {
    return call_of(
        [=](auto& c, auto... out) { return sparse::to_dense_backward(c, dense, x, out...); });
  }
  return call_of([=](auto& c, auto... out) {
    return which == Conversion::ToDense
               ? sparse::to_dense(c, x, options, out...)
               : sparse::from_dense_backward(c, x.values, x, options, out...);
  });
}

template <Conversion kWhich>
void fill_conversion(Entry& entry) {
  constexpr bool kTakesDense =
      kWhich == Conversion::FromDense || kWhich == Conversion::ToDenseBackward;
  entry.fuzz = [](Arguments& make) {
    const SparseView x = with_values(make, fuzzed_sites(make, make.between(0, 7) == 0));
    if (!kTakesDense) return convert(kWhich, x, {}, {make.layout()});
    const Dims shape = dense_shape(x.shape, make.channels());
    return convert(kWhich, x, make.array(shape, make.float_type(), [&](int64_t /*i*/) {
      return make.uniform(0, 1) < 0.05;
    }));
  };
  entry.typical([](Inputs& make) {
    const SparseSites x = typical_sites(make);
    return convert(kWhich, {x.coords, make.random({171, 10}), x.shape},
                   make.random({1, 10, 8, 8, 8}));
  });
  const auto on = [](const SparseCase& test, int64_t channels) {
    return [=](Inputs& make) {
      const SparseSites sites = sites_of(make, test, {DType::Int64});
      const SparseView x{sites.coords, make.random({test.sites, channels}, 1, 2), test.shape};
      if (!kTakesDense) return convert(kWhich, x, {});
      const Tensor dense = sparse::to_dense({}, x);
      return convert(kWhich, x, make.of(dense.shape(), values_of(dense)));
    };
  };
  entry.small(on({"", {1, 2, 2, 2}, 7, {}}, 5));
  // tests/cpp/sparse checks the other three on the same shapes, against known values.
  if (kWhich == Conversion::ToDense) {
    for_each_dense_case([&](const SparseCase& test, Variant variant, int64_t channels) {
      entry.add(test.name, {variant}, on(test, channels));
    });
  }
  entry.huge([](HugeBatch& b) {
    if (kWhich == Conversion::FromDense) {
      return b.keep(sparse::from_dense(b.cpu, b.input({1, 64, 32, 32})).values);
    }
    const auto as_cells = [&](const View& rows) {
      return reshaped(rows, {b.count, kHugeRows[1], 1, 8}, Layout::ChannelsLast);
    };
    const View input = b.input(kHugeRows);
    const View out = kTakesDense ? b.output(kHugeRows) : as_cells(b.output(kHugeRows));
    convert(kWhich, huge_sites(b, input), as_cells(input)).writing(b.cpu, {&out, 1});
  });
}

const Register kToDense({"sparse.to_dense"}, fill_conversion<Conversion::ToDense>);
const Register kToDenseBackward({"sparse.to_dense_backward"},
                                fill_conversion<Conversion::ToDenseBackward>);
const Register kFromDense({"sparse.from_dense"}, fill_conversion<Conversion::FromDense>);
const Register kFromDenseBackward({"sparse.from_dense_backward"},
                                  fill_conversion<Conversion::FromDenseBackward>);

TestCall merge(const SparseView& x, sparse::Reduce reduce) {
  return call_of<0>([=](const Context& c) { return sparse::coalesce(c, x, {reduce}); });
}

/// Rows on a few sites in the grid's last corner. `turn` picks the index type and the channels.
SparseView repeated_sites(Inputs& make, const Dims& shape, int64_t rows, int64_t turn) {
  Values cells = random_values(rows * shape.size(), 5, 0, 3);
  for (size_t i = 0; i < cells.size(); ++i) {
    const auto last = static_cast<double>(shape[static_cast<int>(i % shape.size())] - 1);
    cells[i] = std::max(last - std::floor(cells[i]), 0.0);
  }
  return {make.of({rows, shape.size()}, cells, {turn % 3 == 0 ? DType::Int32 : DType::Int64}),
          make.random({rows, turn % 11}), shape};
}

const Register kCoalesce({"sparse.coalesce"}, [](Entry& entry) {
  using sparse::Reduce;
  entry.fuzz = [](Arguments& make) {
    const SparseView x = with_values(make, fuzzed_sites(make, true));
    return merge(x, make.enumerator(Reduce::Max));
  };
  entry.typical([](Inputs& make) {
    const SparseSites x = typical_sites(make);
    return merge({x.coords, make.random({171, 10}), x.shape}, Reduce::Sum);
  });
  entry.small([](Inputs& make) {
    return merge(repeated_sites(make, {2, 5, 5}, 60, 3), Reduce::Max);
  });
  int64_t turn = 0;
  for (const Dims& shape : {Dims{2, 3, 4, 5}, Dims{3, 6, 7}, Dims{2, 4096, 4096, 4096}}) {
    for (const int64_t rows : {0, 1, 333}) {
      for (const DType dtype : kFloats) {
        const Variant variant{dtype, kPlacements[++turn % 7]};
        for (const Reduce reduce : {Reduce::Sum, Reduce::Mean, Reduce::Max}) {
          entry.add(text(rows, " rows in ", shape), {variant}, [=](Inputs& make) {
            return merge(repeated_sites(make, shape, rows, turn), reduce);
          });
        }
      }
    }
  }
  entry.huge([](HugeBatch& b) {
    const SparseView x{b.zeros({8, 3}, DType::Int32), b.input(kHugeRows), {1, 1, 1}};
    b.keep(sparse::coalesce(b.cpu, x).values);
  });
});

TestCall voxelize(const MaybeRagged& points, const sparse::VoxelizeOptions& options) {
  return {[=](const Context& c) {
    const sparse::Voxels voxels = points.ragged() ? sparse::voxelize(c, *points.ragged(), options)
                                                  : sparse::voxelize(c, points.values(), options);
    Results results{voxels.tensor.values, voxels.tensor.coords, voxels.counts, voxels.point_voxel};
    if (voxels.points) results.push_back(*voxels.points);
    return results;
  }};
}

struct Sweeps {
  Values lengths;
  int64_t columns;
  sparse::VoxelizeOptions options;

  TestCall operator()(Inputs& make) const {
    const auto count = static_cast<int64_t>(std::reduce(lengths.begin(), lengths.end()));
    Values values = random_values(count * columns, 1, -4.5, 4.5);
    for (double& value : values) value = value > 4.47 ? kNan : value < -4.47 ? -kInf : value;
    const ConstView counts = make.of({std::ssize(lengths)}, lengths, kHostInt32);
    return voxelize(RaggedView::from_lengths(make.of({count, columns}, values), counts), options);
  }
};

const std::vector<Sweeps> kSweeps{
    {{777}, 4, {{0.7, 0.9, 1}, kPointRange}},
    {{300, 0, 1, 401}, 5, {{2, 2, 2}, kPointRange, 3, 11}},
    {{200, 259}, 3, {{0.5, 0.5}, kPointRange, 2}},
    {{150, 150}, 9, {{1e-4, 1e-4, 1e-4}, kPointRange, std::nullopt, 40}},
    {{100}, 4, {{8, 6.3, 4}, kPointRange}},
    {{50}, 4, {{1, 1, 1}, kPointRange, 1, 0}},
    {{50}, 4, {{1, 1, 1}, {10, 10, 10, 11, 11, 11}, 4}},
    {{0}, 4, {{1, 1, 1}, kPointRange}},
    {{}, 4, {{1, 1, 1}, kPointRange, 2}},
};

const Register kVoxelize({"sparse.voxelize"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const double reach = make.one_of({5.0, 0.5});
    const int64_t count = make.between(0, 15) == 0 ? 16 * make.between(1, 255) : make.extent(255);
    const View points =
        make.array({count, make.integer({4, 3, 5, 19})}, make.float_type(), -reach, reach);
    sparse::VoxelizeOptions options{.max_points = make.maybe(make.integer(1, 5)),
                                    .max_voxels = make.maybe(make.integer(1, 99))};
    options.voxel_size.resize(make.rarely() ? make.between(0, 4) : make.between(2, 3));
    for (double& size : options.voxel_size) size = make.real({0.3, 2, 1e-3, 1e-5});
    for (size_t i = 0; i < 6; ++i) options.point_range[i] = make.real({i < 3 ? -4.0 : 4.0});
    const MaybeRagged given =
        make.flag() ? MaybeRagged(points) : make.ragged(points, make.extent(4));
    return voxelize(given, options);
  };
  entry.typical([](Inputs& make) {
    return voxelize(make.random({400, 4}, 0, 8), {{1, 1, 1}, {0, 0, 0, 8, 8, 8}, 2, 200});
  });
  entry.small([](Inputs& make) {
    return voxelize(make.random({150, 4}, -0.5, 6), {{1, 1, 1}, {0, 0, 0, 6, 6, 6}, 2, 80});
  });
  in_each_type(kSweeps, [&](const Sweeps& sweeps, Variant variant, size_t turn) {
    entry.add(text("turn ", turn), {variant}, sweeps);
  });
  // Keys of 18, 25 and 32 bits.
  for (const double size : {0.1, 0.02, 0.0037}) {
    entry.add(text("voxels of ", size), Sweeps{{20000}, 4, {{size, size, size}, kPointRange}});
  }
  entry.huge([](HugeBatch& b) {
    const View points = b.input(kHugeRows, 1, 5);
    b.keep(sparse::voxelize(b.cpu, points, {{1, 1, 1}, {1, 1, 1, 5, 5, 5}}).tensor.values);
  });
});

}  // namespace

sparse::Rulebook fuzzed_rulebook(Arguments& make) {
  Rulebook book = fuzzed_built_rulebook(make);
  if (make.between(0, 3) == 0) book = fuzzed_pairs(make, book).rulebook({});
  return make.between(0, 3) == 0 ? book.inverse() : book;
}

}  // namespace foveal::testing

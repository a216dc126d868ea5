// The operators that make or list a rulebook. Those that take one: sparse_layers.cc.

#include "cases/sparse.h"

namespace foveal::testing {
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

}  // namespace

sparse::Rulebook fuzzed_rulebook(Arguments& make) {
  Rulebook book = fuzzed_built_rulebook(make);
  if (make.between(0, 3) == 0) book = fuzzed_pairs(make, book).rulebook({});
  return make.between(0, 3) == 0 ? book.inverse() : book;
}

}  // namespace foveal::testing

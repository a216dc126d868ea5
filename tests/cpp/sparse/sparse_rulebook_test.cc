#include "sparse/cases.h"

namespace foveal::testing {
namespace {

using sparse::Rulebook;

/// All that a rulebook holds, in both directions, as one array.
Tensor contents_of(const Context& context, const Rulebook& rulebook) {
  std::vector<double> all;
  for (const Rulebook& direction : {rulebook, rulebook.inverse()}) {
    const sparse::RulebookPairs exported = sparse::export_pairs(context, direction);
    for (const Tensor& part : {exported.pairs, exported.counts, direction.output_coords()}) {
      const std::vector<double> values = values_of(part);
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  return to(context, view(all.data(), {std::ssize(all)}), Device{});
}

void expect_parity_of(const SparseSites& x, const sparse::RulebookOptions& options,
                      bool check_values = true) {
  expect_parity(
      [&](Context context) {
        context.check_values = check_values;
        return contents_of(context, sparse::rulebook(context, x, options));
      },
      0);
}

TEST(Rulebook, MatchesTheReference) {
  size_t turn = 0;
  for (const auto& cases : {kSparseCases, kLargeSparseCases}) {
    for (const SparseCase& test : cases) {
      for (const Order order : {Order::Sorted, Order::Shuffled}) {
        SCOPED_TRACE(test.name);
        const DType dtype = ++turn % 3 == 0 ? DType::Int64 : DType::Int32;
        const Array coords = random_coords(test, order, dtype, kPlacements[turn % 7]);
        expect_parity_of({coords, test.shape}, test.options);
      }
    }
  }
}

TEST(Rulebook, ExportsPaddlesLayout) {
  const Array coords = line_coords({0, 1, 2, 4});
  on_every_backend([&](const Context& context) {
    const Rulebook rulebook =
        sparse::rulebook(context, {coords, {1, 1, 1, 5}}, {{1, 1, 3}, {2}, {0, 0, 1}});
    const auto [pairs, counts] = sparse::export_pairs(context, rulebook);
    EXPECT_TRUE(is_close(pairs, {0, 1, 1, 1, 2, /**/ 1, 0, 2, 3, 1, /**/ 1, 0, 1, 2, 0}, 0));
    EXPECT_TRUE(is_close(counts, {1, 3, 1}, 0));
    EXPECT_TRUE(is_close(rulebook.output_coords(), values_of(line_coords({0, 1, 2})), 0));
    EXPECT_TRUE(rulebook.output_shape() == Dims({1, 1, 1, 3}));
  });
}

TEST(Rulebook, IsNotChangedThroughAResult) {
  const Array coords = line_coords({0, 1});
  const Array values = Array::of({2, 1}, {1, 2});
  const SparseView x{coords, values, {1, 1, 1, 8}};
  const Rulebook rulebook = sparse::rulebook({}, x, {.kernel_size = {3}, .submanifold = true});
  SparseTensor y = sparse::max_pool({}, x, rulebook);
  y.coords.elements<int64_t>()[3] = 7;
  EXPECT_TRUE(is_refused([&] { sparse::max_pool({}, y, rulebook); }, {"rulebook's input sites"}));
  EXPECT_TRUE(is_close(rulebook.output_coords(), values_of(coords), 0));
  EXPECT_EQ(sparse::max_pool({}, x, rulebook.sharing_coords()).coords.view().buffer,
            rulebook.output_coords().view().buffer);
}

TEST(Rulebook, IsRebuiltFromItsPairs) {
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer(test);
    const sparse::RulebookPairs exported = sparse::export_pairs({}, layer.rulebook);
    for (const int64_t first_line : {0, 1}) {
      const Rulebook copy = sparse::rulebook_from_pairs(
          {}, layer.input({}), layer.output({}), exported.pairs.view().sliced(0, first_line, 3),
          exported.counts, test.options.kernel_size);
      EXPECT_TRUE(is_close(contents_of({}, copy), values_of(contents_of({}, layer.rulebook)), 0));
    }
  }
}

TEST(Rulebook, NamesTheRowsOfBadSites) {
  on_every_backend([&](const Context& context) {
    for (const bool submanifold : {false, true}) {
      const auto refuses = [&](const std::vector<double>& xs, const std::string& words) {
        return is_refused(
            [&] {
              sparse::rulebook(context, {line_coords(xs), {1, 1, 1, 4}},
                               {.kernel_size = {1}, .submanifold = submanifold});
            },
            {"sparse.rulebook: x.coords", words});
      };
      EXPECT_TRUE(refuses({3, 0, 3, 0}, "[0, 0, 0, 3] in rows 0 and 2"));
      EXPECT_TRUE(refuses({1, 1, -1}, "[0, 0, 0, -1] in row 2"));
      EXPECT_TRUE(refuses({4}, "[0, 0, 0, 4] in row 0"));
      EXPECT_TRUE(refuses({0, 0x1p32}, "in row 1"));
    }
  });
}

TEST(Rulebook, LeavesOutBadSitesWhenChecksAreOff) {
  const Array coords = line_coords({2, 0x1p62, 1, 2, -1, 3});
  const SparseSites x{coords, {1, 1, 1, 4}};
  expect_parity_of(x, {.kernel_size = {3}, .submanifold = true}, false);
  expect_parity_of(x, {{3}, {2}, {1}}, false);
  const Rulebook pointwise = sparse::rulebook({.check_values = false}, x, {{1}});
  EXPECT_TRUE(is_close(sparse::export_pairs({}, pointwise).pairs, {0, 0, 0, 0, 2, 5, 1, 0, 2}, 0));
}

TEST(Rulebook, TakesTheLargestGeometry) {
  constexpr int64_t kMost = (1 << 30) - 1;
  const Array coords = Array::of({3, 3}, {0, 0, 0, 0, 1, kMost - 3, 0, 0, kMost - 3}, DType::Int32);
  const SparseSites x{coords, {1, 1 << 28, kMost - 2}};
  expect_parity_of(x, {.kernel_size = {3}, .dilation = {kMost - 3}, .submanifold = true});
  expect_parity_of(x, {{3}, {kMost, 1}, {1}});
  expect_parity_of(x, {{1, 2}, {1, 7}, {0}, {kMost, kMost - 3}});
}

TEST(Rulebook, RefusesBadGeometry) {
  const Array coords = line_coords({0});
  const auto refuses = [&](const Dims& shape, const sparse::RulebookOptions& options,
                           const std::string& words) {
    return is_refused([&] { sparse::rulebook({}, {coords, shape}, options); }, {words});
  };
  const Dims cube{1, 4, 4, 4};
  EXPECT_TRUE(refuses(cube, {}, "kernel_size must be 1 or 3 integers"));
  EXPECT_TRUE(refuses(cube, {{0}}, "kernel_size must be at least 1"));
  EXPECT_TRUE(refuses(cube, {{1 << 29}}, "at most 65536 taps"));
  EXPECT_TRUE(refuses(cube, {{5}}, "must fit"));
  EXPECT_TRUE(refuses(cube, {{3}, {0}}, "stride"));
  EXPECT_TRUE(refuses(cube, {{3}, {1}, {-1}}, "padding"));
  EXPECT_TRUE(refuses(cube, {{3}, {1}, {1 << 28}}, "with its padding"));
  EXPECT_TRUE(refuses(cube, {.kernel_size = {2}, .submanifold = true}, "odd"));
  EXPECT_TRUE(refuses(cube, {.kernel_size = {3}, .stride = {2}, .submanifold = true}, "stride"));
  EXPECT_TRUE(refuses({1, 4, 4}, {{1}}, "[nnz, 3]"));
  EXPECT_TRUE(refuses({1, 4, -4, 4}, {{1}}, "x.shape"));
  EXPECT_TRUE(refuses({1, 1 << 20, 1 << 20, 1 << 20}, {{1}}, "2^59 cells"));
}

TEST(Rulebook, RefusesBadPairsEvenWhenChecksAreOff) {
  const Array coords = line_coords({0, 1});
  const SparseSites x{coords, {1, 1, 1, 2}};
  const auto refuses = [&](const std::vector<double>& pairs, const std::vector<double>& counts,
                           const std::string& words) {
    return is_refused(
        [&] {
          sparse::rulebook_from_pairs(
              {.check_values = false}, x, x, Array::of({3, 2}, pairs, DType::Int64),
              Array::of({std::ssize(counts)}, counts, DType::Int32), {1, 1, 2});
        },
        {"sparse.rulebook_from_pairs", words});
  };
  EXPECT_TRUE(refuses({0, 0, 0, 1, 0, 1}, {1, 1}, "got tap 0 among the pairs of tap 1"));
  EXPECT_TRUE(refuses({0, 0, 0, 2, 0, 1}, {2, 0}, "2 input rows, got row 2"));
  EXPECT_TRUE(refuses({0, 0, 0, 1, -1, 1}, {2, 0}, "2 output rows, got row -1"));
  EXPECT_TRUE(refuses({0, 0, 1, 1, 0, 1}, {2, 0}, "input row 1 twice in tap 0"));
  EXPECT_TRUE(refuses({1, 1, 0, 1, 0, 0}, {0, 2}, "output row 0 twice in tap 1"));
  EXPECT_TRUE(refuses({0, 0, 0, 1, 0, 1}, {3, -1}, "counts must not be negative"));
  EXPECT_TRUE(refuses({0, 0, 0, 1, 0, 1}, {2, 1}, "counts must add up to the 2 pairs"));
  EXPECT_TRUE(refuses({0, 0, 0, 1, 0, 1}, {2}, "counts must have shape"));
}

TEST(Rulebook, ScratchFollowsSitesAndPairsAndNotTheGrid) {
  for (SparseCase test : kLargeSparseCases) {
    for (const Dims& shape : {test.shape, Dims{2, 4096, 4096, 4096}}) {
      test.shape = shape;
      test.spread = 30;
      const Layer layer(test);
      const auto build = [&](const Context& context) {
        sparse::rulebook(context, layer.input({}), test.options);
      };
      EXPECT_LE(peak_scratch(build), 64 * test.sites + 48 * layer.rulebook.num_pairs() + 300'000);
      expect_clean_failures({}, build);
    }
  }
}

}  // namespace
}  // namespace foveal::testing

// The sparse operators that make or convert sites.

#include "cases/sparse.h"
#include "core/text.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

BACKEND_TEST(Rulebook, ExportsPaddlesLayout) {
  const Array coords = line_coords({0, 1, 2, 4});
  const auto rulebook =
      sparse::rulebook(context, {coords, {1, 1, 1, 5}}, {{1, 1, 3}, {2}, {0, 0, 1}});
  const auto [pairs, counts] = sparse::export_pairs(context, rulebook);
  EXPECT_VALUES(pairs, {0, 1, 1, 1, 2, /**/ 1, 0, 2, 3, 1, /**/ 1, 0, 1, 2, 0});
  EXPECT_VALUES(counts, {1, 3, 1});
  EXPECT_VALUES(rulebook.output_coords(), values_of(line_coords({0, 1, 2})));
  EXPECT_TRUE(rulebook.output_shape() == Dims({1, 1, 1, 3}));
}

TEST_F(HostOnly, TransposedRulebookCreatesSites) {
  const Array coords = line_coords({2, 0});
  const auto rulebook = sparse::rulebook({}, {coords, {1, 1, 1, 3}},
                                         {{1, 1, 3}, {2}, {0, 0, 1}, {1}, false, true, {0, 0, 1}});
  EXPECT_VALUES(sparse::export_pairs({}, rulebook).pairs,
                {0, 1, 1, 2, 2, /**/ 0, 0, 1, 0, 1, /**/ 2, 3, 0, 4, 1});
  EXPECT_VALUES(rulebook.output_coords(), values_of(line_coords({0, 1, 3, 4, 5})));
  EXPECT_TRUE(rulebook.output_shape() == Dims({1, 1, 1, 6}));
}

TEST_F(HostOnly, RulebookIsNotChangedThroughAResult) {
  const OwnedSparse x(line_coords({0, 1}), Array::of({2, 1}, {1, 2}), {1, 1, 1, 8});
  const sparse::Rulebook rulebook = sparse::rulebook({}, x, submanifold({3}));
  SparseTensor y = sparse::max_pool({}, x, rulebook);
  y.coords.elements<int64_t>()[3] = 7;
  EXPECT_REFUSED(sparse::max_pool({}, y, rulebook), {"rulebook's input sites"});
  EXPECT_VALUES(rulebook.output_coords(), values_of(x.coords));
}

TEST(Rulebook, IsRebuiltFromItsPairs) {
  Inputs make;
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer = layer_of(make, test);
    const sparse::RulebookPairs exported = sparse::export_pairs({}, layer.rulebook);
    for (const int64_t first_line : {0, 1}) {
      const sparse::Rulebook copy = sparse::rulebook_from_pairs(
          {}, layer.input({}), layer.output({}), exported.pairs.view().sliced(0, first_line, 3),
          exported.counts, test.options.kernel_size);
      EXPECT_TRUE(bytes_in_each(contents_of({}, copy)) ==
                  bytes_in_each(contents_of({}, layer.rulebook)));
    }
  }
}

BACKEND_TEST(Rulebook, NamesTheRowsOfBadSites) {
  const std::vector<std::pair<Values, std::string>> faults{
      {{3, 0, 3, 0}, "[0, 0, 0, 3] in rows 0 and 2"},
      {{1, 1, -1}, "[0, 0, 0, -1] in row 2"},
      {{4}, "[0, 0, 0, 4] in row 0"},
      {{0, 0x1p32}, "in row 1"}};
  for (const bool is_submanifold : {false, true}) {
    const sparse::RulebookOptions options{.kernel_size = {1}, .submanifold = is_submanifold};
    for (const auto& fault : faults) {
      EXPECT_REFUSED(sparse::rulebook(context, {line_coords(fault.first), {1, 1, 1, 4}}, options),
                     {"sparse.rulebook: x.coords", fault.second});
    }
  }
}

TEST(Rulebook, LeavesOutBadSitesWhenChecksAreOff) {
  const Array coords = line_coords({2, 0x1p62, 1, 2, -1, 3});
  const SparseSites x{coords, {1, 1, 1, 4}};
  const sparse::Rulebook pointwise = sparse::rulebook({.check_values = false}, x, {{1}});
  EXPECT_VALUES(sparse::export_pairs({}, pointwise).pairs, {0, 0, 0, 0, 2, 5, 1, 0, 2});
}

TEST(Rulebook, RefusesBadGeometry) {
  const Array coords = line_coords({0});
  const auto refuses = [&](const Dims& shape, const sparse::RulebookOptions& options,
                           const std::string& message) {
    return is_refused([&] { sparse::rulebook({}, {coords, shape}, options); }, {message});
  };
  const Dims cube{1, 4, 4, 4};
  EXPECT_TRUE(refuses(cube, {}, "kernel_size must be 1 or 3 integers"));
  EXPECT_TRUE(refuses(cube, {{0}}, "kernel_size must be at least 1"));
  EXPECT_TRUE(refuses(cube, {{1 << 29}}, "at most 65536 taps"));
  EXPECT_TRUE(refuses(cube, {{5}}, "must fit"));
  EXPECT_TRUE(refuses(cube, {{3}, {0}}, "stride"));
  EXPECT_TRUE(refuses(cube, {{3}, {1}, {-1}}, "padding"));
  EXPECT_TRUE(refuses(cube, {{3}, {1}, {1 << 28}}, "with its padding"));
  EXPECT_TRUE(refuses(cube, submanifold({2}), "odd"));
  EXPECT_TRUE(refuses(cube, {.kernel_size = {3}, .stride = {2}, .submanifold = true}, "stride"));
  EXPECT_TRUE(
      refuses(cube, {.kernel_size = {3}, .submanifold = true, .transposed = true}, "transposed"));
  EXPECT_TRUE(refuses(cube, {.kernel_size = {3}, .output_padding = {1}}, "output_padding"));
  EXPECT_TRUE(
      refuses(cube, {.kernel_size = {1}, .padding = {2}, .transposed = true}, "leave a cell"));
  EXPECT_TRUE(refuses(cube, {.kernel_size = {1}, .stride = {1 << 29}, .transposed = true},
                      "output's shape"));
  EXPECT_TRUE(refuses({1, 4, 4}, {{1}}, "[nnz, 3]"));
  EXPECT_TRUE(refuses({1, 4, -4, 4}, {{1}}, "x.shape"));
  EXPECT_TRUE(refuses({1, 1 << 20, 1 << 20, 1 << 20}, {{1}}, "2^59 cells"));
}

TEST(Rulebook, RefusesBadPairsEvenWhenChecksAreOff) {
  const Array coords = line_coords({0, 1});
  const SparseSites x{coords, {1, 1, 1, 2}};
  const auto refuses = [&](const Values& pairs, const Values& counts, const std::string& message) {
    return is_refused(
        [&] {
          sparse::rulebook_from_pairs(
              {.check_values = false}, x, x, Array::of({3, 2}, pairs, DType::Int64),
              Array::of({std::ssize(counts)}, counts, DType::Int32), {1, 1, 2});
        },
        {"sparse.rulebook_from_pairs", message});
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

TEST_F(HostOnly, RulebookScratchFollowsSitesAndPairsAndNotTheGrid) {
  Inputs make;
  for (SparseCase test : kLargeSparseCases) {
    for (const Dims& shape : {test.shape, Dims{2, 4096, 4096, 4096}}) {
      test.shape = shape;
      test.spread = 30;
      const Layer layer = layer_of(make, test);
      const int64_t bytes = 64 * test.sites + 48 * layer.rulebook.num_pairs() + 300'000;
      expect_bounded_scratch(
          bytes, {}, [&](const Context& c) { sparse::rulebook(c, layer.sites, test.options); });
    }
  }
}

BACKEND_TEST(SparseDense, GoesThereAndBack) {
  for_each_dense_case([&](const SparseCase& test, Variant variant, int64_t channels) {
    const auto [dtype, placement] = variant;
    SCOPED_TRACE(text(test.name, ", ", channels, " of ", dtype, ", ", name_of(placement)));
    Inputs make(variant);
    const SparseView x{sites_of(make, test, {DType::Int64}).coords,
                       make.random({test.sites, channels}, 1, 2), test.shape};
    const Array dense(dense_shape(test.shape, channels), dtype, placement);
    sparse::to_dense({}, x, {}, dense);
    const Array out({test.sites, channels}, dtype, placement);
    sparse::to_dense_backward(context, dense, x, out);
    EXPECT_VALUES(out, values_of(x.values));
    EXPECT_TRUE(out.guards_are_intact());
    const SparseTensor sorted = sparse::coalesce(
        {.backend = "reference"}, {to({}, x.coords, {}), to({}, x.values, {}), test.shape});
    const SparseTensor found = sparse::from_dense(context, dense);
    EXPECT_TRUE(found.shape == test.shape);
    EXPECT_VALUES(found.coords, values_of(sorted.coords));
    EXPECT_VALUES(found.values, values_of(sorted.values));
  });
}

BACKEND_TEST(SparseDense, GivesTheWorkedExampleInEitherLayout) {
  const OwnedSparse x(Array::of({2, 4}, {0, 1, 0, 0, 0, 0, 0, 1}, DType::Int32),
                      Array::of({2, 2}, {1, 2, 3, 4}), {1, 2, 1, 2});
  const Values expected{0, 3, 1, 0, 0, 4, 2, 0};
  const Tensor first = sparse::to_dense(context, x);
  const Tensor last = sparse::to_dense(context, x, {Layout::ChannelsLast});
  EXPECT_VALUES(first, expected);
  EXPECT_VALUES(last, expected);
  EXPECT_EQ(last.view().strides[1], 1);
  EXPECT_VALUES(sparse::from_dense_backward(context, x.values, x), expected);
}

BACKEND_TEST(SparseDense, NanIsASiteAndMinusZeroIsNot) {
  for (const DType dtype : kFloats) {
    const SparseTensor x =
        sparse::from_dense(context, Array::of({1, 2, 1, 3}, {-0.0, kNan, 0, 0, 0, -1}, dtype));
    EXPECT_VALUES(x.coords, {0, 0, 1, 0, 0, 2});
    EXPECT_VALUES(x.values, {kNan, 0, 0, -1});
  }
}

TEST(SparseDense, RefusesBadSitesOrLeavesThemOut) {
  const OwnedSparse x(line_coords({1, 9, 1}), Array::of({3, 1}, {5, 6, 7}), {1, 1, 1, 2});
  on_every_backend([&](Context context) {
    const Array dense({1, 1, 1, 1, 2}, DType::Float32);
    EXPECT_REFUSED(sparse::to_dense(context, x, {}, dense),
                   {"sparse.to_dense: x.coords", "[0, 0, 0, 9] in row 1"});
    EXPECT_REFUSED(sparse::to_dense_backward(context, dense, x), {"in row 1"});
    EXPECT_VALUES(dense, {kNan, kNan});
    context.check_values = false;
    sparse::to_dense(context, x, {}, dense);
    EXPECT_VALUES(dense, {0, 5});
    EXPECT_VALUES(sparse::to_dense_backward(context, dense, x), {5, 0, 5});
  });
}

TEST(SparseDense, RefusesBadShapes) {
  const OwnedSparse x(line_coords({1}), Array::of({1, 1}, {5}), {1, 1 << 16, 1 << 16, 1 << 16});
  EXPECT_REFUSED(sparse::to_dense({}, x), {"sparse.to_dense", "cannot allocate"},
                 ErrorKind::OutOfMemory);
  const Array small({1, 1, 1, 1, 2}, DType::Float32);
  EXPECT_REFUSED(sparse::to_dense_backward({}, small, x), {"grad must have"});
  EXPECT_REFUSED(sparse::from_dense({}, x.values), {"dense must have shape"});
}

using sparse::Reduce;
using sparse::VoxelizeOptions;

Array points_along_x(const Values& xs, DType dtype = DType::Float32) {
  Values flat;
  for (const double x : xs) flat.insert(flat.end(), {x, 0.5, 0.5});
  return Array::of({std::ssize(xs), 3}, flat, dtype);
}

BACKEND_TEST(Voxelize, TheLimitsKeepWhatCameFirst) {
  const Array points = points_along_x({2.5, 0.5, 2.1, 2.9, 3.5, -0.2, 4});
  const auto voxels = sparse::voxelize(context, points, {{1, 1, 1}, {0, 0, 0, 4, 4, 4}, 2, 2});
  EXPECT_VALUES(voxels.tensor.coords, values_of(line_coords({0, 2})));
  EXPECT_TRUE(is_close(voxels.tensor.values, values_of(points_along_x({0.5, 2.3})), 1e-6));
  EXPECT_VALUES(voxels.counts, {1, 2});
  EXPECT_VALUES(voxels.point_voxel, {1, 0, 1, -1, -1, -1, -1});
  EXPECT_VALUES(voxels.points.value_or(Tensor()),
                {0.5, 0.5, 0.5, 0, 0, 0, 2.5, 0.5, 0.5, 2.1F, 0.5, 0.5});
}

TEST_F(HostOnly, UnsortedVoxelsComeInTheOrderOfTheirFirstPoints) {
  const Array points = points_along_x({2.5, 0.5, 2.5, 3.5, 1.5, 0.5, 2.5});
  const auto voxels = sparse::voxelize({}, points, {{1, 1, 1}, {0, 0, 0, 4, 4, 4}, 2, 3, false});
  EXPECT_VALUES(voxels.tensor.coords, values_of(line_coords({2, 0, 3})));
  EXPECT_VALUES(voxels.counts, {2, 2, 1});
  EXPECT_VALUES(voxels.point_voxel, {0, 1, 0, 2, -1, 1, -1});
}

BACKEND_TEST(Voxelize, DividesInThePointsType) {
  // 0.3 / 0.1 is 3 in float32, and just below it in float64.
  const VoxelizeOptions options{{0.1, 1, 1}, {0, 0, 0, 1, 1, 1}};
  for (const auto& [dtype, cell] : {std::pair(DType::Float32, 3.0), {DType::Float64, 2.0}}) {
    const auto voxels = sparse::voxelize(context, points_along_x({0.3}, dtype), options);
    EXPECT_VALUES(voxels.tensor.coords, {0, 0, 0, cell});
  }
}

BACKEND_TEST(Voxelize, ACrowdedVoxelHasAnExactMean) {
  const Array points = points_along_x(Values(20000, 53.7));
  const auto voxels = sparse::voxelize(context, points, {{1, 1, 1}, {0, 0, 0, 60, 1, 1}});
  EXPECT_VALUES(voxels.tensor.values, {53.7F, 0.5, 0.5});
}

TEST(Voxelize, RefusesBadArguments) {
  const Array points = points_along_x({1});
  const auto refuses = [&](const VoxelizeOptions& options, const std::string& message) {
    return is_refused([&] { sparse::voxelize({}, points, options); }, {"sparse.voxelize", message});
  };
  EXPECT_TRUE(refuses({{1}, kPointRange}, "voxel_size must be (x, y, z)"));
  EXPECT_TRUE(refuses({{1, 0, 1}, kPointRange}, "got 0 for y"));
  EXPECT_TRUE(refuses({{1, 1, kNan}, kPointRange}, "got nan for z"));
  EXPECT_TRUE(refuses({{100, 1, 1}, kPointRange}, "cells, got 0 for x"));
  EXPECT_TRUE(refuses({{1e-9, 1, 1}, kPointRange}, "into 1 to 16777216 cells"));
  EXPECT_TRUE(refuses({{1e-6, 1e-6, 1e-6}, kPointRange}, "2^59 cells"));
  EXPECT_TRUE(refuses({{1, 1, 1}, {0, 4, 0, 4, 0, 4}}, "got 4 to 0 for y"));
  EXPECT_TRUE(refuses({{1, 1, 1}, {0, 0, 0, kInf, 4, 4}}, "point_range"));
  EXPECT_TRUE(refuses({{1, 1, 1}, kPointRange, 0}, "max_points"));
  EXPECT_TRUE(refuses({{1, 1, 1}, kPointRange, 1, -1}, "max_voxels"));
  const Array flat({5, 2}, DType::Float32);
  EXPECT_REFUSED(sparse::voxelize({}, flat, {{1, 1, 1}, kPointRange}), {"[P, F]"});
  const Array many = Array::random({4000, 4});
  const VoxelizeOptions vast{{0.01, 0.01, 0.01}, kPointRange, (1 << 30) - 1};
  EXPECT_REFUSED(sparse::voxelize({}, many, vast), {"cannot allocate"}, ErrorKind::OutOfMemory);
}

TEST_F(HostOnly, VoxelizeScratchFollowsThePointsAndNotTheGrid) {
  const Array points = Array::random({5000, 4}, DType::Float32, Placement::Dense, 1, 0, 4096);
  expect_bounded_scratch(int64_t{52} * 5000, {}, [&](const Context& context) {
    sparse::voxelize(context, points, {{1, 1, 1}, {0, 0, 0, 4096, 4096, 4096}});
  });
}

BACKEND_TEST(Coalesce, GivesTheWorkedExample) {
  const OwnedSparse x(line_coords({3, 0, 3}),
                      Array::of({3, 3}, {-1, 1, 3e38, 5, 6, kInf, -4, kNan, 3e38}), {1, 1, 1, 4});
  const auto merged = [&](Reduce reduce) { return sparse::coalesce(context, x, {reduce}); };
  EXPECT_VALUES(merged(Reduce::Sum).coords, values_of(line_coords({0, 3})));
  EXPECT_VALUES(merged(Reduce::Sum).values, {5, 6, kInf, -5, kNan, kInf});
  EXPECT_VALUES(merged(Reduce::Mean).values, {5, 6, kInf, -2.5, kNan, 3e38F});
  EXPECT_VALUES(merged(Reduce::Max).values, {5, 6, kInf, -1, kNan, 3e38F});
  EXPECT_REFUSED(sparse::coalesce(context, {x.coords, x.values, {1, 1, 1, 3}}),
                 {"sparse.coalesce: x.coords", "in row 0"});
}

}  // namespace
}  // namespace foveal::testing

// The sparse operators that take a rulebook: convolution and pooling.

#include "cases/sparse.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

/// A layer with random arrays, small enough that sums stay near 1.
struct Convolution {
  SparseCase test;
  int64_t in;
  int64_t out;
  Variant variant{};
  Inputs make{variant};
  Layer layer = layer_of(make, test);
  sparse::Rulebook book = layer.rulebook;
  SparseView x = layer.input(make.random({layer.inputs, in}));
  ConstView weight = make.random(weight_shape(book, in, out), -0.2, 0.2);
  ConstView bias = make.random({out});
  ConstView grad = make.random({layer.outputs, out}, -0.2, 0.2);
};

BACKEND_TEST(SparseConv, AddsTheBiasOnce) {
  const OwnedSparse x(Array::of({2, 4}, {0, 1, 1, 1, 0, 2, 1, 1}, DType::Int32),
                      Array::of({2, 1}, {1, 2}), {1, 4, 4, 4});
  const Array weight = Array::of({3, 3, 3, 1, 1}, Values(27, 1));
  const auto rulebook = sparse::rulebook(context, x, submanifold({3}));
  const SparseTensor y = sparse::conv(context, x, rulebook, weight, {Array::of({1}, {0.5})});
  EXPECT_VALUES(y.values, {3.5, 3.5});
}

BACKEND_TEST(SparseConv, AppliesTheFusedStepsInOrder) {
  const OwnedSparse x(line_coords({0, 2, 4}), Array::of({3, 1}, {1, 2, kNan}), {1, 1, 1, 5});
  const auto rulebook = sparse::rulebook(context, x, submanifold({1}));
  const Array weight = Array::of({1, 1, 1, 1, 2}, {1, 10});
  const Array bias = Array::of({2}, {1, 2});
  const Array scale = Array::of({2}, {3, -1});
  const Array shift = Array::of({2}, {-7, 15});
  const Array residual = Array::of({3, 2}, {5, -4, 0, 8, 0, 0});
  const auto values = [&](const sparse::ConvOptions& options) {
    return sparse::conv(context, x, rulebook, weight, options).values;
  };
  EXPECT_VALUES(values({bias, scale, shift, residual, true}), {4, 0, 2, 1, kNan, kNan});
  EXPECT_VALUES(values({.scale = scale}), {3, -10, 6, -20, kNan, kNan});
  EXPECT_VALUES(values({.shift = shift}), {-6, 25, -5, 35, kNan, kNan});
  EXPECT_VALUES(values({.residual = residual}), {6, 6, 2, 28, kNan, kNan});
  EXPECT_VALUES(values({.bias = shift, .relu = true}), {0, 25, 0, 35, kNan, kNan});
}

BACKEND_TEST(SparseConv, TheInverseRestoresTheSitesInTheirOrder) {
  const OwnedSparse x(line_coords({3, 0, 4, 1}), Array::of({4, 1}, {1, 2, 3, 4}), {1, 1, 1, 5});
  const Array weight = Array::of({1, 1, 2, 1, 1}, {1, 10});
  const auto down = sparse::rulebook(context, x, {{1, 1, 2}, {2}});
  const SparseTensor y = sparse::conv(context, x, down, weight);
  EXPECT_VALUES(y.values, {42, 10});
  // No window covers x = 4, which gets the bias alone.
  const SparseTensor z = sparse::conv(context, y, down.inverse(), weight, {Array::of({1}, {1})});
  EXPECT_VALUES(z.values, {101, 43, 1, 421});
  EXPECT_VALUES(z.coords, values_of(x.coords));
  EXPECT_TRUE(z.shape == x.shape);
}

BACKEND_TEST(SparseConv, NanReachesOnlyItsNeighbours) {
  const OwnedSparse x(line_coords({0, 1, 5}), Array::of({3, 1}, {kNan, 1, 2}), {1, 1, 1, 6});
  const auto rulebook = sparse::rulebook(context, x, submanifold({1, 1, 3}));
  const Array weight = Array::of({1, 1, 3, 1, 1}, {kInf, 3, kInf});
  EXPECT_VALUES(sparse::conv(context, x, rulebook, weight).values, {kNan, kNan, 6});
}

BACKEND_TEST(SparseConv, BackwardIsTheAdjointOfForward) {
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Convolution c{test, 3, 5, {DType::Float64}};
    const double plain = dot(sparse::conv(context, c.x, c.book, c.weight).values, c.grad);
    const double biased =
        dot(sparse::conv(context, c.x, c.book, c.weight, {c.bias}).values, c.grad);
    const auto [dx, dweight, dbias] = sparse::conv_backward(context, c.grad, c.x, c.book, c.weight);
    EXPECT_NEAR(dot(c.x.values, dx.value_or(Tensor())), plain, 1e-10);
    EXPECT_NEAR(dot(c.weight, dweight.value_or(Tensor())), plain, 1e-10);
    EXPECT_NEAR(dot(c.bias, dbias.value_or(Tensor())), biased - plain, 1e-10);
  }
}

TEST(SparseConv, AWeightPackedByAnyBackendGivesTheSameBits) {
  for (const DType dtype : kFloats) {
    const Convolution c{kSparseCases[0], 3, 37, {dtype, Placement::Padded}};
    std::vector<sparse::PackedWeight> packed;
    on_every_backend(
        [&](const Context& context) { packed.push_back(sparse::pack_weight(context, c.weight)); });
    on_every_backend([&](const Context& context) {
      const auto plain = bytes_in(sparse::conv(context, c.x, c.book, c.weight).values);
      for (const sparse::PackedWeight& weight : packed) {
        EXPECT_TRUE(bytes_in(sparse::conv(context, c.x, c.book, weight).values) == plain);
      }
    });
  }
}

TEST(SparseConv, RefusesBadArguments) {
  const Convolution c{kSparseCases[0], 2, 2};
  const Array flat({27, 2, 2}, DType::Float32);
  const Array wide({3, 3, 3, 2, 2}, DType::Float64);
  const Array rows(c.x.values.shape, DType::Float32);
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, flat),
                 {"sparse.conv: weight", "kernel [3, 3, 3]", "got [27, 2, 2]"});
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, wide), {"weight must be float32"},
                 ErrorKind::InvalidType);
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, c.weight, {flat}), {"bias"});
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, c.weight, {.scale = flat}), {"scale"});
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, c.weight, {.shift = flat}), {"shift"});
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, c.weight, {.residual = c.bias}), {"residual"});
  EXPECT_REFUSED(sparse::conv({}, c.x, c.book, c.weight, {.residual = rows}, rows),
                 {"out must not share memory with residual"});
  EXPECT_REFUSED(sparse::conv({}, c.layer.input(rows), c.book, c.weight, {}, rows),
                 {"out must not share memory with x.values"});
  EXPECT_REFUSED(sparse::pack_weight({}, flat), {"sparse.pack_weight: weight"});
  EXPECT_REFUSED(sparse::conv_backward({}, flat, c.x, c.book, c.weight), {"grad"});
  const sparse::ConvGradients<View> shared{.input = rows, .bias = reshaped(rows, {2})};
  EXPECT_REFUSED(sparse::conv_backward({}, c.grad, c.x, c.book, c.weight, {}, shared),
                 {"the bias's out must not share memory with the input's out"});
}

TEST_F(HostOnly, SparseConvGathersNoCopyAndWritesNothingWithoutScratch) {
  const Convolution c{kLargeSparseCases[0], 32, 32};
  const Array y(c.grad.shape, DType::Float32);
  const Array dx(c.x.values.shape, DType::Float32);
  const Array dweight(c.weight.shape, DType::Float32);
  const int64_t weight_bytes = 4 * c.weight.size();
  expect_bounded_scratch(weight_bytes + 270'000, {y}, [&](const Context& context) {
    sparse::conv(context, c.x, c.book, c.weight, {}, y);
  });
  const int64_t backward_bytes = 2 * weight_bytes + 8 * c.grad.size() / 16 + 270'000;
  expect_bounded_scratch(backward_bytes, {dx, dweight}, [&](const Context& context) {
    sparse::conv_backward(context, c.grad, c.x, c.book, c.weight, {}, {dx, dweight});
  });
}

BACKEND_TEST(SparsePool, GivesTheWorkedExample) {
  const OwnedSparse x(line_coords({0, 1, 2, 4}), Array::of({4, 1}, {5, 5, -2, -3}), {1, 1, 1, 5});
  const Array grad = Array::of({3, 1}, {1, 10, 100});
  const auto rulebook = sparse::rulebook(context, x, {{1, 1, 3}, {2}, {0, 0, 1}});
  const SparseTensor y = sparse::max_pool(context, x, rulebook);
  EXPECT_VALUES(y.values, {5, 5, -3});
  EXPECT_VALUES(sparse::max_pool_backward(context, grad, x, y, rulebook), {1, 11, 0, 100});
  EXPECT_VALUES(sparse::max_pool_backward(context, grad, x, y, rulebook, {sparse::Ties::First}),
                {1, 10, 0, 100});
  EXPECT_VALUES(sparse::avg_pool(context, x, rulebook).values, {5, 1.5, -3});
  EXPECT_VALUES(sparse::avg_pool_backward(context, grad, rulebook), {0.5, 5.5, 5, 100});
}

BACKEND_TEST(SparsePool, AnAllNegativeWindowHasANegativeMaximum) {
  const OwnedSparse x(Array::of({2, 4}, {0, 0, 0, 0, 0, 1, 1, 1}, DType::Int32),
                      Array::of({2, 1}, {-3, -5}), {1, 2, 2, 2});
  const auto rulebook = sparse::rulebook(context, x, {{2}, {2}});
  const SparseTensor y = sparse::max_pool(context, x, rulebook);
  EXPECT_VALUES(y.values, {-3});
  EXPECT_VALUES(sparse::max_pool_backward(context, Array::of({1, 1}, {1}), x, y, rulebook), {1, 0});
}

BACKEND_TEST(SparsePool, AnOutputThatNothingFeedsIsZero) {
  const Array coords = line_coords({1, 2});
  const auto inverse = sparse::rulebook({}, {coords, {1, 1, 1, 4}}, {{1}, {2}}).inverse();
  const Array values = Array::of({1, 1}, {-7});
  const SparseView x{inverse.input_coords(), values, inverse.input_shape()};
  EXPECT_VALUES(sparse::max_pool(context, x, inverse).values, {0, -7});
  EXPECT_VALUES(sparse::avg_pool(context, x, inverse).values, {0, -7});
}

void expect_adjoint_pooling(const Context& c, bool is_max) {
  Inputs make({DType::Float64});
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer = layer_of(make, test);
    const sparse::Rulebook& book = layer.rulebook;
    const SparseView x = layer.input(make.random({layer.inputs, 5}));
    const ConstView grad = make.random({layer.outputs, 5});
    const SparseTensor y = is_max ? sparse::max_pool(c, x, book) : sparse::avg_pool(c, x, book);
    const Tensor dx = is_max ? sparse::max_pool_backward(c, grad, x, y, book)
                             : sparse::avg_pool_backward(c, grad, book);
    EXPECT_NEAR(dot(y.values, grad), dot(x.values, dx), 1e-10);
  }
}

BACKEND_TEST(SparsePool, MaxBackwardIsTheAdjoint) { expect_adjoint_pooling(context, true); }
BACKEND_TEST(SparsePool, AvgBackwardIsTheAdjoint) { expect_adjoint_pooling(context, false); }

TEST(SparsePool, RefusesOtherSitesThanTheRulebooks) {
  const Array coords = line_coords({0, 1, 3});
  const Array values = Array::of({3, 1}, {1, 2, 3});
  const Dims shape{1, 1, 1, 4};
  const auto rulebook = sparse::rulebook({}, {coords, shape}, {{1, 1, 2}, {2}});
  const Array swapped = line_coords({0, 3, 1});
  const Array out({2, 1}, DType::Float32);
  const auto refuses = [&](const SparseView& x, const std::string& message) {
    return is_refused([&] { sparse::max_pool({}, x, rulebook, out); },
                      {"sparse.max_pool", message});
  };
  EXPECT_TRUE(refuses({swapped, values, shape}, "got [0, 0, 0, 3] for [0, 0, 0, 1] in row 1"));
  EXPECT_TRUE(refuses({coords, values, {1, 1, 1, 5}}, "x.shape"));
  EXPECT_TRUE(refuses({line_coords({0}), Array::of({1, 1}, {1}), shape}, "3 input sites"));
  EXPECT_TRUE(refuses({coords, Array::of({2, 1}, {1, 2}), shape}, "x.values"));
  EXPECT_VALUES(out, {kNan, kNan});
  sparse::max_pool({.check_values = false}, {swapped, values, shape}, rulebook, out);
  EXPECT_VALUES(out, {2, 3});

  const SparseView x{coords, values, shape};
  const SparseTensor y = sparse::max_pool({}, x, rulebook);
  EXPECT_REFUSED(sparse::max_pool_backward({}, values, x, y, rulebook), {"grad"});
  EXPECT_REFUSED(sparse::max_pool_backward({}, out, x, x, rulebook), {"y.shape"});
  EXPECT_REFUSED(sparse::max_pool_backward({}, out, x, y, rulebook, {}, values),
                 {"out must not share memory with x.values"});
  EXPECT_REFUSED(sparse::avg_pool_backward({}, values, rulebook), {"grad"});
}

TEST_F(HostOnly, SparsePoolTakesLittleScratchAndWritesNothingWithoutIt) {
  Inputs make;
  const Layer layer = layer_of(make, kLargeSparseCases[1]);
  const SparseView x = layer.input(make.random({layer.inputs, 32}));
  const Array y({layer.outputs, 32}, DType::Float32);
  const Array dx({layer.inputs, 32}, DType::Float32);
  expect_bounded_scratch(80'000, {y},
                         [&](const Context& c) { sparse::max_pool(c, x, layer.rulebook, y); });
  expect_bounded_scratch(4 * y.view().size() + 80'000, {dx}, [&](const Context& c) {
    sparse::max_pool_backward(c, y, x, layer.output(y), layer.rulebook, {sparse::Ties::First}, dx);
  });
}

}  // namespace
}  // namespace foveal::testing
